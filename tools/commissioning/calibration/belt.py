"""Calibrate belt travel per step and per encoder count, and the shutter readout time, from one target pass."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np

from edge.config.calibration import BeltCalibration, ShutterCalibration
from edge.config.schema import BeltMachine
from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.measurement.camera_model import CameraModel
from edge.runtime.jog import JogController
from edge.tracking.camera_odometry.sensor import FlowSensor

from .camera import get_nearest_travel_direction
from .corners import MIN_CORNER_COUNT, TargetView, UnusableViewError, detect_target
from .fit import compute_displacements_mm, compute_magnification
from .prompts import Prompter, require_confirmation
from .viewer import CalibrationCamera

INITIAL_JOG_MM = 2.0
MIN_DISPLACEMENT_MM = 4.0
MAX_JOG_COUNT = 5
JOG_SPEED_MM_S = 40.0
MAX_SAMPLE_COUNT = 40
MIN_SAMPLE_COUNT = 4
MAX_UNCERTAINTY_PCT = 0.5
MIN_READOUT_MS = 0.3  # a shorter readout is measurement noise, and is stored as a global shutter
MAX_RAIL_SPREAD_MM = 1.5
PLACE_TARGET_PROMPT = "Lay the target flat on the belt, in view, at the end of the image that items come from."


class ScaleFactors(NamedTuple):
    """Ratios of true belt travel to the travel that the config's odometer and stepper scales report."""

    odometer: float
    stepper: float


class MotionSample(NamedTuple):
    frame: Frame
    odometer_mm: float
    stepper_mm: float
    speed_mm_s: float


@dataclass(frozen=True)
class BeltCalibrationResult:
    belt: BeltCalibration
    shutter: ShutterCalibration
    uncertainty_pct: float  # two standard errors
    travel_mm: float


def capture_belt_view(live_camera: CalibrationCamera) -> TargetView:
    """Capture a view of the target on the stationary belt. Raise InputError if the view is unusable."""
    live_camera.wait(0.3)  # for the belt to settle
    try:
        return detect_target(live_camera.capture_still().get_luma(), "on the belt", is_on_belt=True)
    except UnusableViewError as reason:
        raise InputError(f"The camera image {reason}. {PLACE_TARGET_PROMPT}") from reason


def estimate_scale_factors(
    jog_controller: JogController, config: BeltMachine, camera_model: CameraModel, square_mm: float
) -> tuple[ScaleFactors, TargetView]:
    """Estimate the scale factors with short jogs, and return them with a view of the stopped target.

    The jogs start small, because a wrong microstep setting multiplies the belt travel many times.
    """
    view = capture_belt_view(jog_controller)
    jog_mm = INITIAL_JOG_MM
    for jog_index in range(MAX_JOG_COUNT):
        previous_view = view
        stepper_start_mm = jog_controller.get_commanded_position_mm(jog_controller.clock())
        odometer_mm = jog_controller.move_belt(jog_mm, JOG_SPEED_MM_S)
        view = capture_belt_view(jog_controller)
        stepper_mm = jog_controller.get_commanded_position_mm(jog_controller.clock()) - stepper_start_mm
        displacement_mm = compute_displacements_mm([previous_view, view], camera_model, square_mm)[0][1]
        if abs(displacement_mm) < MIN_DISPLACEMENT_MM:
            jog_mm *= min(2.5, 1.5 * MIN_DISPLACEMENT_MM / (abs(displacement_mm) + 0.01))
        elif (travel := get_nearest_travel_direction(displacement_mm)) != config.camera.travel:
            raise InputError(
                f"The belt moved {travel} in the image, but camera.travel is {config.camera.travel}. If that was "
                f"toward the gates, set camera.travel: {travel}. If not, reverse the motor (belt.stepper.reverse)."
            )
        elif jog_index:  # the first jog may only have taken up backlash
            return ScaleFactors(
                abs(displacement_mm) / odometer_mm, abs(displacement_mm) / stepper_mm if config.belt.stepper else 1
            ), view
    raise InputError(
        "The belt was driven, but the target hardly moved. Check that it lies on the belt, that the motor has power "
        "and is enabled, and that steps_per_mm is roughly right."
    )


