"""Runs a config against the plant with scripted faults, and returns everything that a test can assert on."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path
from typing import NamedTuple, cast

from edge.config.load import load_machine
from edge.config.schema import HangerMachine, Machine, MovingMachine, ShelfMachine
from edge.control.state import MachineState
from edge.core.detections import Detector
from edge.core.errors import InputError, MachineFault
from edge.runtime.line import Line
from edge.shelf.monitor import ShelfMonitor
from edge.sim.campaign.camera import FaultInjectingCamera
from edge.sim.campaign.fault_trial import FaultTrial
from edge.sim.campaign.plan import FAULT_TYPES, FaultPlan, InjectedFault
from edge.sim.campaign.ports import InjectedError
from edge.sim.campaign.shelf import create_faulty_shelf_camera, skip_idle_time
from edge.sim.collage import create_renderer
from edge.sim.detector import open_detector_with_fallback
from edge.sim.matching import LineLog
from edge.sim.plant import Plant
from edge.sim.recording import JournalRows, PinTrace
from edge.sim.run import evaluate_run, is_halted_permanently, is_run_finished, make_plant
from edge.sim.score import Score
from edge.sim.shelf_camera import ShelfCamera
from edge.sim.shelf_plant import HOUR_S, ShelfPlant, ShelfTroubles
from edge.sim.shelf_score import ShelfScore, ShelfScorer
from edge.sim.troubles import CameraMove, Troubles
from edge.sim.virtual import VirtualCamera

__all__ = ["CameraMove", "InjectedFault", "RecordedFault", "ScenarioResult", "Troubles", "run_scenario"]

DEFAULT_FEED_DURATION_S = 3.0
DEFAULT_SHELF_INTERVAL_COUNT = 2.5  # three images
TIMEOUT_MARGIN_S = 600.0
MAX_SLOWDOWN = 20  # of the run, relative to `seconds`
CAMERA_KINDS = (
    "dropped_frames",
    "repeated_frames",
    "frozen_camera",
    "late_frames",
    "corrupt_frames",
    "silent_camera",
    "lost_camera",
    "dark",
)
DETECTOR_KINDS = ("inference_stall", "inference_hang", "inference_fault", "inference_bug")
INJECTABLE_KINDS = (*CAMERA_KINDS, *DETECTOR_KINDS, "full_disk", "failing_disk", "slow_disk", "pause", "clock_jump")
CONTACT_PIN_KEYS = {"estop": "estop_pin", "stop_button": "stop_pin", "start_button": "start_pin"}

ConfigSource = str | Path | Machine


class RecordedFault(NamedTuple):
    """A fault that the line latched."""

    time_s: float
    name: str
    message: str


@dataclass(frozen=True)
class ScenarioResult:
    """Every time is in seconds on the virtual clock. At 0 the line is opened and commanded to start."""

    faults: list[RecordedFault]
    exit_fault: RecordedFault | None  # the one that ended the run, or was still latched at its end
    ended_s: float
    score: Score | ShelfScore = field(repr=False)
    pins: Mapping[int, PinTrace] = field(repr=False)  # the outputs, by header pin
    journal: JournalRows = field(repr=False)
    journal_path: Path = field(repr=False)
    config: Machine = field(repr=False)
    plant: Plant | ShelfPlant = field(repr=False)


def run_scenario(
    config: ConfigSource,
    *,
    journal_path: Path,
    seconds: float | None = None,
    seed: int = 0,
    rate_per_min: float | None = None,
    troubles: Troubles | None = None,
    faults: Iterable[InjectedFault] = (),
    plant_config: ConfigSource | None = None,
    detector: Detector | None = None,
) -> ScenarioResult:
    """Run `config` (a path, a bundled name or a loaded config) on mock pins and the virtual clock.

    A belt or a hanger line is fed for `seconds` and then drained. A shelf runs for `seconds`. The first machine fault
    ends the run, unless `troubles.start_button` is set. Machine faults are returned, and any other exception is raised.
    `plant_config` describes the true machine, if that differs from `config`.

    Raises InputError for a trouble or fault that could not affect this run, so that a test cannot pass without it.
    """
    machine = _load_config(config)
    true_machine = machine if plant_config is None else _load_config(plant_config)
    if true_machine.machine != machine.machine:
        raise InputError(f"plant_config is a {true_machine.machine}, and config is a {machine.machine}. Use one type.")
    for name, value in (("seconds", seconds), ("rate_per_min", rate_per_min)):
        if value is not None and not (isfinite(value) and value > 0):
            raise InputError(f"{name} is {value:g}. Give a finite number above 0.")
    troubles = troubles or Troubles()
    plan = FaultPlan(seed, tuple(sorted(faults)), allow_fault_reset=bool(troubles.start_button))
    _validate_troubles(troubles, true_machine)
    for fault in plan.faults:
        _validate_fault(fault, machine)
    if detector is None:
        machine, detector = open_detector_with_fallback(machine)

    plant: Plant | ShelfPlant
    score: Score | ShelfScore
    if isinstance(true_machine, ShelfMachine):
        if rate_per_min is not None:
            raise InputError("rate_per_min does not apply to a shelf. Remove it.")
        seconds = seconds or DEFAULT_SHELF_INTERVAL_COUNT * true_machine.shelf.interval_s
        plant = ShelfPlant(true_machine, seconds / HOUR_S, seed, ShelfTroubles(), contacts=troubles)
        trial = FaultTrial(machine, plan, plant, has_operator=False)
        score = _run_shelf(trial, plant, detector, journal_path, seconds)
    else:
        seconds = seconds or DEFAULT_FEED_DURATION_S
        plant = make_plant(cast(MovingMachine, true_machine), seconds, seed, rate_per_min, troubles=troubles)
        trial = FaultTrial(machine, plan, plant, has_operator=False)
        score = _run_moving_line(trial, plant, detector, journal_path, seconds)

    recorded_faults = [
        RecordedFault(time_s, detail["name"], detail["message"])
        for time_s, kind, detail in trial.rows.events
        if kind == "fault"
    ]
    exit_fault = None
    if error := trial.exit_error:
        exit_fault = next((fault for fault in reversed(recorded_faults) if fault.message == str(error)), None)
        if exit_fault is None:  # the journal could not record it
            name = error.name if isinstance(error, MachineFault) else "bug"
            exit_fault = RecordedFault(trial.ended_s, name, str(error))
            recorded_faults.append(exit_fault)
    else:
        _check_all_started(trial, troubles)
    pins = {pin: trial.get_pin_trace(pin) for pin in trial.wires}
    return ScenarioResult(
        recorded_faults, exit_fault, trial.ended_s, score, pins, trial.rows, journal_path, machine, plant
    )


def _load_config(source: ConfigSource) -> Machine:
    return source if isinstance(source, Machine) else load_machine(source)


def _run_moving_line(trial: FaultTrial, plant: Plant, detector: Detector, journal_path: Path, seconds: float) -> Score:
    log = LineLog(plant)

    def attach_observer(line: Line) -> Callable[[], bool]:
        def is_done() -> bool:
            log.sample_line(line)
            return is_run_finished(line, plant)

        log.sample_line(line)
        return is_done

    nominal_duration_s = max(seconds, plant.total_travel_mm / plant.config.belt.speed_mm_s)
    deadline_s = _compute_deadline_s(plant.troubles, nominal_duration_s)
    if trial.plan.select_faults(*CAMERA_KINDS):
        render_yuyv = create_renderer(plant).render_yuyv
        camera = FaultInjectingCamera(plant.config.camera, trial.plan, trial.clock, render_yuyv, plant.is_capturing)
        trial.run(camera.open_camera, detector, journal_path, attach_observer, deadline_s)
    else:  # the camera of `simulate`, so that both give the same score
        virtual_camera = VirtualCamera(plant, trial.clock)
        trial.run(lambda: nullcontext(virtual_camera), detector, journal_path, attach_observer, deadline_s)
    _raise_unexpected_error(trial)
    return evaluate_run(cast(MovingMachine, trial.config), plant, detector, trial.rows, log, trial.ended_s).score


def _run_shelf(
    trial: FaultTrial, plant: ShelfPlant, detector: Detector, journal_path: Path, seconds: float
) -> ShelfScore:
    renderer = ShelfCamera(plant, trial.clock)
    scorer = ShelfScorer(plant)
    busy_intervals_s = [fault[:2] for fault in trial.plan.faults]
    busy_intervals_s += [interval for name in CONTACT_PIN_KEYS for interval in getattr(plant.contacts, name)]

    def attach_observer(line: Line) -> Callable[[], bool]:
        monitor = cast(ShelfMonitor, line.vision)
        scored_count = 0

        def is_done() -> bool:
            nonlocal scored_count
            if (snapshot := monitor.snapshot).image_count > scored_count and renderer.ground_truth:
                scored_count = snapshot.image_count
                scorer.add_snapshot(renderer.ground_truth, snapshot)
            is_running = line.interlock.state is MachineState.RUNNING
            if is_running and not monitor.is_caught_up:
                return False
            skip_idle_time(trial, min(monitor.source.due_s, seconds) if is_running else seconds, busy_intervals_s)
            return trial.clock() >= seconds or is_halted_permanently(line, plant.contacts, trial.clock())

        return is_done

    camera = create_faulty_shelf_camera(trial, plant, renderer)
    trial.run(camera.open_camera, detector, journal_path, attach_observer, seconds + TIMEOUT_MARGIN_S)
    _raise_unexpected_error(trial)
    return scorer.compute_score(trial.rows.items)


def _compute_deadline_s(troubles: Troubles, nominal_duration_s: float) -> float:
    last_press_s = max((start_s for start_s, _ in troubles.start_button), default=0)
    return last_press_s + MAX_SLOWDOWN * nominal_duration_s + TIMEOUT_MARGIN_S


def _raise_unexpected_error(trial: FaultTrial) -> None:
    if trial.exit_error and not isinstance(trial.exit_error, MachineFault | InjectedError):
        raise trial.exit_error
    if trial.has_timed_out:
        raise TimeoutError(f"The line had neither finished nor faulted after {trial.ended_s:.0f} s of simulated time.")


def _validate_troubles(troubles: Troubles, config: Machine) -> None:
    for name, key in CONTACT_PIN_KEYS.items():
        intervals = getattr(troubles, name)
        if intervals and getattr(config.safety, key) is None:
            raise InputError(f"troubles.{name} is set, and the config has no safety.{key}. Add that pin.")
        for interval in intervals:
            if not isinstance(interval, tuple | list) or len(interval) != 2 or not 0 <= interval[0] < interval[1]:
                raise InputError(f"troubles.{name} holds {interval!r}. Give (start_s, end_s) pairs, as in [(2, 2.5)].")
    inapplicable = [] if isinstance(config, HangerMachine) else ["missed_pulses", "extra_pulses", "full_channels"]
    if isinstance(config, ShelfMachine):
        inapplicable += ["grip", "coasting_mm_s2", "step_length_ratio", "reversed_travel", "camera_moves"]
    if troubles.runaway_s is not None and not (isinstance(config, MovingMachine) and config.belt.motor):
        raise InputError("troubles.runaway_s is set, and the config has no belt.motor. Remove it.")
    for name in inapplicable:
        if getattr(troubles, name) not in (getattr(Troubles(), name), [], {}):
            raise InputError(f"troubles.{name} does not apply to a {config.machine}. Remove it.")
    if isinstance(config, HangerMachine):
        for number in troubles.full_channels or ():
            if not 1 <= number <= len(config.channels):
                raise InputError(f"troubles.full_channels has channel {number}. Give 1 to {len(config.channels)}.")


def _validate_fault(fault: InjectedFault, config: Machine) -> None:
    kinds = [kind for kind in INJECTABLE_KINDS if config.machine in FAULT_TYPES[kind].machines]
    if fault.kind not in kinds:
        raise InputError(
            f"Fault kind {fault.kind!r} cannot be injected into a {config.machine}. Use one of: {', '.join(kinds)}. "
            "Buttons, slip, jams and sensor pulses are fields of Troubles."
        )
    if not 0 <= fault.start_s < fault.end_s or (fault.kind == "pause" and not isfinite(fault.end_s)):
        raise InputError(
            f"{fault.kind} has start_s {fault.start_s:g} and end_s {fault.end_s:g}. Give 0 <= start_s < end_s, and "
            "for a pause a finite end_s."
        )
    fault_type, magnitude = FAULT_TYPES[fault.kind], fault.magnitude
    if fault_type.magnitude_range == (0, 0):
        is_valid, remedy = magnitude == 0, "It takes none, so remove it"
    elif fault_type.has_fractional_magnitude:
        is_valid, remedy = 0 < magnitude <= 1, "Give the fraction of frames, above 0 and at most 1"
    elif fault.kind == "frozen_camera":
        is_valid, remedy = 1 <= magnitude <= 4, "Give the number of frames that repeat, from 1 to 4"
    elif fault.kind == "clock_jump":
        is_valid, remedy = isfinite(magnitude) and magnitude != 0, "Give a number of seconds other than 0"
    else:
        is_valid, remedy = isfinite(magnitude) and magnitude > 0, "Give a number of seconds above 0"
    if not is_valid:
        raise InputError(f"{fault.kind} has magnitude {magnitude:g}. {remedy}.")


def _check_all_started(trial: FaultTrial, troubles: Troubles) -> None:
    """Raise InputError if a fault or a stop was scheduled after the end of a run that finished normally."""
    starts = [(fault.kind, fault.start_s) for fault in trial.plan.faults]
    for name in ("estop", "stop_button", "grip", "camera_moves"):
        starts += [(f"troubles.{name}", start_s) for start_s, *_ in getattr(troubles, name)]
    for name, start_s in starts:
        if start_s >= trial.ended_s:
            raise InputError(
                f"{name} starts at {start_s:g} s, but the run ended at {trial.ended_s:.2f} s. Start it earlier, or "
                "increase seconds."
            )
