"""The faults of one trial and their timing, generated from the seed and the machine type alone."""

from dataclasses import dataclass
from math import exp, inf, log
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from edge.config import timing_budget
from edge.config.load import changed
from edge.config.schema import BeltMachine, Machine, MovingMachine
from edge.config.wiring import list_wires
from edge.core.errors import InputError
from edge.hardware.boards import HEADER_PINS

MAX_FAULT_COUNT = 5
NO_RESET_PROBABILITY = 0.15
CONDITION_PROBABILITY = 0.2  # that a belt's trial has one of CONDITION_TYPES instead of other faults
ENCODER_COUNTS_PER_MM = 2
MOVING_MACHINES = ("belt", "hanger")
ALL_MACHINES = ("belt", "hanger", "shelf")
INSTANT = (0.01, 0.01)  # the duration range of a fault that is a single event
PERMANENT = (inf, inf)
FRAME_GAP_KINDS = (  # while one is active, the line may see no new frame
    "dropped_frames",
    "frozen_camera",
    "corrupt_frames",
    "silent_camera",
    "lost_camera",
    "dark",
    "inference_stall",
    "pause",
)
FATAL_KINDS = ("inference_hang", "inference_bug")  # they end the run, so they are sampled less often


class FaultType(NamedTuple):
    description: str  # a format string that takes the magnitude
    duration_range_s: tuple[float, float]  # sampled log-uniformly
    magnitude_range: tuple[float, float] = (0, 0)
    machines: tuple[str, ...] = ALL_MACHINES
    needs_encoder: bool = False  # no other sensor can detect it, except the camera over a belt
    min_start_s: float = 0

    @property
    def has_fractional_magnitude(self) -> bool:
        return "%" in self.description


# Ways in which a belt machine differs from its config. Each is the only fault of a longer trial, with no encoder added.
CONDITION_TYPES = {
    "steady_slip": FaultType("the belt slips, and makes {:.1%} of its travel", PERMANENT, (0.9, 0.98), ("belt",)),
    "step_error": FaultType("each step is {:.3f} times its configured length", PERMANENT, (0.94, 1.06), ("belt",)),
    "long_jam": FaultType("the belt is jammed", (0.5, 3), machines=("belt",)),
    "camera_tilt": FaultType("the camera tilts {:+.2f} degrees along the belt", PERMANENT, (-3, 3), ("belt",)),
    "camera_side_tilt": FaultType("the camera tilts {:+.2f} degrees across the belt", PERMANENT, (-3, 3), ("belt",)),
    "camera_turn": FaultType("the camera turns {:+.2f} degrees", PERMANENT, (-4, 4), ("belt",)),
    "camera_lowered": FaultType("the camera is {:+.1f} mm lower", PERMANENT, (-30, 30), ("belt",)),
    "reversed_travel": FaultType("the belt travels opposite to camera.travel", PERMANENT, machines=("belt",)),
}
CONFIG_MISTAKE_KINDS = ("step_error", "reversed_travel")  # they are there from the start

