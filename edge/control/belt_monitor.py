"""The camera as a second odometer: a small disagreement with the drive is corrected, and a large one is a fault."""

from collections import deque
from collections.abc import Callable, Sequence
from math import atan2, degrees, inf

import numpy as np

from edge.config.camera import LineCameraConfig
from edge.config.conveyor import BeltConfig
from edge.control.camera_pose_monitor import CameraPoseMonitor, create_camera_moved_fault
from edge.control.odometer import CorrectedOdometer
from edge.control.position_audit import PositionAudit
from edge.core.arrays import FloatArray
from edge.core.clock import Clock
from edge.core.errors import MachineFault
from edge.core.frame import Frame
from edge.core.observation import Observation
from edge.measurement.camera_model import CameraModel
from edge.tracking.camera_odometry.flow import Exposure, Flow
from edge.tracking.camera_odometry.rails import MAX_HEIGHT_ERROR, RailMonitor
from edge.tracking.camera_odometry.scale import (
    CALIBRATION_TOLERANCE,
    ItemScaleEstimator,
    ScaleEstimate,
    TextureScaleEstimator,
)
from edge.tracking.camera_odometry.sensor import SAME_SHIFT_RATIO, FlowSensor, Measurement

MAX_SCALE_ERROR = 0.15
# Slip only shortens travel, and a step length from a pulley's nominal diameter lacks little more than the belt's
# thickness. Unless the rails confirm the camera's height, more excess travel is attributed to a lowered camera.
MAX_UNCONFIRMED_EXCESS = 0.045
MIN_RAIL_ERROR = 0.005  # `belt.width_mm` is no more accurate
MAX_LATERAL_RATIO = 0.35  # of the travel
MAX_STALLED_RATIO = 0.3
TIMING_MARGIN_S = 0.005
MIN_CYCLE_COUNT = 2  # consecutive cycles must show a fault
MAX_ANOMALY_COUNT = 5
RECHECK_BASELINE_RATIO = 0.5
JUMP_CYCLE_COUNT = 6  # within which a large knock is a fault
LOGGED_SCALE_CHANGE = 0.01
KNOCK_CYCLE_COUNT = 12  # within which a knock is recognised as a tilt


