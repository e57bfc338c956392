"""Runs a line once on fault-injecting ports, and records its pin changes and journal."""

import hashlib
import json
import logging
import time
from collections.abc import Callable
from pathlib import Path

from edge.config.schema import Machine, MovingMachine
from edge.config.wiring import list_wires
from edge.core.detections import Detector
from edge.core.timing import StageTimers
from edge.runtime import factory, supervisor
from edge.runtime.components import Hardware
from edge.runtime.line import Line
from edge.sim.campaign.operator_inputs import SimulatedOperator
from edge.sim.campaign.plan import FaultPlan
from edge.sim.campaign.ports import FaultInjectingClock, FaultInjectingDetector, FaultInjectingDisk, InjectedError
from edge.sim.pins import PinChange, create_mock_pin_factory
from edge.sim.plant import Plant
from edge.sim.recording import JournalRows, PinTrace, read_journal_rows
from edge.sim.run import run_line
from edge.sim.shelf_plant import ShelfPlant
from edge.sources.monitor import CameraFactory

SHELF_TILE_LATENCY_S = 0.05
DIGEST_COLUMNS = ("number", "outcome", "grade", "diameter_mm", "along_mm")


def _is_unexpected(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], InjectedError))


class FaultTrial:
    """With `has_operator`, a `SimulatedOperator` works the safety contacts. Otherwise the plant's `Troubles` do."""

    def __init__(
        self, config: Machine, plan: FaultPlan, plant: Plant | ShelfPlant, *, has_operator: bool = True
    ) -> None:
        self.config = config
        self.plan = plan
        self._plant = plant
        self.wires = {wire.pin: wire for wire in list_wires(dict(config)) if wire.is_output}
        self.clock = FaultInjectingClock(plan, round(time.time()))
        self._operator = SimulatedOperator(config, plan, plant) if has_operator else None
        self.pin_changes: list[PinChange] = []
        self.rows = JournalRows()
        self.exit_error: Exception | None = None  # what the line raised when it closed
        self.ended_s = 0.0
        self.has_timed_out = False

    @property
    def start_press_intervals_s(self) -> list[tuple[float, float]]:
        return self._operator.start_press_intervals_s if self._operator else []

    def run(
        self,
        open_camera: CameraFactory,
        detector: Detector,
        journal_path: Path,
        attach_observer: Callable[[Line], Callable[[], bool]],
        deadline_s: float,
    ) -> None:
        """Run until the work is done or `deadline_s`. `attach_observer` gets the open line, and returns `is_done`."""
        clock, plant_config = self.clock, self._plant.config
        latency_s = SHELF_TILE_LATENCY_S
        if isinstance(plant_config, MovingMachine):
            latency_s = plant_config.simulation.look_ms / 1000
        pin_factory = create_mock_pin_factory(clock, self._record_pin_change, self._operator or self._plant)
        line = None
        supervisor.logger.addFilter(_is_unexpected)  # the traceback of an injected bug would read as a real one
        try:
            with factory.open_line(
                self.config,
                Hardware(open_camera, pin_factory, clock, clock.get_wall_time_s),
                FaultInjectingDetector(detector, self.plan, clock, latency_s),
                journal_path,
                StageTimers(),
                resume=False,
                simulation_output_directory=journal_path.parent,
            ) as line:
                disk = FaultInjectingDisk(line.journal, self.plan, clock)
                is_done = attach_observer(line)
                line.set_fault_reset_allowed(self.plan.allow_fault_reset)
                line.add_task("journal", disk)
                if self._operator:
                    self._operator.interlock = line.interlock
                    line.add_task("operator", self._operator)
                line.add_task("pauses", clock)
                with disk.patch_disk_space():
                    run_line(line, lambda: is_done() or clock() > deadline_s)
                self.has_timed_out = clock() > deadline_s and not line.fault
        except Exception as error:
            if line is None:
                raise
            self.exit_error = error
        finally:
            supervisor.logger.removeFilter(_is_unexpected)
        assert line
        if line.stop_signal:
            raise SystemExit(128 + line.stop_signal)
        self.ended_s = clock()
        self.rows = read_journal_rows(journal_path, line.journal.first_lot_id, include_observations=True)

    def get_pin_trace(self, pin: int) -> PinTrace:
        edges = tuple(change for change in self.pin_changes if change.header_pin == pin)
        wire = self.wires[pin]
        return PinTrace(
            wire.purpose, wire.active_low, edges, wire.servo_pulses.rest_duty if wire.servo_pulses else None
        )

    def compute_digest(self) -> str:
        """Hash every pin change and journal row, except the fields that hold the date or a temporary path."""
        items = [[row[column] for column in DIGEST_COLUMNS] for row in self.rows.items]
        history = [self.pin_changes, [event[:2] for event in self.rows.events], items, len(self.rows.observations)]
        return hashlib.sha256(json.dumps(history).encode()).hexdigest()[:16]

    def _record_pin_change(self, change: PinChange) -> None:
        self.pin_changes.append(change)
        self._plant.apply_pin_change(change)
