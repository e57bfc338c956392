"""Renders a simulation's video after the run, so that it does not slow the line.

The left half is the camera image with the journal's records. The right half is a top view of the true outcomes.
"""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from edge.config.grades import list_grade_names
from edge.core.arrays import ImageArray
from edge.core.buffers import BufferPool
from edge.measurement.ellipse import sample_unit_circle
from edge.sim.collage import create_renderer
from edge.sim.item_motion import advance_bodies
from edge.sim.matching import UNMATCHED_INDEX
from edge.sim.plant import END_OF_BELT, SPILLED
from edge.sim.run import SimulationResult
from edge.sim.scene_items import compute_outlines_mm
from edge.sim.webcam import wrap_yuyv_frame

from ..common import drawing
from ..common.drawing import DARK_BGR, GRAY_BGR, WHITE_BGR, get_grade_colour

HEIGHT_PX = 480
HEADER_PX = 36
TOP_VIEW_WIDTH_PX = 640
BELT_BGR = (62, 72, 44)
ITEM_BGR = (215, 225, 230)
SPILLED_BGR = (60, 60, 230)
FALL_DURATION_S = 0.12


def write_replay(run: SimulationResult, output_path: Path, report_progress: Callable[[float], None]) -> None:
    renderer = _ReplayRenderer(run)
    fps = run.plant.config.camera.fps
    start_s = min(run.plant.belt.get_arrival_time_s(0.5 * run.plant.feed_start_mm), run.ended_s - 1)
    times_s = np.arange(start_s, run.ended_s, 1 / fps)
    with drawing.open_video_writer(
        output_path, fps, renderer.view_width_px + TOP_VIEW_WIDTH_PX, HEADER_PX + HEIGHT_PX, producer="simulate"
    ) as write_frame:
        for sequence, time_s in enumerate(times_s):
            write_frame(renderer.render_image(sequence, time_s))
            report_progress(sequence / len(times_s))


