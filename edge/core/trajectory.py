"""An item's motion relative to the odometer, from which its arrival at a gate is predicted."""

from dataclasses import dataclass
from math import hypot
from typing import NamedTuple

MIN_SPEED_RATIO = 0.2  # an item that is slower than this, relative to the belt, is stuck and is not expected anywhere


class Arrival(NamedTuple):
    """When and where an item's centre reaches a gate. The uncertainties are about two standard deviations."""

    belt_mm: float  # the odometer reading
    across_mm: float
    along_uncertainty_mm: float  # of the item's position when the odometer reads `belt_mm`
    across_uncertainty_mm: float


@dataclass(frozen=True, slots=True)
class Trajectory:
    """A straight path from the item's last observation. The defaults describe an item that is fixed to the belt."""

    belt_mm: float  # the odometer reading at which the item was at (`along_mm`, `across_mm`)
    along_mm: float  # from the camera's axis
    across_mm: float
    position_uncertainty_mm: float = 0.0
    # The item's travel along and across the belt per millimetre of odometer travel, and the uncertainty of each.
    speed_ratio: float = 1.0
    drift_ratio: float = 0.0
    speed_uncertainty: float = 0.0
    drift_uncertainty: float = 0.0
    is_lost: bool = False  # it disappeared inside the ROI

    def predict_arrival(self, distance_mm: float) -> Arrival | None:
        """Predict the arrival at `distance_mm` downstream of the camera's axis. None if the item is lost or stuck."""
        if self.is_lost or self.speed_ratio < MIN_SPEED_RATIO:
            return None
        travel_mm = (distance_mm - self.along_mm) / self.speed_ratio
        return Arrival(
            self.belt_mm + travel_mm,
            self.across_mm + self.drift_ratio * travel_mm,
            hypot(self.position_uncertainty_mm, self.speed_uncertainty * travel_mm),
            hypot(self.position_uncertainty_mm, self.drift_uncertainty * travel_mm),
        )
