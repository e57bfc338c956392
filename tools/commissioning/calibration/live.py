"""Capture target views from the live camera, automatically whenever the target is stationary in a new pose."""

from edge.config.schema import BeltMachine, Config
from edge.core.errors import InputError
from edge.core.roi import Roi
from edge.runtime.jog import JogController

from . import quality
from .belt import JOG_SPEED_MM_S, PLACE_TARGET_PROMPT, capture_belt_view, estimate_scale_factors
from .camera import TILT_REMEDY, CameraCalibrationResult, TargetDimensions, calibrate_camera, calibrate_lens
from .corners import TargetView, UnusableViewError, detect_target
from .fit import LensModel, fit_plane
from .prompts import Prompter, require_confirmation
from .viewer import CalibrationCamera

REQUIRED_VIEW_COUNT = 12
MAX_VIEW_COUNT = 60
CAPTURE_INTERVAL_S = 0.2
HINT_INTERVAL_S = 5.0
TIMEOUT_S = 120.0
MAX_SHIFT_FRACTION = 0.002  # of the image width per capture; with faster motion, a rolling shutter skews the target
BELT_MOVE_COUNT = 2
BELT_MOVE_PER_HEIGHT = 0.2


def calibrate_live_camera(
    live_camera: CalibrationCamera, config: Config, board: TargetDimensions, prompter: Prompter
) -> CameraCalibrationResult:
    """Guide the operator through the handheld views and the views on the belt, and calibrate the camera."""
    frame = live_camera.capture_still()
    size_px = frame.width_px, frame.height_px
    prompter.show_message(
        f"Hold the target under the camera, and keep it still for a moment in each new position. {TILT_REMEDY}, "
        "and go into every corner of the image."
    )
    lens, views = _capture_handheld_views(live_camera, size_px, config.camera.zone.to_roi(*size_px), prompter)
    if isinstance(live_camera, JogController) and isinstance(config, BeltMachine):
        views += _capture_belt_views(live_camera, config, lens, board, prompter)
    else:
        require_confirmation(
            prompter, "Lay the target flat against the belt, bed or backboard behind the items, for one more photo."
        )
        views.append(capture_belt_view(live_camera))
    return calibrate_camera(views, size_px, config, board)


def _capture_handheld_views(
    live_camera: CalibrationCamera, size_px: tuple[int, int], roi: Roi, prompter: Prompter
) -> tuple[LensModel, list[TargetView]]:
    """Capture views until they determine the lens, or until no new view arrives for `TIMEOUT_S`."""
    views: list[TargetView] = []
    view = None
    last_capture_s = last_hint_s = live_camera.clock()
    while len(views) < MAX_VIEW_COUNT and live_camera.clock() - last_capture_s < TIMEOUT_S:
        live_camera.wait(CAPTURE_INTERVAL_S)
        previous_view, view = view, None
        try:
            view = detect_target(live_camera.capture_still().get_luma(), f"view {len(views) + 1}")
            if (
                previous_view is None
                or quality.compute_corner_shift_px(view, previous_view) > MAX_SHIFT_FRACTION * size_px[0]
            ):
                raise UnusableViewError("shows the target moving; hold it still, or prop it up")
            if not quality.is_distinct_view(view, views, size_px):
                raise UnusableViewError("shows the target where it has already been; move it on")
        except UnusableViewError as reason:
            if live_camera.clock() - last_hint_s >= HINT_INTERVAL_S:
                prompter.show_message(f"The image {reason}.")
                last_hint_s = live_camera.clock()
            continue
        views.append(view)
        last_capture_s = last_hint_s = live_camera.clock()
        try:
            lens, inlier_views = calibrate_lens(views, size_px, roi)
            if len(inlier_views) >= REQUIRED_VIEW_COUNT:
                prompter.show_message(f"Took view {len(views)}, and that is enough.")
                return lens, inlier_views
            hint = "A few more, anywhere."
        except InputError as error:
            hint = str(error)
        prompter.show_message(f"Took view {len(views)}, at the {quality.describe_view_region(view, roi)}. {hint}")
    prompter.show_message("No more views are being taken.")
    return calibrate_lens(views, size_px, roi)


def _capture_belt_views(
    jog_controller: JogController, config: BeltMachine, lens: LensModel, board: TargetDimensions, prompter: Prompter
) -> list[TargetView]:
    """Capture views of the target at several belt positions, which give the direction of travel."""
    require_confirmation(
        prompter,
        f"{PLACE_TARGET_PROMPT} Keep clear: the belt will carry it slowly, part of the way across the image.",
    )
    camera_model = fit_plane(lens, [capture_belt_view(jog_controller)], board.square_mm).create_camera_model(
        *lens.size_px
    )
    scale_factors, first_view = estimate_scale_factors(jog_controller, config, camera_model, board.square_mm)
    views = [first_view]
    for _ in range(BELT_MOVE_COUNT):
        jog_controller.move_belt(
            BELT_MOVE_PER_HEIGHT * camera_model.height_mm / scale_factors.odometer,
            JOG_SPEED_MM_S / scale_factors.stepper,
        )
        views.append(capture_belt_view(jog_controller))
    return views
