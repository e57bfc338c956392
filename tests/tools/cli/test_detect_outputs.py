"""The rows, drawings and summary of `edge detect`."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from edge import Grader
from edge.config.load import load_config
from edge.tools.common import item_table
from edge.tools.common.item_labels import format_item_label
from edge.tools.common.output import print_json
from edge.tools.detection.results import COLUMNS
from support.cli_parameters import invoke_cli

CONFIG = """
model: {path: blobs}
camera: {px_per_mm: 2}
grades:
  - {name: short, length_mm: {under: 40}}
  - {name: long, length_mm: {from: 40}}
"""


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(print_json, "printed", False)
    image = np.full((240, 320, 3), 30, np.uint8)
    image[40:80, 40:160] = image[140:180, 200:260] = (90, 150, 200)
    cv2.imwrite("a.png", image)
    Path("long.yaml").write_text(CONFIG)


def run_detect(arguments):
    result = invoke_cli(f"detect a.png {arguments}")
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("max_memory_bytes", [1, 10**6])
def test_csv_and_json_rows_have_the_size_quality_and_every_feature(monkeypatch, max_memory_bytes):
    monkeypatch.setattr(item_table, "MAX_MEMORY_BYTES", max_memory_bytes)
    items = json.loads(run_detect("--config long.yaml --csv items.csv --json"))["items"]
    rows = list(csv.DictReader(Path("items.csv").read_text().splitlines()))
    assert list(rows[0])[: len(COLUMNS) + 4] == [*COLUMNS, "size_from", "cut", "diameter_px", "fit_quality"]
    assert rows == [{key: "" if value is None else str(value) for key, value in item.items()} for item in items]
    for row, item in zip(items, Grader("long.yaml").grade_image("a.png"), strict=True):
        assert row.items() >= {**item.features, "diameter_px": round(item.diameter_px, 2)}.items()
    assert [(item["grade"], item["size_from"]) for item in items] == [("long", "outline"), ("short", "outline")]


def test_json_without_items_is_one_object():
    cv2.imwrite("a.png", np.zeros((64, 64), np.uint8))
    result = json.loads(run_detect("--model blobs --json"))
    assert (result["count"], result["items"]) == (0, [])


def test_a_csv_is_replaced_unless_the_user_added_a_column():
    Path("items.csv").write_bytes(",".join(COLUMNS).encode() + b"\r\n")  # as release 0.1.0 wrote it
    for _ in range(2):
        run_detect("--model blobs --csv items.csv")
    edited = Path("items.csv").read_bytes().replace(b"\r\n", b",label\r\n")
    Path("items.csv").write_bytes(edited)
    assert invoke_cli("detect a.png --model blobs --csv items.csv").exit_code != 0
    assert Path("items.csv").read_bytes() == edited


def test_the_summary_has_lengths_and_breadths():
    fields = dict(line.split(None, 1) for line in run_detect("--config long.yaml").splitlines()[1:])
    assert fields["grades"] == "short 1, long 1"
    assert "diameters" not in fields
    assert [float(fields["lengths"].split()[index]) for index in (0, 2)] == pytest.approx([36, 63], abs=1.5)
    assert " px, median " in run_detect("--model blobs")


def test_drawings_show_the_contour_and_the_graded_feature():
    run_detect("--config long.yaml --draw out")
    is_drawn = (cv2.imread("out/a.png") != cv2.imread("a.png")).any(axis=2)
    assert is_drawn[38:42, 46:154].any(axis=0).all()  # the straight side, which an ellipse would not follow
    assert not is_drawn[:36].any()
    item = Grader("long.yaml").grade_image("a.png")[0]
    assert format_item_label(item, load_config("long.yaml").grades) == f"long {item.features['length_mm']:.1f}"
