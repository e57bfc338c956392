"""Items for the simulator, read from class directories and polygon datasets."""

import cv2
import numpy as np
import pytest

from edge.config.load import load_machine
from edge.core.errors import InputError
from edge.sim.run import make_plant
from edge.sim.true_grades import compute_true_features
from edge.tools.simulation.produce import load_produce, select_scene

GROUND_BGR = (150, 150, 150)


def write_photo(path, colour_bgr, axes_px=(60, 40), angle_deg=30):
    """Write an ellipse with a shadow, and a defect in the ground's colour that reaches its edge."""
    photo = np.full((200, 240, 3), GROUND_BGR, np.uint8)
    cv2.ellipse(photo, (135, 112), axes_px, angle_deg, 0, 360, (105, 105, 105), -1)
    cv2.ellipse(photo, (120, 100), axes_px, angle_deg, 0, 360, colour_bgr, -1)
    cv2.line(photo, (120, 100), (120, 0), GROUND_BGR, 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), photo)


def test_class_directories_give_labelled_items_without_their_background(tmp_path):
    write_photo(tmp_path / "Good" / "a.png", (40, 200, 220))
    write_photo(tmp_path / "bad" / "monday" / "b.png", (30, 70, 140), axes_px=(70, 35), angle_deg=100)
    (tmp_path / "README.txt").write_text("Photos of lemons")
    cutouts, shapes = load_produce(tmp_path, None, ["item"])
    assert not cutouts
    assert {shape.label: 2 / shape.breadth for shape in shapes} == pytest.approx({"Good": 1.5, "bad": 2}, rel=0.06)
    features = compute_true_features(make_plant(load_machine("sim-lemons"), 2, shapes=shapes))
    assert set(features["label"]) == {"good", "bad"}
    assert ((features["lab_l"] > 60) == (features["label"] == "good")).all()


def test_directory_without_items_is_refused(tmp_path):
    write_photo(tmp_path / "a.png", (40, 200, 220))
    with pytest.raises(InputError, match="one subdirectory per class"):
        load_produce(tmp_path, None, [])
    (tmp_path / "good").mkdir()
    cv2.imwrite(str(tmp_path / "good" / "empty.png"), np.full((50, 50, 3), GROUND_BGR, np.uint8))
    with pytest.raises(InputError, match=r"empty\.png shows no item"):
        load_produce(tmp_path, None, [])


def write_dataset(directory, *lines):
    write_photo(directory / "images" / "a.png", (220, 220, 220))
    (directory / "labels").mkdir()
    (directory / "labels" / "a.txt").write_text("\r\n".join(lines) + "\r\n\r\n", encoding="utf-8-sig")
    (directory / "classes.txt").write_text("cap\n")


def format_polygon(points_px):
    return "0 " + " ".join(f"{value:.4f}" for value in np.clip(np.divide(points_px, (240, 200)), 0, 1).ravel())


def test_only_whole_outlines_are_read(tmp_path):
    whole = cv2.ellipse2Poly((120, 100), (60, 40), 30, 0, 360, 10)
    occluded = np.vstack([whole[:27], [[120, 100]]])
    write_dataset(tmp_path, *map(format_polygon, (whole, occluded, whole - (80, 0), whole / 5)), "0 0.5 0.5 0.4 0.4")
    (shape,) = load_produce(None, tmp_path, [])[1]
    assert 2 / shape.breadth == pytest.approx(1.5, rel=0.02)
    assert np.median(shape.image[shape.compute_mask() > 0]) == 220


def test_dataset_of_boxes_has_no_outlines(tmp_path):
    write_dataset(tmp_path, "0 0.5 0.5 0.4 0.4")
    with pytest.raises(InputError, match="use --produce"):
        load_produce(None, tmp_path, [])
    assert len(load_produce(tmp_path, None, ["cap"])[0]) == 1


def test_scene_names():
    machine = load_machine("sim-belt")
    assert machine.simulation.scene_parts == set()
    assert select_scene(machine, "Holes, rolling").simulation.scene_parts == {"holes", "rolling"}
    assert {"knock", "straddling"} < select_scene(machine, "hard").simulation.scene_parts
    with pytest.raises(InputError, match="one or more of: standard, hard"):
        select_scene(machine, "hole")