def calibrate_belt(
    jog_controller: JogController, config: BeltMachine, square_mm: float, prompter: Prompter
) -> BeltCalibrationResult:
    """Move the target through the field of view at speed, and fit the belt scale and the readout time."""
    camera = config.camera
    belt = config.belt
    camera_model = camera.camera_model
    start_mm, end_mm = camera_model.compute_span_mm(Roi(0, 0, camera.width_px, camera.height_px))
    require_confirmation(
        prompter,
        f"{PLACE_TARGET_PROMPT} Keep clear: the belt will jog, then carry it "
        f"about {end_mm - start_mm:.0f} mm at speed.",
    )
    scale_factors, rest_view = estimate_scale_factors(jog_controller, config, camera_model, square_mm)
    run_mm = end_mm - np.median(camera_model.project_to_belt_plane(rest_view.corners_px)[:, 0])
    stop_position_mm = jog_controller.get_position_mm(jog_controller.clock()) + run_mm / scale_factors.odometer
    # Limit the speed so that the ramp ends within a quarter of the run and the camera captures enough frames.
    speed_mm_s = min(
        belt.speed_mm_s, sqrt(belt.ramp_mm_s2 * scale_factors.stepper * run_mm / 2), run_mm * camera.fps / 12
    )
    jog_controller.set_speed(speed_mm_s / scale_factors.stepper)
    samples: list[MotionSample] = []
    while len(samples) < MAX_SAMPLE_COUNT and jog_controller.get_position_mm(jog_controller.clock()) < stop_position_mm:
        jog_controller.wait(run_mm / speed_mm_s / MAX_SAMPLE_COUNT)
        frame = jog_controller.capture_still()
        readings = (
            read(frame.exposed_at_s)
            for read in (
                jog_controller.get_position_mm,
                jog_controller.get_commanded_position_mm,
                jog_controller.get_speed_mm_s,
            )
        )
        samples.append(MotionSample(frame, *readings))
    jog_controller.set_speed(0)
    return _fit_belt_calibration(samples, rest_view, config, square_mm)


def _fit_belt_calibration(
    samples: Sequence[MotionSample], rest_view: TargetView, config: BeltMachine, square_mm: float
) -> BeltCalibrationResult:
    """Fit the readout time to corner travel within each frame, and the belt scale to travel between frames.

    A corner's travel equals the belt's travel at the time when the corner's image row was read out.
    """
    camera = config.camera
    stepper, encoder = config.belt.stepper, config.belt.encoder
    used_samples, corner_travel_mm, rows = _measure_corner_travel(samples, rest_view, camera.camera_model, square_mm)
    odometer_mm, stepper_mm, speeds_mm_s = np.array([sample[1:] for sample in used_samples]).T
    skews = [speed_mm_s * (row - camera.height_px / 2) for speed_mm_s, row in zip(speeds_mm_s, rows, strict=True)]
    centred_skews = np.concatenate([skew - skew.mean() for skew in skews])
    centred_travel_mm = np.concatenate([travel - travel.mean() for travel in corner_travel_mm])
    scaled_row_time_s = float(centred_skews @ centred_travel_mm / (centred_skews @ centred_skews))
    true_mm = np.array(
        [np.mean(travel - scaled_row_time_s * skew) for travel, skew in zip(corner_travel_mm, skews, strict=True)]
    )

    odometer_scale, uncertainty_pct = _fit_slope(odometer_mm, true_mm)
    if not uncertainty_pct <= MAX_UNCERTAINTY_PCT:
        raise InputError(
            f"The target's travel is not proportional to the drive's (uncertainty {uncertainty_pct:.1f}%, maximum "
            f"{MAX_UNCERTAINTY_PCT}%). Check the target, the belt and any encoder wheel for slip."
        )
    readout_ms = 1000 * scaled_row_time_s / odometer_scale * camera.height_px
    frame_ms = 1000 / camera.fps
    if not -0.1 * frame_ms < readout_ms < 1.1 * frame_ms:
        raise InputError(
            f"The measured readout time is {readout_ms:.1f} ms, but the frame period is {frame_ms:.1f} ms. Check "
            "camera.fps, and that no software rotates or flips the image; then run `edge calibrate camera` again."
        )
    return BeltCalibrationResult(
        BeltCalibration(
            steps_per_mm=_round_significant(stepper.steps_per_mm / _fit_slope(stepper_mm, true_mm)[0])
            if stepper
            else None,
            stated_steps_per_mm=stepper.steps_per_mm if stepper else None,
            counts_per_mm=_round_significant(encoder.counts_per_mm / odometer_scale) if encoder else None,
            stated_counts_per_mm=encoder.counts_per_mm if encoder else None,
            rails_mm=_measure_rails(samples, config),
        ),
        ShutterCalibration(
            width_px=camera.width_px,
            height_px=camera.height_px,
            readout_ms=min(round(readout_ms, 2), frame_ms) if readout_ms > MIN_READOUT_MS else 0,
            stated_readout_ms=camera.readout_ms,
        ),
        uncertainty_pct,
        float(np.ptp(true_mm)),
    )