class _ReplayRenderer:
    """Renders one video frame for any time of a finished run."""

    def __init__(self, run: SimulationResult) -> None:
        self._run = run
        self._plant = run.plant
        self._true_config = run.plant.config
        self._belt_renderer = create_renderer(run.plant)
        self._buffer_pool = BufferPool()
        self._camera_model = run.config.camera.camera_model
        self._grades = list_grade_names(run.config.grades, run.config.fallback)
        self._records = sorted(run.records, key=lambda record: record["along_mm"])
        self._along_mm = np.array([record["along_mm"] for record in self._records], float)
        self._assigned_grades = {
            index: record["grade"]
            for index, record in zip(run.item_indices, run.records, strict=True)
            if index != UNMATCHED_INDEX
        }
        self._actuations = np.array(run.true_outcomes.actuations).reshape(-1, 4)
        self._crossings_mm = np.array(run.plant.caps["crossing_mm"])
        camera = self._true_config.camera
        self._layout = run.plant.layout
        self.view_width_px = 2 * round(camera.width_px * HEIGHT_PX / camera.height_px / 2)
        self._view_mm = max(map(abs, self._camera_model.compute_span_mm(run.config.camera.roi)))
        self._width_mm = self._layout.width_mm
        self._px_per_mm = min(
            (TOP_VIEW_WIDTH_PX - 40) / (run.plant.drain_distance_mm - self._view_mm), 310 / self._width_mm
        )

    def render_image(self, sequence: int, time_s: float) -> ImageArray:
        belt_mm, speed_mm_s = self._plant.belt.get_motion_state(time_s)
        header = np.full((HEADER_PX, self.view_width_px + TOP_VIEW_WIDTH_PX, 3), DARK_BGR, np.uint8)
        drawing.draw_text(header, "Camera: measured diameter (mm) and grade", (12, 24), font_scale=0.55)
        drawing.draw_text(
            header,
            f"Outlets from above (simulation, belt at {speed_mm_s:.0f} mm/s)",
            (self.view_width_px + 20, 24),
            font_scale=0.55,
        )
        view = cv2.resize(
            self._render_camera_view(sequence, time_s, belt_mm, speed_mm_s), (self.view_width_px, HEIGHT_PX)
        )
        return np.vstack([header, np.hstack([view, self._render_top_view(time_s, belt_mm)])])

    def _render_camera_view(self, sequence: int, time_s: float, belt_mm: float, speed_mm_s: float) -> ImageArray:
        yuyv = self._belt_renderer.render_yuyv(
            sequence, time_s, self._buffer_pool.get_array("yuyv", self._belt_renderer.shape)
        )
        view = wrap_yuyv_frame(yuyv, time_s, sequence, self._buffer_pool).get_bgr()
        camera_model = self._camera_model
        roi = self._run.config.camera.roi
        cv2.rectangle(view, (roi.left, roi.top), (roi.right - 1, roi.bottom - 1), GRAY_BGR)
        in_view = np.searchsorted(self._along_mm, [belt_mm - 1.6 * self._view_mm, belt_mm + 0.7 * self._view_mm])
        for record in self._records[slice(*in_view)]:
            depth_ratio = 1 - (record["height_mm"] or 0) / camera_model.height_mm
            centre_mm = np.array([belt_mm - record["along_mm"], record["across_mm"]])
            row_delay_s = (
                camera_model.project_to_image(centre_mm / depth_ratio)[1] - len(view) / 2
            ) * camera_model.row_time_s
            centre_mm[0] += speed_mm_s * row_delay_s
            outline_px = camera_model.project_to_image(
                (centre_mm + sample_unit_circle(40) * record["diameter_mm"] / 2) / depth_ratio
            )
            colour = get_grade_colour(record["grade"], self._grades)
            drawing.draw_outline(view, outline_px, colour)
            label_px = outline_px.mean(axis=0)
            if np.ptp(outline_px[:, 0]) < 52:  # too narrow for the label, which goes above it
                label_px[1] -= np.ptp(outline_px[:, 1]) / 2 + 9
            drawing.draw_label(view, f"{record['grade'] or '?'} {record['diameter_mm']:.1f}", label_px.tolist(), colour)
        return view

    def _convert_to_px(self, along_mm: float, across_mm: float) -> tuple[int, int]:
        """Convert a belt position to a pixel of the top view."""
        return round(20 + (along_mm - self._view_mm) * self._px_per_mm), round(180 + across_mm * self._px_per_mm)

    def _render_top_view(self, time_s: float, belt_mm: float) -> ImageArray:
        image = np.full((HEIGHT_PX, TOP_VIEW_WIDTH_PX, 3), DARK_BGR, np.uint8)
        layout = self._layout
        outcomes = self._run.true_outcomes
        end_mm = self._plant.drain_distance_mm
        half_width_mm = self._width_mm / 2
        cv2.rectangle(
            image,
            self._convert_to_px(self._view_mm, -half_width_mm),
            self._convert_to_px(end_mm, half_width_mm),
            BELT_BGR,
            -1,
        )
        active_valves = self._actuations[
            (self._actuations[:, 2] <= time_s) & (time_s < self._actuations[:, 3] + FALL_DURATION_S), :2
        ].tolist()
        lane_mm = layout.width_mm / layout.lane_count
        for index, outlet in enumerate(layout.outlets):
            colour = get_grade_colour(outlet.grade, self._grades)
            half_mm = outlet.footprint_mm / 2
            for lane in range(layout.lane_count):
                edge_mm = lane * lane_mm - half_width_mm
                top_left = self._convert_to_px(outlet.distance_mm - half_mm, edge_mm + 2)
                bottom_right = self._convert_to_px(outlet.distance_mm + half_mm, edge_mm + lane_mm - 2)
                cv2.rectangle(image, top_left, bottom_right, colour, -1 if [index, lane] in active_valves else 1)
            self._draw_bin(
                image,
                outlet.distance_mm,
                f"{outlet.grade} full" if self._plant.is_channel_full(index, time_s) else outlet.grade,
                int(((outcomes.outlet_indices == index) & (outcomes.times_s <= time_s)).sum()),
                colour,
            )
        end_of_belt_count = int(
            ((outcomes.outlet_indices == END_OF_BELT) & (self._crossings_mm < belt_mm - end_mm)).sum()
        )
        self._draw_bin(
            image, end_mm - 35 / self._px_per_mm, self._true_config.end_of_belt or "end", end_of_belt_count, GRAY_BGR
        )
        lag_mm = self._plant.max_lag_mm
        first, last = np.searchsorted(self._crossings_mm, [belt_mm - end_mm - lag_mm, belt_mm - self._view_mm + lag_mm])
        for index, cap in enumerate(advance_bodies(self._plant.caps[first:last], belt_mm), first):
            fall_progress = max(time_s - outcomes.times_s[index], 0) / FALL_DURATION_S
            if fall_progress < 1 and self._view_mm < belt_mm - cap["crossing_mm"] <= end_mm:
                offsets_mm = (1 - 0.7 * fall_progress) * compute_outlines_mm(np.array([cap]), self._plant.shapes)[
                    0, ::3
                ]
                centre_mm = belt_mm - cap["crossing_mm"] + 1j * (cap["across_mm"] - layout.offset_mm)
                outline_px = np.array([self._convert_to_px(point.real, point.imag) for point in centre_mm + offsets_mm])
                is_spilled = fall_progress and outcomes.outlet_indices[index] == SPILLED
                cv2.fillPoly(image, [outline_px], SPILLED_BGR if is_spilled else ITEM_BGR, cv2.LINE_AA)
                drawing.draw_outline(
                    image, outline_px, get_grade_colour(self._assigned_grades.get(index), self._grades)
                )
        return image

    def _draw_bin(self, image: ImageArray, along_mm: float, name: str, count: int, colour: drawing.Colour) -> None:
        x, y = self._convert_to_px(along_mm, self._width_mm / 2)
        cv2.polylines(
            image,
            [np.array([[x - 34, y + 22], [x - 30, y + 100], [x + 30, y + 100], [x + 34, y + 22]])],
            False,
            colour,
            2,
            cv2.LINE_AA,
        )
        drawing.draw_label(image, name, (x, y + 42), colour, 0.55)
        drawing.draw_text(image, str(count), (x - 6 * len(str(count)), y + 84), WHITE_BGR, 0.65)
