"""Grades the items of a live stream as its frames arrive."""

from collections.abc import Callable, Iterator
from itertools import chain

from edge.config.schema import Config
from edge.core.detections import Detector
from edge.core.item import Item
from edge.measurement.camera_model import TravelDirection
from edge.pipeline.live import follow_net_direction
from edge.pipeline.video_inspector import CountedItem, VideoInspector
from edge.pipeline.video_warnings import list_warnings
from edge.sources.stream import StreamReader

MAX_DIRECTION_WARNINGS = 8


class StreamGrader:
    """Grades one stream. The constructor connects, and waits for the first frame, which gives the image size."""

    def __init__(
        self, reader: StreamReader, config: Config, detector: Detector, travel: TravelDirection | None = None
    ) -> None:
        self._reader = reader
        self._frames = reader.read_frames()
        self._first_frame = frame = next(self._frames)
        self.inspector = VideoInspector(config, detector, (frame.width_px, frame.height_px), travel)
        self._is_travel_fixed = travel is not None
        self._direction_warnings: list[str] = []
        self._item_count = 0

    def stream_items(self, on_frame: Callable[[], object]) -> Iterator[Item]:
        """Yield each item that crosses the middle of the frame, once it has left the ROI or the stream has ended."""
        inspector = self.inspector
        for frame in chain([self._first_frame], self._frames):
            yield from self._count_items(inspector.process_frame(frame))
            warning = None if self._is_travel_fixed else follow_net_direction(inspector, frame.exposed_at_s)
            if warning and len(self._direction_warnings) < MAX_DIRECTION_WARNINGS:
                self._direction_warnings.append(warning)
            on_frame()
        yield from self._count_items(inspector.flush())

    def list_warnings(self) -> list[str]:
        """Return the reasons why the count may be wrong. Call it after the last item."""
        reader = self._reader
        warnings = self._direction_warnings + list_warnings(self.inspector, reader.name, self._item_count)
        if reader.corrupt_count:
            warnings.append(f"{reader.corrupt_count} frames from {reader.name} were corrupt. Check the connection.")
        if reader.has_overflowed:
            warnings.append(
                f"Grading fell behind {reader.name}, which may have dropped frames. Lower its resolution or frame rate."
            )
        if reader.discarded_count:
            warnings.append(f"The last {reader.discarded_count} frames that had arrived were not graded.")
        return warnings

    def _count_items(self, counted_items: list[CountedItem]) -> list[Item]:
        self._item_count += len(counted_items)
        return [counted.item for counted in counted_items]
