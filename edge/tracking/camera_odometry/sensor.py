"""The camera as a sensor of belt travel: the belt's texture where it has any, and otherwise the items on it."""

from collections.abc import Sequence
from math import inf, isinf
from typing import NamedTuple

import numpy as np

from edge.config.conveyor import BeltConfig
from edge.core.arrays import FloatArray, ImageArray
from edge.core.observation import Observation
from edge.core.roi import Roi
from edge.measurement.camera_model import CameraModel
from edge.tracking.camera_odometry.flow import Exposure, Flow
from edge.tracking.camera_odometry.item_flow import ItemMatcher, ItemPositions, locate_items
from edge.tracking.camera_odometry.plane_grid import downscale_luma, select_downscale_factor
from edge.tracking.camera_odometry.rails import RailLocator, RailPositions
from edge.tracking.camera_odometry.texture_flow import TextureImage, TextureMatcher

# Of the ROI's length. Over less travel, the parallax of the items is too small to separate them from the belt.
MIN_BASELINE_RATIO = 0.18
MAX_TEXTURE_FAILURES = 4  # consecutive; the texture is then tried only once per `TEXTURE_RETRY_CYCLES`
TEXTURE_RETRY_CYCLES = 16
SAME_SHIFT_RATIO = 0.15  # of the expected travel


class Measurement(NamedTuple):
    first: Exposure
    second: Exposure
    flow: Flow | None  # None if nothing in view shows the belt's motion
    is_corroborated: bool  # False for an unexpected flow of a pattern that has not been shown to be the belt's
    rails: RailPositions

    @property
    def drive_mm(self) -> float:
        return self.second.drive_mm - self.first.drive_mm


class FlowSensor:
    """Compares each inference cycle's frame with the previous one. It always uses the calibrated camera model."""

    def __init__(self, camera_model: CameraModel, size_px: tuple[int, int], roi: Roi, belt: BeltConfig) -> None:
        self._camera_model = camera_model
        width_px, height_px = size_px
        along_span_mm = camera_model.compute_span_mm(roi)
        half_width_mm = belt.lanes * belt.lane_width_mm / 2
        self._lanes_span_mm = lanes_span_mm = (belt.offset_mm - half_width_mm, belt.offset_mm + half_width_mm)
        # The rails may be outside the ROI.
        full_width_roi = (
            roi._replace(left=0, right=width_px) if camera_model.along_axis else roi._replace(top=0, bottom=height_px)
        )
        view_roi = roi if camera_model.has_distortion_foldover(full_width_roi) else full_width_roi
        self.view_span_mm = camera_model.compute_span_mm(view_roi, axis=1)
        self.baseline_mm = MIN_BASELINE_RATIO * (along_span_mm[1] - along_span_mm[0])
        self._factor = select_downscale_factor(camera_model, along_span_mm, lanes_span_mm)
        inset_mm = 0.8 * min(belt.lane_width_mm, half_width_mm)  # short of any lane divider
        inner_span_mm = (lanes_span_mm[0] + inset_mm, lanes_span_mm[1] - inset_mm)
        self._rails = RailLocator(camera_model, along_span_mm, inner_span_mm, self.view_span_mm, self._factor)
        self._items = ItemMatcher()
        # `camera.px_per_mm` is the scale at the items' height, so the belt's own is unknown.
        self._texture = (
            None
            if isinf(camera_model.height_mm)
            else TextureMatcher(camera_model, along_span_mm, lanes_span_mm, self._factor, height_px)
        )
        self._key_items: ItemPositions | None = None
        self._key_texture: TextureImage | None = None
        self._texture_failure_count = 0
        self._has_matched_texture = False

    @property
    def has_texture(self) -> bool:
        return self._has_matched_texture and self._texture_failure_count < MAX_TEXTURE_FAILURES

    def get_travel_since_key_frame_mm(self, drive_mm: float) -> float:
        return drive_mm - self._key_items.exposure.drive_mm if self._key_items else inf

    def locate_rails(self, luma: ImageArray, excluded_boxes_px: FloatArray) -> RailPositions:
        return self._rails.locate_rails(downscale_luma(luma, self._factor), excluded_boxes_px)

    def discard_key_frame(self) -> None:
        self._key_items = self._key_texture = None

    def measure_frame(
        self,
        luma: ImageArray,
        observations: Sequence[Observation],
        exposure: Exposure,
        scale: float,
        measured_with: CameraModel,
    ) -> Measurement | None:
        """Compare the frame with the key frame, and make it the key frame. Return None for the first.

        `scale` is the expected ratio of the belt's travel to the drive's, and `measured_with` the observations' model.
        """
        key_items, key_texture = self._key_items, self._key_texture
        downscaled = downscale_luma(luma, self._factor)
        boxes_px = np.array([observation.box_px for observation in observations]).reshape(-1, 4)
        usable = list(filter(self._is_usable, observations))
        self._key_items = items = locate_items(usable, exposure, measured_with, self._camera_model)
        self._key_texture = texture = None
        failure_count = self._texture_failure_count
        if self._texture and (failure_count < MAX_TEXTURE_FAILURES or failure_count % TEXTURE_RETRY_CYCLES < 2):
            self._key_texture = texture = self._texture.extract_texture(downscaled, boxes_px, exposure)
        if key_items is None:
            return None
        expected_mm = scale * (exposure.drive_mm - key_items.exposure.drive_mm)
        flow = self._items.measure_flow(key_items, items, expected_mm)
        texture_flow = None
        if self._texture and key_texture and texture:
            prior_mm = flow.median_shift_mm if flow and _is_moving(flow, expected_mm) else np.array([expected_mm, 0])
            texture_flow = self._texture.measure_flow(key_texture, texture, prior_mm)
        flow, is_corroborated = self._select_flow(texture_flow, flow, expected_mm)
        if flow and _is_moving(flow, expected_mm):
            self._items.record_motion(key_items, items)
        rails = self._rails.locate_rails(downscaled, boxes_px)
        return Measurement(key_items.exposure, exposure, flow, is_corroborated, rails)

    def _select_flow(self, texture: Flow | None, items: Flow | None, expected_mm: float) -> tuple[Flow | None, bool]:
        """Return the texture's flow, unless it is unexpected and moving items contradict it."""
        had_texture = self.has_texture
        self._texture_failure_count += 1
        if texture is None:
            return items, True
        is_expected = _have_same_shift(texture, np.array([expected_mm, 0]), expected_mm)
        is_confirmed = items is not None and _have_same_shift(texture, items.median_shift_mm, expected_mm)
        if not (is_expected or is_confirmed):
            if items and (_is_moving(items, expected_mm) or not had_texture):
                return items, True
            if not had_texture:
                return texture, False
        self._texture_failure_count = 0
        self._has_matched_texture = True
        return texture, True

    def _is_usable(self, observation: Observation) -> bool:
        first_mm, last_mm = self._lanes_span_mm
        return not observation.is_truncated and first_mm < observation.across_mm < last_mm


def _is_moving(flow: Flow, expected_mm: float) -> bool:
    return not _have_same_shift(flow, np.zeros(2), expected_mm)


def _have_same_shift(flow: Flow, shift_mm: FloatArray, expected_mm: float) -> bool:
    return bool(np.abs(flow.median_shift_mm - shift_mm).max() < SAME_SHIFT_RATIO * expected_mm)