def _measure_rails(samples: Sequence[MotionSample], config: BeltMachine) -> tuple[float, float] | None:
    """Return the side rails' positions, or None unless the frames agree on two edges outside the lanes.

    The edge of the target is as straight as a rail, and hides it while it fills half of the ROI's length.
    """
    camera, belt = config.camera, config.belt
    sensor = FlowSensor(camera.camera_model, (camera.width_px, camera.height_px), camera.roi, belt)
    edges_mm = np.array([sensor.locate_rails(sample.frame.get_luma(), np.empty((0, 4))) for sample in samples])
    is_outside = np.abs(edges_mm - belt.offset_mm) > belt.lanes * belt.lane_width_mm / 2 - MAX_RAIL_SPREAD_MM
    sides_mm = [edges_mm[is_outside[:, side], side] for side in (0, 1)]
    if any(len(side_mm) < MIN_SAMPLE_COUNT or np.ptp(side_mm) > MAX_RAIL_SPREAD_MM for side_mm in sides_mm):
        return None
    first_mm, last_mm = (round(float(np.median(side_mm)), 2) for side_mm in sides_mm)
    return first_mm, last_mm


def _measure_corner_travel(
    samples: Sequence[MotionSample], rest_view: TargetView, camera_model: CameraModel, square_mm: float
) -> tuple[list[MotionSample], list[FloatArray], list[FloatArray]]:
    """Return the samples that show the target, and for each sample its corners' travel in mm and image rows."""
    # The target's own squares give the scale, so the board thickness cancels out.
    scale = compute_magnification(rest_view, camera_model, square_mm)
    used_samples, corner_travel_mm, rows = [], [], []
    for sample in samples:
        with suppress(UnusableViewError):
            view = detect_target(sample.frame.get_luma())
            _, view_indices, rest_indices = np.intersect1d(view.corner_ids, rest_view.corner_ids, return_indices=True)
            if len(view_indices) >= MIN_CORNER_COUNT:
                displacements_mm = camera_model.project_to_belt_plane(
                    view.corners_px[view_indices]
                ) - camera_model.project_to_belt_plane(rest_view.corners_px[rest_indices])
                # A lateral displacement indicates a misdetected corner.
                is_inlier = np.abs(displacements_mm[:, 1] - np.median(displacements_mm[:, 1])) < square_mm / 20
                used_samples.append(sample)
                corner_travel_mm.append(displacements_mm[is_inlier, 0] / scale)
                rows.append(view.corners_px[view_indices][is_inlier, 1])
    if len(used_samples) < MIN_SAMPLE_COUNT:
        raise InputError(
            f"Only {len(used_samples)} frames show the moving target sharply; {MIN_SAMPLE_COUNT} are required. "
            "Place it further upstream, reduce camera.exposure_ms, or reduce belt.speed_mm_s."
        )
    return used_samples, corner_travel_mm, rows


def _fit_slope(nominal_mm: FloatArray, true_mm: FloatArray) -> tuple[float, float]:
    """Return the least-squares slope, and two standard errors of it in percent."""
    (slope, _), covariance = np.polyfit(nominal_mm, true_mm, 1, cov=True)
    return float(slope), float(200 * np.sqrt(covariance[0, 0]) / abs(slope))


def _round_significant(value: float) -> float:
    return float(f"{value:.6g}")
