"""Which images a directory scan uses, and when one scale applies to them."""

import codecs
import shutil
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
import pytest

from edge.sim.run import render_still_image
from edge.sources.image_files import find_image_files
from edge.tools.training.dataset.reading import read_dataset
from support.cli_parameters import invoke_cli, invoke_cli_json
from support.datasets import FILE_STEMS, write_dataset
from support.footage import SyntheticClip
from support.models import ULTRALYTICS_METADATA, write_model


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch, machine):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    cv2.imwrite("photos/a.jpg", image := render_still_image(machine, 0))
    return image


def get_headline(command_line):
    result = invoke_cli(command_line)
    assert result.exit_code == 0, result.output
    return result.output.splitlines()[0]


def test_directory_scan_skips_generated_images():
    expected = get_headline("detect photos --draw photos/marked")
    shutil.copyfile("photos/marked/a.jpg", "photos/renamed.jpg")
    get_headline("channels ggg photos/a.jpg photos")
    get_headline("channels preview photos/a.jpg photos/modes.png")
    for arguments in ("photos", "photos --draw photos/again", "photos/a.jpg photos/marked"):
        assert get_headline(f"detect {arguments}") == expected
    assert "5 images written by edge" in invoke_cli("detect photos").output
    assert find_image_files(Path("photos")) == [Path("photos/a.jpg")]


def test_generated_image_is_processed_only_if_named():
    get_headline("detect photos --draw marked")
    assert get_headline("detect marked/a.jpg").endswith("in 1 photo.")
    result = invoke_cli("detect marked")
    assert (result.exit_code, "written by an edge command" in result.output) == (2, True)


def test_drawing_of_the_first_release_is_skipped():
    Path("photos/b.jpg").write_bytes(Path("photos/a.jpg").read_bytes() + b"\ndrawn by edge detect\n")
    assert find_image_files(Path("photos")) == [Path("photos/a.jpg")]


def test_dataset_ignores_drawings_and_a_converted_dataset_stays_usable():
    dataset = write_dataset(Path("dataset"), "yolo")
    get_headline("detect dataset --draw dataset/images/marked")
    assert (len(read_dataset(dataset).images), read_dataset(dataset).notes) == (len(FILE_STEMS), [])
    get_headline("channels ggg dataset converted")
    assert len(find_image_files(Path("converted"))) == len(FILE_STEMS)


@pytest.mark.parametrize("scale_flags", ["--px-per-mm 2", "--config scale.yaml"])
def test_one_scale_for_different_resolutions_is_refused(photo, scale_flags):
    Path("scale.yaml").write_text("camera: {px_per_mm: 2}")
    cv2.imwrite("photos/half.jpg", photo[::2, ::2])
    result = invoke_cli(f"detect photos {scale_flags} --csv out.csv --draw drawn")
    assert result.exit_code == 2
    assert "640x480: photos/a.jpg" in result.output
    assert "320x240: photos/half.jpg" in result.output
    assert not (Path("out.csv").exists() or Path("drawn").exists())
    for flags in ("", f"{scale_flags} --same-scale"):
        assert get_headline(f"detect photos {flags}").endswith("in 2 photos.")


def test_rotated_and_slightly_trimmed_photos_share_a_scale(photo):
    cv2.imwrite("photos/rotated.jpg", np.rot90(photo))
    cv2.imwrite("photos/trimmed.jpg", photo[2:, 4:])
    assert get_headline("detect photos --px-per-mm 2").endswith("in 3 photos.")


def test_detect_csv_has_a_byte_order_mark_for_a_non_ascii_name():
    Path("photos/a.jpg").rename("photos/día.jpg")
    for _ in range(2):
        get_headline("detect photos --csv out.csv")
        assert Path("out.csv").read_bytes().startswith(codecs.BOM_UTF8 + b"file,")


@pytest.mark.parametrize("arguments", ["detect photos", "detect photos --px-per-mm 2", "grade belt.mp4"])
def test_summary_without_grade_rules_does_not_blame_the_scale(arguments):
    write_model("other.onnx", [[32, 32, 20, 20, 0.9, 0]])
    SyntheticClip(np.full(12, 9.0)).write(Path("belt.mp4"))
    output = invoke_cli(f"{arguments} --model other.onnx").output
    assert "no grade rules" in output
    assert "--px-per-mm" not in output
    assert "no grade fits" not in output


def test_version_flag_prints_the_installed_version():
    assert invoke_cli("--version") == (0, f"edge {version('edge-grader')}\n")


def test_position_of_a_cut_item_is_that_of_its_part_in_view():
    image = np.full((128, 128, 3), 40, np.uint8)
    cv2.circle(image, (-8, 64), 40, (220, 220, 220), -1)  # 40% of its diameter is in view
    cv2.imwrite("cut.png", image)
    metadata = {**ULTRALYTICS_METADATA, "names": "['disc']", "edge": '{"layout": "yolov8"}'}
    write_model(Path("disc.onnx"), [[8, 32, 16, 39, 0.9]], metadata)  # its input is half the image's size
    (row,) = invoke_cli_json("detect cut.png --model disc.onnx")["items"]
    assert row["cut"]
    assert (row["x_px"], row["width_px"], row["height_px"]) == pytest.approx((16, 32, 78), abs=0.1)
    assert row["x_px"] - row["width_px"] / 2 >= -0.01
