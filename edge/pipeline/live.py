"""Grades frames that a caller supplies one at a time, in bounded memory."""

import logging
from math import inf, isfinite
from numbers import Real

import numpy as np

from edge.config.camera import LineCameraConfig
from edge.config.schema import Config
from edge.core.arrays import ImageArray
from edge.core.buffers import BufferPool
from edge.core.detections import Detector
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.item import Item
from edge.pipeline.video_inspector import VideoInspector
from edge.pipeline.video_warnings import describe_incidents

logger = logging.getLogger(__name__)

INCIDENT_DELAY_S = 1.0  # an incident is logged once it has been over for this long


def follow_net_direction(inspector: VideoInspector, time_s: float) -> str | None:
    """If the belt's net direction has changed, count in that direction from now on, and return a warning."""
    previous = inspector.travel if inspector.has_direction and inspector.opposite_count else None
    travel = previous and inspector.get_net_direction()
    if not travel or travel == previous:
        return None
    inspector.set_travel(travel)
    return (
        f"The belt's net direction changed from {previous} to {travel} at time_s={time_s:.3f}. "
        f"Items are now counted moving {travel}."
    )


class LiveGrader:
    """Grades one stream of frames of `shape`. The direction of travel is a line config's, or else is detected."""

    def __init__(self, config: Config, detector: Detector, shape: tuple[int, ...]) -> None:
        self._image: ImageArray = np.empty(shape, np.uint8)  # a copy, because the caller may reuse its array
        self._buffer_pool = BufferPool()
        self._is_travel_fixed = isinstance(config.camera, LineCameraConfig)
        travel = config.camera.travel if self._is_travel_fixed else None
        self._inspector = VideoInspector(config, detector, (shape[1], shape[0]), travel)
        self._frame_count = 0
        self._last_time_s = -inf

    def process_frame(self, image: ImageArray, time_s: float) -> list[Item]:
        """Return the items that have crossed the middle and left the ROI. A rejected frame changes no state."""
        inspector = self._inspector
        items = [counted.item for counted in inspector.process_frame(self._create_frame(image, time_s))]
        self._log_incidents(time_s - INCIDENT_DELAY_S)
        if not self._is_travel_fixed and (warning := follow_net_direction(inspector, time_s)):
            logger.warning("%s", warning)
        return items

    def flush(self) -> list[Item]:
        """End the stream, and return the remaining items that have crossed the middle."""
        items = [counted.item for counted in self._inspector.flush()]
        self._log_incidents(inf)
        return items

    def _log_incidents(self, before_s: float) -> None:
        incidents = self._inspector.follower.incident_log.incidents
        if incidents and incidents[-1].end_s < before_s:
            for warning in describe_incidents(incidents):
                logger.warning("%s", warning)
            incidents.clear()

    def _create_frame(self, image: ImageArray, time_s: float) -> Frame:
        if image.shape != self._image.shape:
            raise InputError(
                f"The frame has shape {image.shape}, but the stream's first frame had {self._image.shape}. "
                "Call flush() before changing the resolution."
            )
        if not isinstance(time_s, Real) or not isfinite(time_s):
            raise InputError(f"time_s is {time_s!r}. Pass the frame's exposure time as a finite number of seconds.")
        if time_s <= self._last_time_s:
            raise InputError(
                f"time_s is {time_s}, but the previous frame's was {self._last_time_s}. Pass strictly increasing "
                "times, such as time.monotonic(), or call flush() to start a new stream."
            )
        np.copyto(self._image, image)
        frame = Frame.from_image(self._image, float(time_s), self._frame_count)
        frame.buffer_pool = self._buffer_pool
        self._frame_count += 1
        self._last_time_s = frame.exposed_at_s
        return frame
