import json
import re
import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.config.load import changed, load_config, load_machine
from edge.config.schema import Config
from edge.core.errors import InputError
from edge.measurement.camera_model import CameraModel
from edge.tools.commissioning.calibration import steps, target
from edge.tools.commissioning.calibration.camera import TargetDimensions, calibrate_camera
from edge.tools.commissioning.calibration.corners import UnusableViewError, detect_target
from support import calibration_fixtures
from support.calibration_fixtures import (
    BOARD_THICKNESS_MM,
    SQUARE_MM,
    capture_target_images,
    create_belt_targets,
    create_printed_target,
    generate_handheld_targets,
)

SIZE_PX = (640, 480)
BOARD = TargetDimensions(SQUARE_MM, BOARD_THICKNESS_MM)


@pytest.fixture(scope="module")
def truth(machine):
    return calibration_fixtures.misalign_camera(machine)


@pytest.fixture(scope="module")
def photos(truth):
    return capture_target_images(truth, [*generate_handheld_targets(), *create_belt_targets()])


@pytest.fixture(scope="module")
def views(photos):
    return [detect_target(photo, is_on_belt=index >= 14) for index, photo in enumerate(photos)]


def detect_views(truth, targets, *, on_belt=False):
    return [detect_target(photo, is_on_belt=on_belt) for photo in capture_target_images(truth, targets)]


def save_photos(directory, photos):
    """Save the photos and a config. The belt photos are nested in the directory of the handheld ones."""
    (directory / "fotos ü/belt").mkdir(parents=True)
    for index, photo in enumerate(photos):
        name = f"belt/{index:02}.JPG" if index >= 14 else f"{index:02}.JPG"
        (directory / "fotos ü" / name).write_bytes(cv2.imencode(".jpg", photo)[1].tobytes())
    (directory / "line.yaml").write_text(calibration_fixtures.read_config_without_lens())
    return [directory / "fotos ü"], [directory / "fotos ü/belt"]


@pytest.mark.parametrize(("paper", "size_mm"), [("A4", (297, 210)), ("letter", (279.4, 215.9)), ("a3", (420, 297))])
def test_target_page_and_squares_have_true_size(tmp_path, paper, size_mm):
    square_mm = steps.write_target(paper, tmp_path / "t.pdf").values["square_mm"]
    box = re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+) \]", (tmp_path / "t.pdf").read_bytes())
    assert [float(points) / 72 * 25.4 for points in box.groups()] == pytest.approx(size_mm)
    page = calibration_fixtures.rasterise_target_page(paper.lower(), 5)
    view = detect_target(page)
    assert len(view) == 54
    assert np.ptp(
        view.corners_px / 5 - target.get_corner_positions(view.corner_ids) * square_mm, axis=0
    ) == pytest.approx(0, abs=0.06)
    rows, columns = np.nonzero(page < 128)
    assert min(rows.min(), columns.min(), len(page) - rows.max(), page.shape[1] - columns.max()) > 5 * 8  # printable
    ruler = page[round(5 * (target.TOP_MARGIN_MM + 7 * square_mm + 7))]
    assert np.ptp(np.flatnonzero(ruler < 230)) / 5 == pytest.approx(10 * square_mm, abs=0.3)


def test_photos_give_diameters_within_half_a_percent_across_the_field(edge_command, tmp_path, photos, truth):
    handheld_paths, on_belt = save_photos(tmp_path, [*photos[:13], photos[0], *photos[14:]])
    assert "edge calibrate camera" in edge_command("check", "line.yaml").stderr
    flags = ("--on-belt", *on_belt, "--square-mm", SQUARE_MM, "--board-mm", BOARD_THICKNESS_MM, "--json")
    result = json.loads(edge_command("calibrate", "camera", "line.yaml", *handheld_paths, *flags).stdout)
    assert (list(result["left_out"].values()), result["problems"]) == (["repeats an earlier view"], [])
    assert 0.02 < result["error_mm"] < 0.1

    config = load_machine(tmp_path / "line.yaml")
    assert config.camera.height_mm == pytest.approx(280, abs=0.5)
    assert (*config.camera.tilt_deg, config.camera.turn_deg) == pytest.approx((4, -2, 3), abs=0.1)
    assert np.abs(calibration_fixtures.measure_diameter_errors_pct(config, truth)).max() < 0.5
    untilted_config = changed(config, camera={"tilt_deg": (0, 0)})
    assert np.abs(calibration_fixtures.measure_diameter_errors_pct(untilted_config, truth)).max() > 5


