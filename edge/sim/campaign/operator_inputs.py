"""The campaign's operator, and the input pins with their contact bounce and noise."""

from math import inf

from edge.config.schema import Machine, MovingMachine
from edge.control.encoder import STANDSTILL_TIMEOUT_S
from edge.control.interlock import Interlock
from edge.control.state import MachineState
from edge.hardware.pins import Edge
from edge.sim.campaign.plan import FaultPlan
from edge.sim.pins import InputProvider
from edge.sim.plant import Plant
from edge.sim.troubles import TimeIntervals, is_in_intervals

PRESS_DURATION_S = 0.1
POLL_INTERVAL_S = 0.05
BOUNCE_DURATION_S = 0.008  # after each change, a contact toggles every BOUNCE_INTERVAL_S for this long
BOUNCE_INTERVAL_S = 0.0013
SPIKE_DURATION_S = 0.004
SPIKE_PERIOD_S = 0.037
DITHER_HZ = 20


class SimulatedOperator:
    """Presses start whenever the line has been halted for `operator_delay_s`, and provides every input's level."""

    def __init__(self, config: Machine, plan: FaultPlan, plant: InputProvider) -> None:
        self._safety = config.safety
        self._plan = plan
        self._plant = plant
        dithers = plan.select_faults("encoder_dither")
        encoder = isinstance(config, MovingMachine) and config.belt.encoder
        self._dithering_pin = encoder.pin if encoder and dithers else None
        self._dither_edge_count = 0
        self._last_dither_s = -inf
        self._estop_intervals_s = [fault[:2] for fault in plan.select_faults("estop")]
        self._stop_intervals_s = [fault[:2] for fault in plan.select_faults("stop")]
        self._stop_intervals_s += [(fault.start_s, fault.start_s + PRESS_DURATION_S) for fault in dithers]
        self._halted_since_s = inf
        self.interlock: Interlock | None = None  # the source of the state that the operator sees
        self.start_press_intervals_s: list[tuple[float, float]] = []

    def step(self, now_s: float) -> float:
        if self.interlock and not self._safety.stop_pin and is_in_intervals(self._stop_intervals_s, now_s):
            self.interlock.submit_request("stop", "panel")
        is_halted = self.interlock and self.interlock.state in (MachineState.STOPPED, MachineState.FAULT)
        self._halted_since_s = min(self._halted_since_s, now_s) if is_halted else inf
        is_dithering = self._plan.find_active_fault(now_s, "encoder_dither")
        if now_s - self._halted_since_s >= self._plan.operator_delay_s and not is_dithering:
            self.start_press_intervals_s.append((now_s, now_s + PRESS_DURATION_S))
            self._halted_since_s = now_s + PRESS_DURATION_S
        return now_s + POLL_INTERVAL_S

    def is_high(self, header_pin: int, now_s: float) -> bool:
        if header_pin == self._safety.estop_pin:
            return _is_pressed(self._estop_intervals_s, now_s)
        if header_pin == self._safety.stop_pin:
            return _is_pressed(self._stop_intervals_s, now_s)
        if header_pin == self._safety.start_pin:
            is_spike = now_s % SPIKE_PERIOD_S < SPIKE_DURATION_S and self._plan.find_active_fault(now_s, "start_noise")
            return not (is_spike or _is_pressed(self.start_press_intervals_s[-1:], now_s))
        return self._plant.is_high(header_pin, now_s)

    def get_edges(self, header_pin: int, read_count: int, now_s: float) -> list[Edge]:
        if header_pin != self._dithering_pin:
            return self._plant.get_edges(header_pin, read_count, now_s)
        assert isinstance(self._plant, Plant)
        belt = self._plant.belt
        true_edges = self._plant.get_edges(header_pin, read_count - self._dither_edge_count, now_s)
        edges = [edge._replace(number=edge.number + self._dither_edge_count) for edge in true_edges]
        is_due = self._plan.find_active_fault(now_s, "encoder_dither") and now_s - self._last_dither_s >= 1 / DITHER_HZ
        # With an external drive, dither that directly follows braking is indistinguishable from braking.
        at_rest_s = now_s if self._plant.config.belt.stepper else now_s - 2 * STANDSTILL_TIMEOUT_S
        if is_due and not (edges or belt.get_motion_state(at_rest_s)[1] or belt.get_motion_state(now_s)[1]):
            self._dither_edge_count += 2
            self._last_dither_s = now_s
            return [Edge(number, now_s, number % 2 == 1) for number in (read_count + 1, read_count + 2)]
        return edges


def _is_pressed(intervals_s: TimeIntervals, now_s: float) -> bool:
    for start_s, end_s in intervals_s:
        is_bouncing = 0 <= now_s - start_s < BOUNCE_DURATION_S or 0 <= now_s - end_s < BOUNCE_DURATION_S
        if (now_s / BOUNCE_INTERVAL_S % 2 < 1) if is_bouncing else start_s <= now_s < end_s:
            return True
    return False
