"""Runs the unmodified line against a belt or hanger plant, and scores it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Row
from tempfile import TemporaryDirectory
from typing import Any

from edge.config.load import changed
from edge.config.schema import MovingMachine
from edge.control.state import MachineState
from edge.core.arrays import ImageArray
from edge.core.buffers import BufferPool
from edge.core.clock import RealTimeScheduler, Scheduler
from edge.core.detections import Detector
from edge.core.errors import InputError
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.measurement.warm_up import warm_up_measurement
from edge.runtime import factory
from edge.runtime.components import Hardware
from edge.runtime.line import Line
from edge.sim.belt_plant import BeltPlant
from edge.sim.collage import create_renderer
from edge.sim.hanger_plant import HangerPlant
from edge.sim.matching import LineLog, match_records
from edge.sim.pins import PinChange, create_mock_pin_factory
from edge.sim.plant import Plant, Scene, TrueOutcomes
from edge.sim.realtime import SubprocessCamera
from edge.sim.recording import JournalRows, read_journal_rows
from edge.sim.score import Score, score_run
from edge.sim.troubles import Troubles
from edge.sim.true_grades import list_true_classes
from edge.sim.virtual import FixedLatencyDetector, VirtualCamera, VirtualClock
from edge.sim.webcam import wrap_yuyv_frame

MAX_ITEM_COUNT = 10_000_000
RESTART_TIMEOUT_S = 1.0  # after the last scripted button press
PLANTS: dict[str, Any] = {"belt": BeltPlant, "hanger": HangerPlant}
ProgressCallback = Callable[[float, Mapping[str, int]], None]  # (fraction of the travel, the runtime's outcome counts)


@dataclass(frozen=True)
class SimulationResult:
    score: Score
    config: MovingMachine
    plant: Plant
    true_outcomes: TrueOutcomes
    records: Sequence[Row]  # the journal's items
    ended_s: float
    stop_signal: int | None
    item_indices: Sequence[int] = ()  # each record's index in `plant.caps`, or UNMATCHED_INDEX


def compute_capacity_per_min(config: MovingMachine) -> float:
    """Return the feed rate that the machine carries at `belt.speed_mm_s`."""
    return float(PLANTS[config.machine].compute_rate_per_min(config, config.belt.speed_mm_s))


def configure_for_rate(config: MovingMachine, rate_per_min: float) -> MovingMachine:
    """Return a copy of `config` with the belt speed that carries `rate_per_min`."""
    speed_mm_s = config.belt.speed_mm_s
    for _ in range(60):  # fixed-point iteration: a faster belt may need wider gaps, which need a faster belt
        speed_mm_s *= rate_per_min / PLANTS[config.machine].compute_rate_per_min(config, speed_mm_s)
        if speed_mm_s > 1e5:
            raise InputError(f"No belt speed carries {rate_per_min:g} a minute. Add lanes or shorten ejector.pulse_ms.")
    speed_mm_s = round(speed_mm_s, 1)
    try:
        return changed(config, belt={"speed_mm_s": speed_mm_s})
    except InputError as error:
        message = f"{rate_per_min:g} items a minute needs the belt at {speed_mm_s:g} mm/s, but:\n{error}"
        raise InputError(message) from None


def make_plant(
    config: MovingMachine,
    seconds: float,
    seed: int = 0,
    rate_per_min: float | None = None,
    **scene: Any,
) -> Plant:
    """Create a plant that feeds items for `seconds`, by default at the capacity of the config's belt speed.

    The keywords in `scene` are fields of `Scene`.
    """
    item_count = round((rate_per_min or compute_capacity_per_min(config)) * seconds / 60)
    if not 1 <= item_count <= MAX_ITEM_COUNT:
        raise InputError(
            f"That would feed {item_count} items. Choose a rate and time that give from 1 to {MAX_ITEM_COUNT:,}."
        )
    if config.camera.width_px % 2:
        raise InputError("The simulated camera sends YUYV, which needs an even camera.width_px. Change it by one.")
    plant: Plant = PLANTS[config.machine](config, Scene(item_count, config.belt.speed_mm_s * seconds, seed, **scene))
    return plant


def render_still_image(config: MovingMachine, seed: int = 0) -> ImageArray:
    """Render one BGR image of a loaded belt."""
    renderer = create_renderer(make_plant(config, seconds=10, seed=seed, lead_in=False))
    yuyv = renderer.render_yuyv(0, 0.0)
    return wrap_yuyv_frame(yuyv, 0, 0, BufferPool()).get_bgr()


@contextmanager
def connect_plant(plant: Plant, *, realtime: bool) -> Iterator[Hardware]:
    """Yield a camera, mock pins and a clock that connect a line to `plant`."""
    if not realtime:
        virtual_clock = VirtualClock()
        virtual_camera = VirtualCamera(plant, virtual_clock)
        pin_factory = create_mock_pin_factory(virtual_clock, plant.apply_pin_change, plant)
        yield Hardware(lambda: nullcontext(virtual_camera), pin_factory, virtual_clock)
        return
    with closing(SubprocessCamera(plant)) as camera:

        def apply_pin_change(change: PinChange) -> None:
            if plant.apply_pin_change(change):
                camera.apply_pin_change(change)

        clock = RealTimeScheduler()
        pin_factory = create_mock_pin_factory(clock, apply_pin_change, plant)
        camera.start()
        yield Hardware(lambda: nullcontext(camera), pin_factory, clock)


def prepare_detector(detector: Detector, config: MovingMachine, clock: Scheduler) -> Detector:
    """Return `detector` with a modelled latency on a virtual clock, or warmed up on a real one."""
    if isinstance(clock, VirtualClock):
        return FixedLatencyDetector(detector, clock, config.simulation.look_ms / 1000)
    loading.warm_up_detector(config, detector)
    warm_up_measurement()
    return detector


def run_line(line: Line, is_finished: Callable[[], bool]) -> None:
    """Start `line`, and run it until `is_finished` returns True."""
    line.interlock.submit_request("start", "simulator")
    line.run(is_finished)


def is_halted_permanently(line: Line, troubles: Troubles, elapsed_s: float) -> bool:
    """Return whether `line` is not running, and no scripted button press remains that could restart it."""
    state = line.interlock.state
    if troubles.start_button:
        presses, is_halted = troubles.start_button, state is not MachineState.RUNNING
    else:
        presses, is_halted = troubles.stop_button, state is MachineState.STOPPED
    return bool(presses) and is_halted and elapsed_s > max(end_s for _, end_s in presses) + RESTART_TIMEOUT_S


def is_run_finished(line: Line, plant: Plant) -> bool:
    """Return whether every item has left the plant, or the remaining items never will."""
    now_s = line.clock()
    if is_halted_permanently(line, plant.troubles, now_s - plant.belt.started_s):
        return True
    if plant.troubles.start_button and line.interlock.state is not MachineState.RUNNING:
        return False
    # A miswired belt may never move, whatever the odometer reads.
    odometer_mm = line.conveyor.odometer.get_position_mm(now_s) if line.conveyor else 0
    return plant.is_drained(now_s) or odometer_mm > 2 * plant.total_travel_mm


def evaluate_run(
    config: MovingMachine,
    plant: Plant,
    detector: Detector,
    rows: JournalRows,
    log: LineLog,
    ended_s: float,
    stop_signal: int | None = None,
) -> SimulationResult:
    """Score the journal's `rows` against the plant's ground truth at `ended_s`."""
    true_outcomes = plant.compute_outcomes(ended_s)
    matches = match_records(plant, rows.items, log)
    score = score_run(
        plant,
        true_outcomes,
        config,
        list_true_classes(plant, config.model.classes or detector.class_names),
        rows,
        matches,
        ended_s,
    )
    return SimulationResult(
        score, config, plant, true_outcomes, rows.items, ended_s, stop_signal, matches.item_indices.tolist()
    )


def simulate(
    config: MovingMachine,
    plant: Plant,
    *,
    realtime: bool = False,
    journal_path: Path | None = None,
    detector: Detector | None = None,
    stages: StageTimers | None = None,
    on_progress: ProgressCallback = lambda _fraction, _counts: None,
    drive: Callable[[Line, Callable[[], bool]], None] = run_line,
) -> SimulationResult:
    """Run a line with `config` against `plant`, and score it. A fault that ends the run is raised.

    The plant keeps its own config, so a mistake in `config` has the effect that it would have on a real line.
    """
    stages = stages or StageTimers()
    log = LineLog(plant)
    detector = detector or loading.open_detector(config, stages)
    if realtime:  # before the camera starts, because the first inference compiles for seconds
        loading.warm_up_detector(config, detector)
        warm_up_measurement()
    with ExitStack() as resources:
        journal_path = journal_path or Path(resources.enter_context(TemporaryDirectory())) / "journal.sqlite"
        hardware = resources.enter_context(connect_plant(plant, realtime=realtime))
        detector = detector if realtime else prepare_detector(detector, plant.config, hardware.clock)
        with factory.open_line(config, hardware, detector, journal_path, stages) as line:

            def is_finished() -> bool:
                log.sample_line(line)
                position_mm = plant.belt.get_motion_state(hardware.clock())[0]
                on_progress(position_mm / plant.total_travel_mm, line.outcome_counts.copy())
                return is_run_finished(line, plant)

            line.set_fault_reset_allowed(bool(plant.troubles.start_button))
            log.sample_line(line)
            drive(line, is_finished)
            log.sample_line(line)

        ended_s = hardware.clock()
        rows = read_journal_rows(journal_path, line.journal.first_lot_id)
    return evaluate_run(config, plant, detector, rows, log, ended_s, line.stop_signal)
