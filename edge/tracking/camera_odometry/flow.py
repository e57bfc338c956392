"""Displacements in the belt plane between two frames, in the coordinates of the calibrated camera."""

from typing import Literal, NamedTuple

import numpy as np

from edge.core.arrays import FloatArray

FlowSource = Literal["texture", "items"]


class Exposure(NamedTuple):
    time_s: float
    drive_mm: float  # the uncorrected odometer's reading
    speed_mm_s: float


class Flow(NamedTuple):
    """One row per tile of belt texture, or per item."""

    source: FlowSource
    positions_mm: FloatArray  # (n, 2): along and across, midway between the frames
    shifts_mm: FloatArray  # (n, 2)
    height_fractions: FloatArray  # the assumed height above the belt, as a fraction of the camera's
    noise_px: float = 0.0  # the standard deviation of a shift, apart from the error in height

    @property
    def median_shift_mm(self) -> FloatArray:
        return np.asarray(np.median(self.shifts_mm, axis=0))


def estimate_sigma(deviations: FloatArray) -> float:
    """Return the standard deviation that the median of the absolute `deviations` implies for a normal distribution."""
    return 1.4826 * float(np.median(np.abs(deviations)))
