"""The `blobs` detector."""

from math import ceil, hypot, inf
from statistics import median

import numpy as np

from edge.config.blobs import BlobsConfig
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.core.timing import StageTimers
from edge.inference.blobs.belt_history import BeltHistory
from edge.inference.blobs.scene import find_blobs
from edge.inference.blobs.search import ImagePyramid
from edge.inference.blobs.selection import Blob, remove_debris, remove_nested, remove_stains, remove_undersize

MAX_COARSE_SIDE = 400  # cells
MAX_CELL_PX = 4  # an item of 15 px still covers several cells


class BlobDetector:
    """Finds whatever differs from the background. Every detection has a contour, one class and a score of 1.

    A frame with a timestamp belongs to a stream. If `learns_belt` is set, its background also depends on the earlier
    frames of that stream. A photo is always analysed on its own.
    """

    min_score = None

    def __init__(
        self,
        limits: BlobsConfig,
        class_name: str,
        *,
        px_per_mm: float | None = None,
        min_item_px: float | None = None,
        learns_belt: bool = True,
        stages: StageTimers | None = None,
    ) -> None:
        self.class_names = (class_name,)
        self._limits = limits
        self._min_area_px, self._max_area_px = limits.compute_area_range_px(px_per_mm)
        self._min_item_px = min_item_px
        self._learns_belt = learns_belt
        self._stages = stages or StageTimers()
        self._history: BeltHistory | None = None
        self._history_key: tuple[Roi, int] | None = None
        self._last_exposure_s = inf

    def detect_objects(self, frame: Frame, roi: Roi) -> Detections:
        is_stream = self._learns_belt and bool(frame.exposed_at_s or frame.sequence)
        with self._stages.reconstruction:
            image = roi.crop_image(frame.get_luma() if frame.pixel_format == "GREY" else frame.get_bgr())
            cell_px = min(ceil(max(image.shape[:2]) / MAX_COARSE_SIDE), MAX_CELL_PX)
            pyramid = ImagePyramid.from_image(image, cell_px + (cell_px == 3))  # 4 is faster than 3
        with self._stages.inference:
            history = self._get_history(frame, roi, pyramid) if is_stream else None
            blobs = find_blobs(pyramid, history)
        with self._stages.decoding:
            contours_px = tuple(blob.contour_px + roi[:2] for blob in self._select_items(blobs, pyramid, history))
            boxes_px = np.array([(*points.min(axis=0), *points.max(axis=0)) for points in contours_px]).reshape(-1, 4)
            count = len(contours_px)
            return Detections(
                np.clip(boxes_px, roi[:2] * 2, roi[2:] * 2), np.ones(count), np.zeros(count, int), contours_px
            )

    def _get_history(self, frame: Frame, roi: Roi, pyramid: ImagePyramid) -> BeltHistory:
        """Return the history of the frame's stream. An earlier timestamp or another ROI starts a new stream."""
        key = (roi, pyramid.cell_px)
        if self._history is None or key != self._history_key or frame.exposed_at_s < self._last_exposure_s:
            self._history, self._history_key = BeltHistory(pyramid.coarse_bgr), key
        self._last_exposure_s = frame.exposed_at_s
        return self._history

    def _select_items(self, blobs: list[Blob], pyramid: ImagePyramid, history: BeltHistory | None) -> list[Blob]:
        blobs = remove_nested(blobs)
        blobs = [blob for blob in blobs if self._min_area_px <= blob.area_px <= self._max_area_px]
        if self._limits.has_colour_limits:
            blobs = [
                blob
                for blob in blobs
                if self._limits.accepts_colour(blob.compute_mean_lab(pyramid.coarse_bgr, pyramid.cell_px).tolist())
            ]
        if not self._min_area_px:
            blobs = remove_undersize(blobs, self._min_item_px) if self._min_item_px else remove_debris(blobs)
        if not blobs:
            return []
        contrasts = [hypot(*blob.contrast) for blob in blobs]
        return remove_stains(blobs, history.pool_contrasts(contrasts) if history else median(contrasts))
