"""Grades the items of a video file while it is decoded."""

import logging
from collections.abc import Callable, Iterator

from edge.config.schema import Config
from edge.core.detections import Detector
from edge.core.errors import InputError
from edge.core.item import Item
from edge.measurement.camera_model import TravelDirection
from edge.pipeline.video_inspector import CountedItem, VideoInspector
from edge.pipeline.video_warnings import list_warnings
from edge.sources.video import VideoReader

ProgressCallback = Callable[[float], None]
logger = logging.getLogger(__name__)


class TravelReversedError(InputError):
    """The net direction over the whole video is not the one for which items have been yielded."""


class RecordingGrader:
    """Grades one video. By default the direction of `travel` is the items' net direction, detected from the video."""

    def __init__(
        self, video: VideoReader, config: Config, detector: Detector, travel: TravelDirection | None = None
    ) -> None:
        self._video = video
        self._config = config
        self._detector = detector
        self._fixed_travel = travel
        self._item_count = 0
        self.inspector = self._create_inspector()

    def stream_items(self) -> Iterator[Item]:
        """Yield each item that crosses the middle of the frame, and then log the warnings."""
        for counted in self.stream_counted_items():
            yield counted.item
        for warning in self.list_warnings():
            logger.warning("%s", warning)

    def stream_counted_items(self, on_progress: ProgressCallback | None = None) -> Iterator[CountedItem]:
        """Yield each item that crosses the middle of the frame, once it has left the ROI.

        If the net direction turns out to be another, raise TravelReversedError; a second call then uses that
        direction. `on_progress` receives the fraction of the frames that have been read.
        """
        self._item_count = 0
        for counted in self._inspect_frames(on_progress):
            self._item_count += 1
            yield counted
        travel = self.inspector.travel
        net_travel = self.inspector.get_net_direction() or travel
        if net_travel == travel:
            return
        if self._fixed_travel is None:
            self._fixed_travel = net_travel
            self.inspector = self._create_inspector()
            if self._item_count:
                raise TravelReversedError(
                    f"The belt in {self._video.path} first moves {travel}, but overall it moves {net_travel}, so the "
                    f"items so far are for the wrong direction. Discard them, and pass travel={net_travel!r}."
                )
            yield from self.stream_counted_items(on_progress)
        elif not self._item_count:
            raise InputError(self._describe_wrong_travel(net_travel))

    def list_warnings(self) -> list[str]:
        """Return the reasons why the count may be wrong. Call it after the last item."""
        video = self._video
        inspector = self.inspector
        warnings = []
        declared_s = video.declared_frame_count / video.fps
        decoded_s = inspector.follower.last_time_s + 1 / video.fps
        is_short = inspector.frame_count < video.declared_frame_count
        if is_short and declared_s - decoded_s > min(1, 0.05 * declared_s) and not video.corruption_message:
            warnings.append(
                f"{video.path} has {decoded_s:.1f} s of frames, but its header says {declared_s:.1f} s. "
                "Unless it was trimmed or its audio track is longer, it is damaged."
            )
        net_travel = inspector.get_net_direction()
        if net_travel and net_travel != inspector.travel:
            warnings.append(self._describe_wrong_travel(net_travel))
        return warnings + list_warnings(inspector, str(video.path), self._item_count)

    def _inspect_frames(self, on_progress: ProgressCallback | None) -> Iterator[CountedItem]:
        for frame in self._video.read_frames():
            yield from self.inspector.process_frame(frame)
            if on_progress:
                on_progress(frame.sequence / max(self._video.declared_frame_count, 1))
        yield from self.inspector.flush()

    def _describe_wrong_travel(self, net_travel: TravelDirection) -> str:
        return (
            f"travel is {self.inspector.travel!r}, but overall the belt in {self._video.path} moves {net_travel}. "
            f"Omit travel, or pass travel={net_travel!r}."
        )

    def _create_inspector(self) -> VideoInspector:
        size_px = (self._video.width_px, self._video.height_px)
        return VideoInspector(self._config, self._detector, size_px, self._fixed_travel)
