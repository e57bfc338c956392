"""A virtual camera with manual scene changes, for calibration: showing a printed target, or placing an item."""

from dataclasses import replace

import numpy as np

from edge.core.arrays import ImageArray
from edge.core.buffers import BufferPool
from edge.sim.plant import Plant
from edge.sim.printed_target import PrintedTarget
from edge.sim.virtual import VirtualCamera, VirtualClock
from edge.sim.webcam import wrap_yuyv_frame


class AttendedCamera(VirtualCamera):
    """A camera over a belt that starts empty."""

    def __init__(self, plant: Plant, clock: VirtualClock) -> None:
        super().__init__(plant, clock)
        self._spare_caps = plant.caps
        self._still_count = 0
        self.clear_scene()

    def clear_scene(self) -> None:
        self._plant.caps = self._plant.bodies = self._spare_caps[:0]
        self._renderer.printed_target = None
        self._renderer.refresh_body_index()

    def hold_target(self, target: PrintedTarget) -> None:
        self.clear_scene()
        self._renderer.printed_target = target

    def place_target_on_belt(self, target: PrintedTarget) -> None:
        self.hold_target(replace(target, placed_at_mm=self._get_belt_position_mm()))

    def place_item(self, along_mm: float, across_mm: float) -> None:
        """Place the plant's next item on an otherwise empty belt."""
        self.clear_scene()
        self._spare_caps = np.roll(self._spare_caps, -1)
        cap = self._spare_caps[:1].copy()
        cap["crossing_mm"], cap["across_mm"] = self._get_belt_position_mm() - along_mm, across_mm
        self._plant.caps = self._plant.bodies = cap
        self._renderer.refresh_body_index()

    def capture_gray_image(self) -> ImageArray:
        """Return a grayscale image, as an external capture program would."""
        self._still_count += 1
        yuyv = self._renderer.render_yuyv(self._still_count, self._clock())
        return wrap_yuyv_frame(yuyv, 0, 0, BufferPool()).get_luma()

    def _get_belt_position_mm(self) -> float:
        return self._plant.belt.get_motion_state(self._clock())[0]
