"""A shelf that grades by features other than the diameter, and the simulated bed's hard scene."""

import csv
import json
import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest

from edge.config.load import changed, load_machine
from edge.core.errors import InputError
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.runtime import factory
from edge.runtime.components import Hardware
from edge.runtime.service import LineService
from edge.sim.shelf_camera import ShelfCamera
from edge.sim.shelf_plant import ShelfPlant
from edge.sim.shelf_run import FastForwardClock
from edge.tools.common.overwrite import check_outputs
from edge.tools.common.shelf_outputs import list_shelf_outputs
from edge.tools.operation.shelf import run_single_pass
from edge.tools.simulation.shelf import select_shelf_scene

CONFIG = """
machine: shelf
model: {path: blobs}
camera: {width_px: 400, height_px: 300, px_per_mm: 2}
items: {smallest_mm: 10, largest_mm: 65}
grades:
  - {name: long, aspect_ratio: {from: 1.5}}
  - {name: red, aspect_ratio: {under: 1.5}, lab_a: {from: 20}}
  - {name: green, aspect_ratio: {under: 1.5}, lab_a: {under: 20}}
shelf: {harvest_grades: [red], photos: photos, output: out}
"""


def run_once(config, journal_path):
    clock = FastForwardClock()
    hardware = Hardware(None, None, clock, lambda: 1_700_000_060 + clock(), is_simulated=False)
    with (
        factory.open_line(config, hardware, loading.open_detector(config), journal_path, StageTimers()) as line,
        closing(LineService(line, config, StageTimers())) as service,
    ):
        run_single_pass(service)
    return json.loads((config.shelf.output / "pick-list.json").read_text())


def test_blobs_are_graded_by_shape_and_colour_in_every_output_and_after_a_restart(tmp_path):
    image = np.random.default_rng(0).normal(40, 2, (300, 400, 3)).astype(np.uint8)
    cv2.circle(image, (80, 100), 30, (50, 60, 220), -1)
    cv2.circle(image, (200, 200), 34, (80, 200, 90), -1)
    cv2.ellipse(image, (310, 90), (50, 20), 35, 0, 360, (50, 60, 220), -1)
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos/1700000000.png"), image)
    (tmp_path / "bed.yaml").write_text(CONFIG)
    config = load_machine(str(tmp_path / "bed.yaml"))
    pick_list = run_once(config, tmp_path / "j.sqlite")
    assert [cap["grade"] for cap in pick_list["pick"] + pick_list["others"]] == ["red", "long", "green"]
    assert pick_list["others"][0]["features"]["aspect_ratio"] == pytest.approx(2.5, abs=0.1)
    (row,) = csv.DictReader((tmp_path / "out/pick-list.csv").read_text("utf-8-sig").splitlines())
    assert list(row)[-3:] == ["simulated", "aspect_ratio", "lab_a"] and float(row["lab_a"]) > 40
    with closing(sqlite3.connect(tmp_path / "j.sqlite")) as journal:
        (stored,) = journal.execute("SELECT features FROM items WHERE grade = 'red'").fetchone()
    assert json.loads(stored) == pytest.approx(pick_list["pick"][0]["features"])
    check_outputs(list_shelf_outputs(tmp_path / "out", "run"), [], overwrite=False)  # raises for a foreign file
    assert run_once(config, tmp_path / "j.sqlite") == pick_list


def test_hard_scene_has_white_ground_and_tilted_caps():
    standard = changed(load_machine("sim-shelf"), camera={"width_px": 320, "height_px": 240})
    levels, min_axis_ratios = [], []
    for config in (standard, select_shelf_scene(standard, "Hard")):
        plant = ShelfPlant(config, 10, seed=1)
        levels.append(np.median(ShelfCamera(plant, lambda: 0).render_frame(0).get_luma()))
        caps = plant.get_bodies(0)
        min_axis_ratios.append((caps["minor_mm"] / caps["major_mm"]).min())
    assert levels[1] > 1.5 * levels[0] and min_axis_ratios[1] < min_axis_ratios[0]
    with pytest.raises(InputError, match="standard or hard"):
        select_shelf_scene(standard, "holes")
