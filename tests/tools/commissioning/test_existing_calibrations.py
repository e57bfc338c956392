"""Chessboard photos and lens files that users already have."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from edge.config.load import load_config
from edge.core.errors import InputError
from edge.tools.commissioning.calibration import steps
from support import calibration_fixtures
from support.calibration_fixtures import BOARD_THICKNESS_MM, capture_target_images

SQUARE_MM = 20 * calibration_fixtures.PRINT_SCALE
MATRIX = np.array([[440, 0, 326.2], [0, 441.76, 235.1], [0, 0, 1]])
DISTORTION = np.array([-0.18, 0.03, 0.001, -0.0015, 0])


@pytest.fixture(scope="module")
def truth(machine):
    return calibration_fixtures.misalign_camera(machine)


def save_chessboard_photos(directory, truth, targets):
    """Photograph a chessboard of 9 by 7 squares, which looks the same upside down, in the poses of `targets`."""
    squares = 255 * (np.indices((7, 9)).sum(axis=0) % 2).astype(np.uint8)
    page = np.pad(squares.repeat(80, axis=0).repeat(80, axis=1), 60, constant_values=255)
    directory.mkdir()
    for index, photo in enumerate(capture_target_images(truth, [replace(pose, page=page) for pose in targets])):
        cv2.imwrite(str(directory / f"{index}.png"), photo)
    return [directory]


def write_opencv_file(path, distortion=DISTORTION, **values):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    matrices = {"camera_matrix": MATRIX, "distortion_coefficients": np.array(distortion, float)[:, None]}
    for key, value in {"calibration_time": "Fri 8 Jan 10:00:00", **matrices, **values}.items():
        storage.write(key, value)
    storage.release()


def load_with_lens(path, camera="{height_mm: 280, width_px: 640, height_px: 480}"):
    path.with_name("line.yaml").write_text(f"calibration: {path.name}\ncamera: {camera}\n")
    return load_config(path.with_name("line.yaml")).camera


@pytest.mark.parametrize("has_lens_file", [False, True])
def test_chessboard_photos_give_true_sizes_and_direction(tmp_path, truth, has_lens_file):
    (config_path := tmp_path / "line.yaml").write_text(calibration_fixtures.read_config_without_lens())
    write_opencv_file(lens_path := tmp_path / "lens.yml")
    poses = [calibration_fixtures.create_printed_target(along_mm, 9, rotation_deg=7) for along_mm in (-50, 50, 170)]
    belt_paths = save_chessboard_photos(tmp_path / "belt", truth, poses)  # the last is partly out of view
    handheld_poses = calibration_fixtures.generate_handheld_targets()
    handheld_paths = [] if has_lens_file else save_chessboard_photos(tmp_path / "held", truth, handheld_poses)
    steps.run_camera_step(
        str(config_path),
        handheld_paths,
        belt_paths,
        SQUARE_MM,
        BOARD_THICKNESS_MM,
        lens_path if has_lens_file else None,
    )
    config = load_config(config_path)
    assert config.camera.height_mm == pytest.approx(truth.camera.height_mm, rel=0.01)
    assert config.camera.turn_deg == pytest.approx(truth.camera.turn_deg, abs=0.15)
    assert np.abs(calibration_fixtures.measure_diameter_errors_pct(config, truth)).mean() < 0.5


@pytest.mark.parametrize("name", ["lens.yml", "lens.xml", "lens.json", "ros.yaml", "message.txt", "windows.yml"])
def test_each_kind_of_lens_file_gives_the_same_lens(tmp_path, name):
    path = tmp_path / name
    matrix, distortion = MATRIX.ravel().tolist(), DISTORTION.tolist()
    if name == "ros.yaml":
        nodes = {"camera_matrix": {"rows": 3, "data": matrix}, "distortion_coefficients": {"data": distortion}}
        path.write_text(yaml.dump({"image_width": 640, "image_height": 480, "distortion_model": "plumb_bob", **nodes}))
    elif name == "message.txt":
        path.write_text(yaml.dump({"width": 640, "height": 480, "k": matrix, "d": distortion}) + "---\n")
    else:
        write_opencv_file(path, image_width=640, image_height=480)
    if name == "windows.yml":
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    camera = load_with_lens(path, "{height_mm: 280}")
    assert (camera.width_px, camera.lens.focal_px, camera.lens.aspect) == pytest.approx((640, 440, 1.004))
    assert (*camera.lens.centre_px, *camera.lens.distortion) == pytest.approx((326.2, 235.1, *DISTORTION))


def test_a_rational_model_is_converted_to_the_same_projection(tmp_path):
    distortion = np.array([0.3, 0.05, 0.001, 0, 0, 0.4, 0.06, 0])
    write_opencv_file(tmp_path / "lens.yml", distortion)
    lens = load_with_lens(tmp_path / "lens.yml").lens
    rays = np.insert(np.random.default_rng(0).uniform(-0.55, 0.55, (50, 2)), 2, 1, axis=1)
    expected, actual = (
        cv2.projectPoints(rays, np.zeros(3), np.zeros(3), MATRIX, np.array(values))[0]
        for values in (distortion, lens.distortion)
    )
    assert actual == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("values", "camera", "cause"),
    [
        ({}, "{}", "camera.height_mm.*camera.width_px"),
        ({"image_width": 1280, "image_height": 720}, None, "calibrated at 1280x720"),
        ({}, "{height_mm: 280, width_px: 1280, height_px: 720}", "principal point"),
        ({"distortion": [0.05, 0, 0, 0], "fisheye_model": 1}, None, "fisheye"),
        ({"distortion": [0.1, 0]}, None, "distortion_coefficients of 4"),
        ({"camera_matrix": MATRIX.T.copy()}, None, "camera_matrix must be"),
    ],
)
def test_an_unusable_lens_file_is_refused_with_the_cause(tmp_path, values, camera, cause):
    write_opencv_file(tmp_path / "lens.yml", **values)
    with pytest.raises(InputError, match=cause):
        load_with_lens(tmp_path / "lens.yml", *filter(None, [camera]))


def test_calibration_never_replaces_a_lens_file(tmp_path):
    write_opencv_file(path := tmp_path / "lens.yml")
    content = path.read_bytes()
    load_with_lens(path)
    with pytest.raises(InputError, match="--lens"):
        steps.run_camera_step(str(tmp_path / "line.yaml"), [], [tmp_path], 20, 3)
    assert path.read_bytes() == content