def test_perpendicular_camera_is_calibrated_without_half_pixel_offset(machine):
    views = detect_views(machine, generate_handheld_targets(1)) + detect_views(
        machine, create_belt_targets(), on_belt=True
    )
    result = calibrate_camera(views, SIZE_PX, machine, BOARD)
    config = changed(
        machine, camera=result.calibration.model_dump(include={"lens", "height_mm", "tilt_deg", "turn_deg"})
    )
    grid_px = np.stack(np.meshgrid([20, 320, 620], [20, 240, 460]), axis=2)
    nadir_px = config.camera.camera_model.project_to_image(np.zeros(2))
    assert nadir_px == pytest.approx([320, 240], abs=0.2)
    assert config.camera.camera_model.project_to_belt_plane(grid_px) == pytest.approx(
        machine.camera.camera_model.project_to_belt_plane(grid_px), abs=0.25
    )
    errors_pct = calibration_fixtures.measure_diameter_errors_pct(config, machine)
    assert np.abs(errors_pct).max() < 0.5
    assert (
        np.abs(errors_pct - calibration_fixtures.measure_diameter_errors_pct(machine, machine)).max()
        < result.size_uncertainty_pct
    )


def test_corners_follow_the_runtime_pixel_convention(truth, views):
    rotation = np.exp(1j * np.radians(7))
    on_page_mm = (
        ((target.get_corner_positions(views[15].corner_ids) + 1) * 25 + [23.5 - 148.5, 9 - 105])
        @ [1, 1j]
        * calibration_fixtures.PRINT_SCALE
    )
    projected_mm = (10 + 9j + rotation * on_page_mm) * 280 / (280 - BOARD_THICKNESS_MM)
    residuals_px = views[15].corners_px - truth.camera.camera_model.project_to_image(
        np.stack([projected_mm.real, projected_mm.imag], axis=1)
    )
    assert residuals_px.mean(axis=0) == pytest.approx([0, 0], abs=0.05)
    assert residuals_px.std() < 0.1


@pytest.mark.parametrize("offset_px", [6, 150])
def test_outlier_corners_are_rejected(truth, views, offset_px):
    corrupted_views = [
        replace(view, corners_px=view.corners_px + offset_px * (view.corner_ids == 2004)[:, None]) for view in views
    ]
    calibration = calibrate_camera(corrupted_views, SIZE_PX, truth, BOARD).calibration
    assert (calibration.height_mm, calibration.lens.focal_px) == pytest.approx((280, 440), abs=0.5)


def test_camera_without_belt_needs_one_flat_photo_and_infers_frame_size(tmp_path, photos):
    handheld_paths, on_belt = save_photos(tmp_path, photos[:15])
    (tmp_path / "camera.yaml").write_text("items: {largest_mm: 70}")
    steps.run_camera_step(str(tmp_path / "camera.yaml"), handheld_paths, on_belt, SQUARE_MM, BOARD_THICKNESS_MM)
    camera = load_config(tmp_path / "camera.yaml").camera
    assert (camera.width_px, camera.height_px, camera.turn_deg) == (640, 480, 0)
    assert camera.height_mm == pytest.approx(280, abs=0.5)


INSUFFICIENT_VIEW_SETS = {
    "few": (lambda truth, views: views[:5] + views[14:], "8 usable handheld views are required, not 5"),
    "no corner": (
        lambda truth, views: [view.select_corners((view.corners_px > [260, 170]).any(axis=1)) for view in views],
        "image's top left;",
    ),
    "no tilt": (
        lambda truth, views: detect_views(truth, generate_handheld_targets(tilt_deg=0)) + views[14:],
        "not tilted enough",
    ),
    "none on the belt": (lambda truth, views: views[:14], "--on-belt"),
    "never carried": (lambda truth, views: views[:15], "its direction of travel"),
    "moved by hand": (
        lambda truth, views: (
            views[:15] + detect_views(truth, [create_printed_target(60, 20, rotation_deg=10)], on_belt=True)
        ),
        "without touching it",
    ),
    "2 mm off the belt": (
        lambda truth, views: (
            views[:16] + detect_views(truth, [create_printed_target(80, 9, BOARD_THICKNESS_MM + 2, 7)], on_belt=True)
        ),
        "do not fit a single plane",
    ),
    "noisy": (
        lambda truth, views: [
            replace(
                view, corners_px=np.random.default_rng(seed).normal(view.corners_px, 0.05 if view.is_on_belt else 1.5)
            )
            for seed, view in enumerate(views)
        ],
        "do not determine sizes|do not fit a single plane",
    ),
}


