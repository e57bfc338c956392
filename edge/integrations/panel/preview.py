"""The source of the panel's annotated frames."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.core.arrays import FloatArray
from edge.core.frame import Frame
from edge.shelf.monitor import ShelfMonitor
from edge.shelf.snapshot import CapSnapshot, ShelfSnapshot


@dataclass(frozen=True)
class Annotation:
    """An item to outline."""

    centre_px: tuple[float, float]
    shape_px: FloatArray
    grade: str | None
    diameter_mm: float | None
    value: float | None  # of the feature that the recipe grades on
    cap_number: int | None = None
    pick_number: int | None = None  # the cap's number, if it is on the pick list
    is_box: bool = False  # drawn as a box, because no outline was fitted
    travel_mm: float = 0  # displacement in the belt plane since it was measured


@dataclass(frozen=True)
class Preview:
    number: int
    frame: Frame  # owns its pixels
    annotations: Sequence[Annotation]


class PreviewSource(ABC):
    @abstractmethod
    def get_preview(self) -> Preview | None:
        """Return the newest preview. A call also signals that there is a viewer."""

    def record_cost(self, cpu_time_s: float) -> None:
        """Account for the time spent on a preview, for rate limiting."""
        return

    def close(self) -> None:
        return


class ShelfPreviewSource(PreviewSource):
    def __init__(self, monitor: ShelfMonitor) -> None:
        self._monitor = monitor
        self._snapshot = ShelfSnapshot()
        self._preview: Preview | None = None

    def get_preview(self) -> Preview | None:
        snapshot = self._monitor.snapshot
        if snapshot.image is not None and (
            snapshot.image is not self._snapshot.image or snapshot.caps is not self._snapshot.caps
        ):
            number = self._preview.number + 1 if self._preview else 1
            self._preview = Preview(
                number, Frame.from_image(snapshot.image), [_annotate_cap(cap) for cap in snapshot.caps]
            )
            self._snapshot = snapshot
        return self._preview


def _annotate_cap(cap: CapSnapshot) -> Annotation:
    pick_number = cap.number if cap.ready else None
    return Annotation(
        cap.centre_px, np.array(cap.shape_px), cap.grade, cap.diameter_mm, cap.diameter_mm, cap.number, pick_number
    )