# A detector fault affects the first inference after its start, and every other one until its end.
FAULT_TYPES = {
    "dropped_frames": FaultType("the camera drops {:.0%} of its frames", (0.1, 2), (0.3, 1)),
    "repeated_frames": FaultType("{:.0%} of frames repeat the previous one", (0.1, 2), (0.2, 0.9)),
    "frozen_camera": FaultType("the camera cycles through its last {:.0f} frames", (0.1, 3.5), (1, 4)),
    "late_frames": FaultType("frames arrive {:.2f} s late", (0.2, 2.5), (0.03, 0.6)),
    "corrupt_frames": FaultType("{:.0%} of frames are truncated, undecodable or blank", (0.1, 3.5), (0.3, 1.3)),
    "silent_camera": FaultType("the camera sends nothing", (1, 3.5)),
    "lost_camera": FaultType("the camera is unplugged", (0.05, 2)),
    "dark": FaultType("the lamp is out", (0.05, 3.5), machines=MOVING_MACHINES, min_start_s=0.3),
    "inference_stall": FaultType("an inference takes {:.2f} s", (0.01, 2), (0.1, 2.5)),
    "inference_hang": FaultType("an inference never returns", INSTANT, machines=MOVING_MACHINES),
    "inference_fault": FaultType("the engine fails", (0.01, 1)),
    "inference_bug": FaultType("the detector raises an exception", INSTANT),
    "pause": FaultType("the whole process is paused", (0.02, 1.5)),
    "slip": FaultType(
        "the belt makes {:.0%} of its travel", (0.1, 3), (0.5, 0.99), MOVING_MACHINES, needs_encoder=True
    ),
    "jam": FaultType("the belt is jammed", (0.01, 1.5), machines=MOVING_MACHINES, needs_encoder=True),
    "estop": FaultType("the emergency stop is pressed", (0.02, 1.5)),
    "stop": FaultType("the stop button is pressed", (0.05, 1.5)),
    "start_noise": FaultType("the start button's wire picks up spikes", (0.1, 3)),
    "encoder_dither": FaultType(
        "the belt is stopped, and its encoder dithers", (0.9, 1.6), machines=MOVING_MACHINES, needs_encoder=True
    ),
    "missed_pulse": FaultType("the sensor misses {:.0f} of the next loaded hangers", INSTANT, (1, 3), ("hanger",)),
    "extra_pulse": FaultType("the beam is blocked {:.2f} pitches behind a hanger", INSTANT, (0, 1), ("hanger",)),
    "clock_jump": FaultType("the wall clock jumps by {:+,.0f} s", INSTANT, (-2e5, 2e5)),
    "full_disk": FaultType("the disk has no free space", (0.4, 2)),
    "failing_disk": FaultType("writes that extend the journal fail", (0.4, 2)),
    "slow_disk": FaultType("each write takes {:.1f} s", (0.4, 4), (0.5, 8)),
    **CONDITION_TYPES,
}


class InjectedFault(NamedTuple):
    """A fault that is active from `start_s` until `end_s`. `kind` is a key of FAULT_TYPES."""

    start_s: float
    end_s: float
    kind: str
    magnitude: float = 0

    def __str__(self) -> str:
        fault_type = FAULT_TYPES[self.kind]
        duration = (
            "" if fault_type.duration_range_s in (INSTANT, PERMANENT) else f", for {self.end_s - self.start_s:.2f} s"
        )
        return fault_type.description.format(self.magnitude) + duration


@dataclass(frozen=True)
class FaultPlan:
    seed: int
    faults: tuple[InjectedFault, ...]  # sorted by start time
    allow_fault_reset: bool = True  # if False, the first machine fault ends the run
    operator_delay_s: float = 0.5  # before each press of the start button
    coasting_ramp_ratio: float = inf  # deceleration with the steps cut, as a multiple of `belt.ramp_mm_s2`

    @property
    def condition(self) -> InjectedFault | None:
        return next((fault for fault in self.faults if fault.kind in CONDITION_TYPES), None)

    def select_faults(self, *kinds: str) -> list[InjectedFault]:
        return [fault for fault in self.faults if fault.kind in kinds]

    def find_active_fault(self, time_s: float, *kinds: str) -> InjectedFault | None:
        for fault in self.faults:
            if fault.start_s <= time_s < fault.end_s and fault.kind in kinds:
                return fault
        return None


def generate_fault_plan(machine: str, seed: int, busy_intervals_s: list[tuple[float, float]]) -> FaultPlan:
    """Sample faults that start in `busy_intervals_s`, or during or just after the previous fault."""
    rng = np.random.default_rng([seed, 10])
    kinds = [
        kind
        for kind, fault_type in FAULT_TYPES.items()
        if machine in fault_type.machines and kind not in CONDITION_TYPES
    ]
    weights = np.array([0.3 if kind in FATAL_KINDS else 1 for kind in kinds])
    faults: list[InjectedFault] = []
    for kind in rng.choice(kinds, rng.integers(1, MAX_FAULT_COUNT + 1), p=weights / weights.sum()).tolist():
        start_s = rng.uniform(*busy_intervals_s[rng.integers(len(busy_intervals_s))])
        if faults and rng.random() < 0.3:
            start_s = rng.uniform(faults[-1].start_s, faults[-1].end_s + 1)
        faults.append(_sample_fault(kind, start_s, rng))
    coasting_ramp_ratio = inf if rng.random() < 0.3 else rng.uniform(1.5, 8)
    return FaultPlan(
        seed,
        tuple(sorted(faults)),
        allow_fault_reset=rng.random() > NO_RESET_PROBABILITY,
        operator_delay_s=rng.uniform(0.3, 0.7),
        coasting_ramp_ratio=coasting_ramp_ratio,
    )