@pytest.mark.parametrize("name", INSUFFICIENT_VIEW_SETS)
def test_insufficient_views_are_rejected_with_a_remedy(truth, views, name):
    degrade, remedy = INSUFFICIENT_VIEW_SETS[name]
    with pytest.raises(InputError, match=remedy):
        calibrate_camera(degrade(truth, views), SIZE_PX, truth, BOARD)


def test_belt_motion_perpendicular_to_configured_travel_is_rejected(truth, views):
    config = truth.model_copy(update={"camera": truth.camera.model_copy(update={"travel": "up"})})
    with pytest.raises(InputError, match="runs left or right"):
        calibrate_camera(views, SIZE_PX, config, BOARD)
    assert calibrate_camera(
        views, SIZE_PX, Config(camera={"travel": "up"}), BOARD
    ).calibration.turn_deg == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize(
    ("degrade", "reason"),
    [
        (lambda photo: cv2.GaussianBlur(photo, (0, 0), 2), "blurred"),
        (lambda photo: cv2.blur(photo, (6, 1)), "blurred"),
        (lambda photo: photo[:, ::-1].copy(), "mirrored"),
        (lambda photo: photo[:160].copy(), "only \\d+ corners"),
    ],
    ids=["out of focus", "shaken", "mirrored", "cut"],
)
def test_unusable_photo_is_rejected(photos, degrade, reason):
    with pytest.raises(UnusableViewError, match=reason):
        detect_target(degrade(photos[15]))


def encode_with_exif_rotation(photo):
    jpeg = cv2.imencode(".jpg", photo)[1].tobytes()
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 3, 0)
    return jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode_with_exif_rotation, "00.JPG is rotated by its EXIF tag"),
        (lambda photo: cv2.imencode(".jpg", photo[::2, ::2])[1].tobytes(), "00.JPG is 320x240, but .* is 640x480"),
        (lambda photo: b"not a photo", "00.JPG is damaged"),
    ],
)
def test_rotated_resized_or_damaged_photo_is_rejected(tmp_path, photos, content, cause):
    handheld_paths, _ = save_photos(tmp_path, photos[:2])
    (handheld_paths[0] / "00.JPG").write_bytes(content(photos[0]))
    with pytest.raises(InputError, match=cause):
        steps.run_camera_step(str(tmp_path / "line.yaml"), handheld_paths, [], SQUARE_MM, BOARD_THICKNESS_MM)
    assert (tmp_path / "line.yaml").read_text() == calibration_fixtures.read_config_without_lens()


@pytest.mark.parametrize(("square_mm", "board_mm"), [(None, 3), (250, 3), (25, None), (25, -1), (np.nan, 3)])
def test_square_mm_and_board_mm_are_validated(tmp_path, square_mm, board_mm):
    save_photos(tmp_path, [])
    with pytest.raises(InputError, match="Give --square-mm" if board_mm == 3 else "Give --board-mm"):
        steps.run_camera_step(str(tmp_path / "line.yaml"), [tmp_path], [], square_mm, board_mm)


degrees = st.floats(-12, 12)


@given(
    st.sampled_from(["right", "left", "down", "up"]), degrees, degrees, degrees, st.floats(0, 640), st.floats(0, 480)
)
def test_tilted_camera_projection_round_trips_with_origin_at_nadir(travel, right, down, turn, x, y):
    camera_model = CameraModel((322, 238), 440 / 280, travel, 280, (-0.18, 0.03), 0, 1.01, (right, down), turn)
    assert camera_model.project_to_image(camera_model.project_to_belt_plane(np.array([x, y]))) == pytest.approx(
        [x, y], abs=0.01
    )
    nadir_px = np.add((322, 238), np.tan(np.radians([right, down])) * [440, 444.4])
    assert replace(camera_model, distortion=()).project_to_belt_plane(nadir_px) == pytest.approx([0, 0], abs=1e-6)
