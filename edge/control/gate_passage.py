"""Where and when an item passes a gate, as a target for one valve and an obstacle for any whose jet could touch it.

Positions are odometer readings at the gate less the gate's distance, so for an item that is fixed to the belt they are
the same at every gate.
"""

from dataclasses import dataclass
from math import floor

from edge.config.conveyor import BeltConfig
from edge.config.outlets import EjectorConfig
from edge.core.item import Item
from edge.core.trajectory import Arrival

MAX_LANE_OVERLAP_MM = 0.3  # the measurement error of an item that only touches the edge of its lane


@dataclass(frozen=True, slots=True)
class GatePassage:
    crossing_mm: float  # of the item's centre
    leading_edge_mm: float  # less than `trailing_edge_mm`; both include the uncertainty
    trailing_edge_mm: float
    aim_tolerance_mm: float  # the maximum offset between the jet's centre and `crossing_mm`
    lane_index: int | None  # of its centre; None outside the lanes
    covered_lanes: range  # the indices of the lanes whose jets could touch it
    is_predictable: bool  # False if it is lost or stuck
    is_certain: bool  # whether the jet of `lane_index` can be relied on to hit its centre

    def overlaps_interval(self, first_mm: float, last_mm: float) -> bool:
        return self.leading_edge_mm < last_mm and self.trailing_edge_mm > first_mm


def predict_gate_passage(item: Item, distance_mm: float, belt: BeltConfig, ejector: EjectorConfig) -> GatePassage:
    """Predict `item`'s passage of the gate at `distance_mm`. An item without an arrival is an obstacle where it was."""
    on_belt = Arrival(item.crossing_mm + distance_mm, item.across_mm, 0, 0)
    arrival = item.trajectory.predict_arrival(distance_mm) if item.trajectory else on_belt
    speed_ratio = item.trajectory.speed_ratio if item.trajectory and arrival else 1
    belt_mm, across_mm, along_uncertainty_mm, across_uncertainty_mm = arrival or on_belt
    length_mm, width_mm = item.footprint
    # `clearance_mm` allows for one standard deviation. The cap keeps an erratic item from blocking a whole lane.
    along_excess_mm = min(max(along_uncertainty_mm - 2 * ejector.clearance_mm, 0), length_mm)
    across_excess_mm = min(max(across_uncertainty_mm - 2 * ejector.clearance_mm, 0), width_mm)
    # A slower item is under the jet for more odometer travel.
    half_jet_mm = ejector.footprint_mm / 2
    half_length_mm = (length_mm / 2 + along_excess_mm + half_jet_mm) / speed_ratio - half_jet_mm
    half_width_mm = max(width_mm / 2 + across_excess_mm - MAX_LANE_OVERLAP_MM, 0)
    aim_tolerance_mm = min(ejector.aim_tolerance_mm, half_jet_mm - along_uncertainty_mm) / speed_ratio
    first_index, last_index = (floor(belt.convert_to_lanes(across_mm + sign * half_width_mm)) for sign in (-1, 1))
    possible_lanes = {belt.get_lane_index(across_mm + sign * across_uncertainty_mm) for sign in (-1, 1)}
    crossing_mm = belt_mm - distance_mm
    return GatePassage(
        crossing_mm=crossing_mm,
        leading_edge_mm=crossing_mm - half_length_mm,
        trailing_edge_mm=crossing_mm + half_length_mm,
        aim_tolerance_mm=aim_tolerance_mm,
        lane_index=belt.get_lane_index(across_mm),
        covered_lanes=range(max(first_index, 0), min(last_index + 1, belt.lanes)),
        is_predictable=arrival is not None,
        is_certain=arrival is not None and aim_tolerance_mm > 0 and len(possible_lanes) == 1,
    )
