"""Annotates a graded video in a second pass, when every item's number and grade are known."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from edge.config.grades import list_grade_names
from edge.config.schema import Config
from edge.core.frame import Frame
from edge.pipeline.video_inspector import CountedItem, VideoInspector
from edge.sources.video import VideoReader

from ..common import drawing
from ..common.item_labels import format_item_label


def write_overlay(
    video: VideoReader,
    inspector: VideoInspector,
    counted_items: Sequence[CountedItem],
    config: Config,
    output_path: Path,
    report_progress: Callable[[float], None],
) -> None:
    """Write `video` with the counting line, the running count and the `counted_items` of `inspector`."""
    axis = inspector.along_axis
    crossing_times_s = sorted(counted.item.time_s for counted in counted_items)
    counting_line = np.array([[inspector.middle_px.real, inspector.middle_px.imag]] * 2, int)
    counting_line[:, 1 - axis] = 0, (video.width_px, video.height_px)[1 - axis]
    font_scale = max(0.6, video.height_px / 1200)
    upcoming = deque(sorted(enumerate(counted_items, 1), key=lambda entry: entry[1].path[0].time_s))
    visible: list[tuple[int, CountedItem]] = []
    writer = drawing.open_video_writer(output_path, video.fps, video.width_px, video.height_px, producer="grade")
    with writer as write_frame:
        for frame in video.read_frames():
            image = frame.get_bgr()
            cv2.polylines(image, [counting_line], False, drawing.WHITE_BGR)
            while upcoming and upcoming[0][1].path[0].time_s <= frame.exposed_at_s:
                visible.append(upcoming.popleft())
            visible = [
                (number, counted) for number, counted in visible if counted.path[-1].time_s >= frame.exposed_at_s
            ]
            for number, counted in visible:
                _draw_item(frame, number, counted, config)
            count_label = f"count {bisect_right(crossing_times_s, frame.exposed_at_s)}"
            drawing.draw_label(image, count_label, (100 * font_scale, 30 * font_scale), drawing.WHITE_BGR, font_scale)
            write_frame(image)
            report_progress(frame.sequence / inspector.frame_count)


def _draw_item(frame: Frame, number: int, counted: CountedItem, config: Config) -> None:
    """Draw the outline of the nearest observation, at the position that the item's path has in `frame`."""
    item, path = counted
    nearest = min(
        (observation for observation in item.observations if observation.has_outline == item.has_outline),
        key=lambda observation: abs(observation.time_s - frame.exposed_at_s),
    )
    centre_px = np.interp(frame.exposed_at_s, [point.time_s for point in path], [point.centre_px for point in path])
    drawing.draw_observation(
        frame.get_bgr(),
        nearest,
        format_item_label(item, config.grades, f"#{number}"),
        drawing.get_grade_colour(item.grade, list_grade_names(config.grades, config.fallback)),
        np.array([centre_px.real, centre_px.imag]),
    )