class BeltMonitor:
    """Runs on the vision thread. With an encoder it only checks the odometer, and never corrects it.

    A position error above `aim_tolerance_mm` invalidates the pulses that were fired meanwhile.
    """

    def __init__(
        self,
        camera: LineCameraConfig,
        belt: BeltConfig,
        odometer: CorrectedOdometer,
        aim_tolerance_mm: float,
        clock: Clock,
        log_event: Callable[..., None],
    ) -> None:
        self._travel_direction = camera.travel
        self._has_lens = camera.lens is not None
        self._has_encoder = belt.encoder is not None
        self._odometer = odometer
        self._aim_tolerance_mm = aim_tolerance_mm
        self._clock = clock
        self._log_event = log_event
        camera_model = camera.camera_model
        self._sensor = FlowSensor(camera_model, (camera.width_px, camera.height_px), camera.roi, belt)
        self._rails = RailMonitor(belt.width_mm if self._has_lens else None, belt.offset_mm, self._sensor.view_span_mm)
        self._texture_scale = TextureScaleEstimator()
        self._item_scale = ItemScaleEstimator(camera_model.height_mm)
        self.pose = CameraPoseMonitor(camera_model, log_event)
        self.audit = PositionAudit()
        self.recheck_mm = inf  # the odometer reading at which an early cycle should confirm or clear a suspected fault
        self._anomalies: list[FloatArray] = []  # of consecutive cycles: the shift over the drive's travel
        self._logged_scale = 1.0
        self._readings_mm: deque[tuple[float, float]] = deque(maxlen=KNOCK_CYCLE_COUNT)  # the drive's, and corrected
        self._along_shift_mm = 0.0
        self._jump_s = inf  # the start of a recent cycle in which the image jumped
        self._jump_cycle_count = JUMP_CYCLE_COUNT  # since then

    def handle_fault(self) -> None:
        """Forget the last frame, since the belt may coast. What has been learned of its scale remains valid."""
        self._sensor.discard_key_frame()
        self.pose.handle_fault()
        self._anomalies.clear()
        self.recheck_mm = self._jump_s = inf

    def apply_pose(self) -> CameraModel:
        """Return the camera model for the next frame. Call it once the last frame's odometer reading has been used.

        A knock shifts the image once, which looks like travel. Once it is recognised, that travel is taken back.
        """
        change_mm = self.pose.along_shift_mm - self._along_shift_mm
        self._along_shift_mm += change_mm
        if change_mm and self._readings_mm:
            (first_drive_mm, first_mm), (last_drive_mm, last_mm) = self._readings_mm[0], self._readings_mm[-1]
            jump_mm = last_mm - first_mm - self._odometer.scale * (last_drive_mm - first_drive_mm)
            if abs(jump_mm - change_mm) < abs(change_mm) / 2:
                self._odometer.adjust_position(-jump_mm, self._odometer.scale, self._clock())
                self._readings_mm.clear()
        return self.pose.camera_model

    def check_frame(self, frame: Frame, observations: Sequence[Observation]) -> None:
        """Correct the odometer and `pose` from an inference cycle's frame, or raise MachineFault."""
        odometer, time_s = self._odometer, frame.exposed_at_s
        exposure = Exposure(time_s, odometer.drive.get_position_mm(time_s), odometer.get_speed_mm_s(time_s))
        min_travel_mm = self._sensor.baseline_mm * (RECHECK_BASELINE_RATIO / 2 if self._anomalies else 1)
        if self._sensor.get_travel_since_key_frame_mm(exposure.drive_mm) < min_travel_mm:
            return
        luma = frame.get_luma()
        if measurement := self._sensor.measure_frame(
            luma, observations, exposure, odometer.scale, self.pose.camera_model
        ):
            uncorrected_mm = odometer.get_position_mm(time_s)
            try:
                self._check_measurement(measurement)
            except MachineFault:
                self.audit.invalidate_position(min(measurement.first.time_s, self._jump_s))
                raise
            position_mm = odometer.get_position_mm(time_s)
            self._readings_mm.append((exposure.drive_mm, position_mm))
            self._update_audit(measurement, has_jumped=abs(position_mm - uncorrected_mm) > self._aim_tolerance_mm)
            self.recheck_mm = (
                position_mm + RECHECK_BASELINE_RATIO * self._sensor.baseline_mm if self._anomalies else inf
            )

    def _check_measurement(self, measurement: Measurement) -> None:
        _, second, flow, is_corroborated, rails = measurement
        if movement := self._rails.add_positions(rails):
            raise create_camera_moved_fault(movement)
        drive_mm = measurement.drive_mm
        if flow and flow.source == "items" and self._has_encoder and _is_stalled(flow.median_shift_mm, drive_mm):
            flow = None  # a queue on a moving belt
        if flow and self._is_anomalous(flow.median_shift_mm, drive_mm, second.speed_mm_s):
            self._handle_anomaly(measurement, flow.median_shift_mm)
            return
        self._anomalies.clear()
        if flow and is_corroborated and drive_mm >= self._sensor.baseline_mm:
            self.pose.check_flow(flow, second.time_s)
            self._update_scale(measurement, flow)

    def _update_audit(self, measurement: Measurement, *, has_jumped: bool) -> None:
        """A jump of the image is the belt's, or else a knock. Later pulses stay unjudged until the pose shows which."""
        is_halted = measurement.is_corroborated and any(
            ratios[0] < MAX_STALLED_RATIO for ratios in self._anomalies[-1:]
        )
        if is_halted or has_jumped:
            self.audit.invalidate_position(measurement.first.time_s)
        if not is_halted:
            self.audit.restore_position(self._clock())
        if self._jump_s == inf and (has_jumped or (measurement.flow and self.pose.is_suspect)):
            self._jump_s = measurement.first.time_s
            self._jump_cycle_count = 0
            if has_jumped:
                self.pose.restart_estimate()
        self._jump_cycle_count += 1
        if self._jump_cycle_count > JUMP_CYCLE_COUNT:
            self._jump_s = inf
            self.audit.checked_until_s = measurement.second.time_s

    def _handle_anomaly(self, measurement: Measurement, shift_mm: FloatArray) -> None:
        """Raise MachineFault if the previous cycle showed the same anomaly. A single one is only corrected."""
        if measurement.is_corroborated:  # otherwise the tracker would take each item for a new one
            self._set_travel(measurement, float(shift_mm[0]), self._odometer.scale)
        ratios = shift_mm / measurement.drive_mm
        is_repeated = bool(self._anomalies) and np.abs(ratios - self._anomalies[-1]).max() < SAME_SHIFT_RATIO
        self._anomalies.append(ratios)
        if is_repeated or len(self._anomalies) >= MAX_ANOMALY_COUNT:
            raise self._create_motion_fault(shift_mm, measurement.drive_mm)

    def _is_anomalous(self, shift_mm: FloatArray, drive_mm: float, speed_mm_s: float) -> bool:
        along_mm, across_mm = shift_mm.tolist()
        max_error_mm = MAX_SCALE_ERROR * drive_mm + TIMING_MARGIN_S * speed_mm_s
        return bool(abs(along_mm - drive_mm) > max_error_mm or abs(across_mm) > MAX_LATERAL_RATIO * drive_mm)

    def _update_scale(self, measurement: Measurement, flow: Flow) -> None:
        drive_mm = measurement.drive_mm
        travels_mm = self.pose.measure_travel_mm(flow)
        estimate: ScaleEstimate | None
        if flow.source == "texture":
            travel_mm = float(np.median(travels_mm))
            estimate = self._texture_scale.add_travel(drive_mm, travel_mm, measurement.second.speed_mm_s)
        else:
            estimate = self._item_scale.add_travels(
                drive_mm, travels_mm, flow.height_fractions, measurement.second.speed_mm_s
            )
            if estimate is None or self._sensor.has_texture:
                return
            travel_mm = estimate.ratio * drive_mm
        is_correcting = self._odometer.scale != 1
        if not is_correcting and abs(estimate.ratio - 1) <= estimate.tolerance:
            return
        is_drive_error = self._attribute_scale_error(estimate) and abs(estimate.ratio - 1) > CALIBRATION_TOLERANCE
        if is_drive_error or is_correcting:
            self._set_travel(measurement, travel_mm, estimate.ratio if is_drive_error else 1)
        scale = self._odometer.scale
        if estimate.cycle_count >= MIN_CYCLE_COUNT and abs(scale - self._logged_scale) > LOGGED_SCALE_CHANGE:
            self._logged_scale = scale
            self._log_event(measurement.second.time_s, "belt_scale", ratio=round(scale, 4), measured_on=flow.source)

    def _attribute_scale_error(self, estimate: ScaleEstimate) -> bool:
        """Return whether the odometer should follow `estimate`. Raise MachineFault if its cause cannot be corrected.

        A camera that is 5% too low sees the same travel as one above a belt that moves 5% too far. Only the rails,
        which it also magnifies, distinguish the two.
        """
        error = estimate.ratio - 1
        if not self._has_lens and (error > 0 or self._has_encoder):
            return False  # items that are taller than those for which `camera.px_per_mm` was measured
        is_confirmed = estimate.cycle_count >= MIN_CYCLE_COUNT and abs(error) > estimate.tolerance
        comparison = f"the belt appears to move {100 * estimate.ratio:.1f} mm per 100 mm of the odometer"
        rail_error = None if self._rails.magnification is None else self._rails.magnification - 1
        if rail_error is not None and abs(rail_error) > MIN_RAIL_ERROR and abs(rail_error - error) < abs(error) / 2:
            if is_confirmed and abs(rail_error) > MAX_HEIGHT_ERROR:
                raise create_camera_moved_fault(
                    f"its height has changed, since the rails' spacing differs by {rail_error:+.1%} from belt.width_mm "
                    f"and {comparison}"
                )
            return False
        is_height_confirmed = rail_error is not None and abs(rail_error) < abs(error) / 2
        max_error = MAX_HEIGHT_ERROR if self._has_encoder else MAX_SCALE_ERROR
        suggests_height_change = abs(error) > max_error if self._has_encoder else error > MAX_UNCONFIRMED_EXCESS
        if is_confirmed and suggests_height_change and not is_height_confirmed:
            raise create_camera_moved_fault(f"its height may have changed, since {comparison}")
        if is_confirmed and abs(error) > max_error:
            raise self._create_slip_fault(estimate.ratio)
        return not self._has_encoder

    def _set_travel(self, measurement: Measurement, travel_mm: float, scale: float) -> None:
        if not self._has_encoder:
            error_mm = travel_mm - self._odometer.scale * measurement.drive_mm
            self._odometer.adjust_position(error_mm, scale, measurement.second.time_s)

    def _create_motion_fault(self, shift_mm: FloatArray, drive_mm: float) -> MachineFault:
        along_mm, across_mm = shift_mm.tolist()
        if _is_stalled(shift_mm, drive_mm):
            return MachineFault(
                "The belt has stalled: the odometer advances, but the camera sees no movement. Clear the jam, and "
                "check the motor's power and the belt's tension.",
                "belt_stalled",
            )
        angle_deg = abs(degrees(atan2(across_mm, along_mm)))
        if angle_deg > 135:
            return MachineFault(
                f"The belt moves against camera.travel ({self._travel_direction}) in the image. Correct camera.travel, "
                "or belt.stepper.reverse if the belt itself runs backward.",
                "camera_reversed",
            )
        if abs(across_mm) > MAX_LATERAL_RATIO * drive_mm:
            return create_camera_moved_fault(
                f"the belt moves at {angle_deg:.0f} degrees to camera.travel ({self._travel_direction})"
            )
        return self._create_slip_fault(along_mm / drive_mm)

    def _create_slip_fault(self, ratio: float) -> MachineFault:
        key = "belt.encoder.counts_per_mm" if self._has_encoder else "belt.stepper.steps_per_mm"
        return MachineFault(
            f"The camera sees the belt move {100 * ratio:.0f} mm for every 100 mm that the odometer reports, which is "
            f"too much to correct. Tension and dry the belt, or measure {key} with `edge calibrate belt`.",
            "belt_slip",
        )


def _is_stalled(shift_mm: FloatArray, drive_mm: float) -> bool:
    return bool(np.abs(shift_mm).max() < MAX_STALLED_RATIO * drive_mm)