def generate_condition_plan(seed: int, feed_interval_s: tuple[float, float]) -> FaultPlan | None:
    """For some seeds, return a plan with one condition, which starts before the run or within `feed_interval_s`."""
    rng = np.random.default_rng([seed, 11])
    if rng.random() >= CONDITION_PROBABILITY:
        return None
    kind = str(rng.choice(list(CONDITION_TYPES)))
    is_initial = kind in CONFIG_MISTAKE_KINDS or (kind != "long_jam" and rng.random() < 0.5)
    fault = _sample_fault(kind, 0 if is_initial else rng.uniform(*feed_interval_s), rng)
    return FaultPlan(seed, (fault,), allow_fault_reset=False)


def _sample_fault(kind: str, start_s: float, rng: Generator) -> InjectedFault:
    fault_type = FAULT_TYPES[kind]
    start_s = max(start_s, fault_type.min_start_s)
    min_duration_s, max_duration_s = fault_type.duration_range_s
    duration_s = inf if min_duration_s == inf else exp(rng.uniform(log(min_duration_s), log(max_duration_s)))
    magnitude = rng.uniform(*fault_type.magnitude_range)
    if fault_type.has_fractional_magnitude:
        magnitude = min(magnitude, 1)
    return InjectedFault(round(start_s, 4), round(start_s + duration_s, 4), kind, magnitude)


def add_required_inputs(config: Machine, plan: FaultPlan) -> Machine:
    """Return `config` with the operator's buttons, and with an encoder if `plan` cannot be detected without one."""
    free_pins = sorted(set(HEADER_PINS) - {wire.pin for wire in list_wires(dict(config))})

    def allocate_pin() -> int:
        if not free_pins:
            raise InputError(
                "The campaign adds an emergency stop, a start button and an encoder where they are lacking, and this "
                "machine has too few free pins. Try it with fewer lanes or gates."
            )
        return free_pins.pop(0)

    safety: dict[str, object] = {
        key: getattr(config.safety, key) or allocate_pin() for key in ("estop_pin", "start_pin")
    }
    sections = {"safety": safety}
    if isinstance(config, MovingMachine) and not config.belt.encoder and _needs_encoder(config, plan):
        sections["belt"] = {"encoder": {"pin": allocate_pin(), "counts_per_mm": ENCODER_COUNTS_PER_MM}}
    safety["stop_pin"] = config.safety.stop_pin or next(iter(free_pins), None)  # if None, the operator uses the panel
    return changed(config.model_copy(update={"board": None, "collect": None}), **sections)


def _needs_encoder(config: MovingMachine, plan: FaultPlan) -> bool:
    """Return whether a fault needs one, or the belt coasts too far for the camera to re-identify its items."""
    coasting_mm = config.belt.speed_mm_s**2 / (2 * plan.coasting_ramp_ratio * config.belt.ramp_mm_s2)
    max_coasting_mm = timing_budget.compute_timing_budget(config).visible_travel_mm / 2
    kinds = {fault.kind for fault in plan.faults if FAULT_TYPES[fault.kind].needs_encoder}
    has_camera_odometry = isinstance(config, BeltMachine) and config.belt.camera_odometry
    if has_camera_odometry and not _slips_unseen(plan, max_coasting_mm / config.belt.speed_mm_s):
        kinds -= {"slip", "jam"}
    return coasting_mm > max_coasting_mm or bool(kinds)


def _slips_unseen(plan: FaultPlan, max_gap_s: float) -> bool:
    """Return whether the belt slips or jams during a gap between frames that is too long for them to overlap."""
    gaps_s = [
        (fault.start_s, fault.end_s + (fault.magnitude if fault.kind == "inference_stall" else 0))
        for fault in plan.select_faults(*FRAME_GAP_KINDS)
    ]
    return any(
        end_s - start_s > max_gap_s and start_s < slip.end_s and slip.start_s < end_s
        for start_s, end_s in gaps_s
        for slip in plan.select_faults("slip", "jam")
    )
