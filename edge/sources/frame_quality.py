"""Finds the frames of a recording that show nothing new: dark, blank, repeated and missing ones."""

from collections import deque
from statistics import median
from typing import Literal, NamedTuple

import cv2
import numpy as np

from edge.core.arrays import ImageArray

FrameState = Literal["normal", "dim", "dark", "blank", "repeated"]
IncidentKind = Literal["dark", "blank", "frozen", "missing", "untracked"]

DIM_RATIO = 0.4  # of the usual brightness
MIN_DIMMING_LEVELS = 8
MAX_DARK_LEVEL = 32  # in a dim image with no brighter pixel, nothing can be followed or detected
BRIGHTNESS_TIME_CONSTANT_FRAMES = 300
MAX_BLANK_RANGE_LEVELS = 3
MAX_REPEAT_CHANGE_LEVELS = 3  # a codec does not reproduce a repeated frame exactly
MAX_INCIDENTS = 10_000


class Incident(NamedTuple):
    kind: IncidentKind
    start_s: float
    end_s: float


class IncidentLog:
    """The periods in which items could not be counted reliably. Adjacent periods of one kind are merged."""

    def __init__(self) -> None:
        self.incidents: list[Incident] = []

    def add_incident(self, kind: IncidentKind, start_s: float, end_s: float, merge_within_s: float = 1e-6) -> None:
        last = self.incidents[-1] if self.incidents else None
        if last and last.kind == kind and start_s <= last.end_s + merge_within_s:
            self.incidents[-1] = Incident(kind, min(start_s, last.start_s), max(end_s, last.end_s))
        elif len(self.incidents) < MAX_INCIDENTS:
            self.incidents.append(Incident(kind, start_s, end_s))


class FrameClassifier:
    """Classifies the thumbnails of consecutive frames."""

    def __init__(self) -> None:
        self._reference: ImageArray | None = None  # the last frame that showed something new
        self._usual_levels: np.ndarray | None = None  # the 10th, 50th and 90th percentiles
        self.has_been_lit = False  # whether any frame has had a pixel above MAX_DARK_LEVEL
        self.is_dim = False  # whether the last frame that showed something new was dim
        self.is_first_light = False  # whether it was far brighter than all frames before it, which were black
        self.is_exact_repeat = False  # whether the last frame was repeated without sensor noise

    def classify_frame(self, thumbnail: ImageArray) -> FrameState:
        reference = self._reference
        if reference is not None and cv2.norm(thumbnail, reference, cv2.NORM_INF) <= MAX_REPEAT_CHANGE_LEVELS:
            self.is_exact_repeat = cv2.norm(thumbnail, reference, cv2.NORM_L1) < 0.1 * thumbnail.size
            return "repeated"
        samples = np.sort(thumbnail[::5, ::5, thumbnail.shape[2] // 2], axis=None)
        levels = samples[[len(samples) // 10, len(samples) // 2, 9 * len(samples) // 10]].astype(float)
        is_lit = bool(thumbnail.max() > MAX_DARK_LEVEL)
        self.has_been_lit |= is_lit
        usual_levels = levels if self._usual_levels is None else self._usual_levels
        is_dim = (levels <= DIM_RATIO * usual_levels + 1).all() and levels[1] < usual_levels[1] - MIN_DIMMING_LEVELS
        if is_dim and not is_lit:
            return "dark"
        if reference is not None and _is_blank(thumbnail, reference):
            return "blank"
        self._reference = thumbnail.copy()
        self.is_dim = bool(is_dim)
        if is_dim:
            return "dim"
        self.is_first_light = bool(usual_levels[2] < 16 and DIM_RATIO * levels[1] > usual_levels[1] + 2)
        weight = 1 if self.is_first_light else 1 / BRIGHTNESS_TIME_CONSTANT_FRAMES
        self._usual_levels = usual_levels + weight * (levels - usual_levels)
        return "normal"


class FrameCounter:
    """Converts the times of consecutive frames to frame intervals."""

    def __init__(self) -> None:
        self._last_time_s: float | None = None
        self._intervals_s: deque[float] = deque(maxlen=15)

    @property
    def interval_s(self) -> float:
        """The usual time between frames, or 0 before the second frame."""
        return median(self._intervals_s) if self._intervals_s else 0.0

    def count_intervals(self, time_s: float) -> int:
        """Return the number of frame intervals since the last call, which is 1 unless frames are missing."""
        last_time_s, self._last_time_s = self._last_time_s, time_s
        if last_time_s is None:
            return 1
        usual_s = self.interval_s
        self._intervals_s.append(time_s - last_time_s)
        return max(round((time_s - last_time_s) / usual_s - 0.2), 1) if usual_s else 1


def _is_blank(thumbnail: ImageArray, reference: ImageArray) -> bool:
    """Return whether `thumbnail` has one colour, and is not the plain belt of `reference` with its items gone."""
    colour = thumbnail[0, 0].astype(np.int16)
    if any(np.abs(sample - colour).max() > MAX_BLANK_RANGE_LEVELS for sample in (thumbnail[::7, ::7], thumbnail)):
        return False
    belt_colour = np.median(reference, axis=(0, 1))
    is_belt = np.abs(reference - belt_colour).max(axis=2) <= MAX_BLANK_RANGE_LEVELS
    if np.abs(belt_colour - colour).max() <= MAX_BLANK_RANGE_LEVELS:
        return bool(is_belt.mean() < 0.5)
    gain = (colour.sum() + 1) / (belt_colour.sum() + 1)
    is_flicker = DIM_RATIO < gain < 1 / DIM_RATIO and np.abs(gain * belt_colour - colour).max() < MIN_DIMMING_LEVELS
    height, width = is_belt.shape
    return not (is_flicker and is_belt[height // 4 : -height // 4, width // 4 : -width // 4].mean() > 0.98)
