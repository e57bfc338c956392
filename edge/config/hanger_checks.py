"""Cross-key validation of a hanger machine."""

from collections.abc import Iterator
from itertools import pairwise
from math import ceil, floor

from edge.config import timing_budget
from edge.config.camera import LineCameraConfig
from edge.config.conveyor import DriveConfig
from edge.config.items import ItemsConfig
from edge.config.outlets import ChannelConfig, CylinderConfig, HangersConfig
from edge.config.yaml_source import ConfigProblem

Channels = tuple[ChannelConfig, ...]


def _check_positions(hangers: HangersConfig, channels: Channels) -> Iterator[ConfigProblem]:
    for (_, near), (index, far) in pairwise(sorted(enumerate(channels), key=lambda entry: entry[1].hangers)):
        if near.hangers == far.hangers:
            yield ConfigProblem(
                ("channels", index, "hangers"), f"is the same as for {near.grade}. Give each its own position."
            )
    for index, channel in enumerate(channels):
        if abs(channel.offset_mm) > hangers.pitch_mm / 2:
            yield ConfigProblem(("channels", index, "offset_mm"), "is over half a pitch. Change `hangers` instead.")
    if hangers.swing_mm >= hangers.pitch_mm / 2:
        yield ConfigProblem(
            ("hangers", "swing_mm"), f"would reach the next hanger. Use under {hangers.pitch_mm / 2:g}."
        )


def _check_cylinder_clearance(
    belt: DriveConfig, hangers: HangersConfig, cylinder: CylinderConfig
) -> Iterator[ConfigProblem]:
    """Check that the rod retracts before the next hanger arrives."""
    gap_mm = hangers.pitch_mm - cylinder.window_mm
    extended_s = (cylinder.hold_ms + cylinder.return_ms) / 1000
    if gap_mm <= 0:
        yield ConfigProblem(("cylinder", "window_mm"), f"would span two hangers. Use under {hangers.pitch_mm:g}.")
    elif belt.speed_mm_s * extended_s > gap_mm:
        yield ConfigProblem(
            ("belt", "speed_mm_s"),
            f"brings the next hanger before a cylinder is back. Slow the belt to {floor(gap_mm / extended_s)} mm/s, "
            "or shorten cylinder.hold_ms.",
        )


def _check_field_of_view(
    camera: LineCameraConfig, items: ItemsConfig, belt: DriveConfig, hangers: HangersConfig
) -> Iterator[ConfigProblem]:
    """Check that the ROI shows each hanger's item for at least three frames."""
    first_mm, last_mm = timing_budget.compute_carrier_window_mm(camera, items, hangers)
    if last_mm - first_mm < items.largest_mm / 4:
        yield ConfigProblem(
            ("camera", "zone"),
            f"is too short for a {items.largest_mm:g} mm item. Lengthen it on both sides of the camera's axis.",
        )
    elif belt.speed_mm_s > (max_speed_mm_s := (last_mm - first_mm) * camera.fps / 3):
        yield ConfigProblem(
            ("belt", "speed_mm_s"),
            f"leaves a hanger under three frames. Slow the belt to {floor(max_speed_mm_s)} mm/s, lengthen the zone, "
            "move the sensor upstream or raise camera.fps.",
        )


def _check_channel_distances(
    camera: LineCameraConfig,
    items: ItemsConfig,
    belt: DriveConfig,
    hangers: HangersConfig,
    cylinder: CylinderConfig,
    channels: Channels,
) -> Iterator[ConfigProblem]:
    """Check that each channel is far enough downstream to grade an item and extend the rod in time."""
    lead_time_s = 1 / camera.fps + camera.latency_s + (belt.decision_ms + cylinder.stroke_ms) / 1000
    min_distance_mm = timing_budget.compute_carrier_window_mm(camera, items, hangers)[1] + lead_time_s * belt.speed_mm_s
    for index, channel in enumerate(channels):
        if hangers.get_channel_distance_mm(channel) < min_distance_mm:
            yield ConfigProblem(
                ("channels", index, "hangers"),
                f"is too near: deciding and the cylinder's stroke take {1000 * lead_time_s:.0f} ms after the last "
                f"observation. Put it {ceil((min_distance_mm - channel.offset_mm) / hangers.pitch_mm)} hangers on, "
                "or slow the belt.",
            )


CHECKS = (_check_positions, _check_cylinder_clearance)
GEOMETRY_CHECKS = (_check_field_of_view, _check_channel_distances)
