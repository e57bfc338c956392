"""The control loop against the plant, without a camera: jobs come from the plant's items."""

from contextlib import contextmanager
from math import inf

from edge.config.load import changed, load_machine
from edge.config.wiring import list_wires
from edge.control.belt_sorter import BeltSorter
from edge.control.conveyor import Conveyor
from edge.core.timing import StageTimer
from edge.hardware.pins import claim_pins
from edge.runtime.components import create_coils, create_control_loop
from edge.sim.belt_plant import BeltPlant
from edge.sim.pins import create_mock_pin_factory
from edge.sim.plant import END_OF_BELT, SPILLED, Scene
from edge.sim.troubles import Troubles

from .stubs import create_sort_job

LANE_1_MM = -32.5
DIAMETER_MM = 30


def load_mixed_belt(gate_changes=None, **sections):
    """Return pi5-mixed-belt with `sections` changed, and with `gate_changes` applied by grade."""
    config = load_machine("pi5-mixed-belt")
    values = config.model_dump()
    values["gates"] = [gate | (gate_changes or {}).get(gate["grade"], {}) for gate in values["gates"]]
    values |= {name: sections.pop(name) for name in sections.keys() & {"expanders", "board"}}
    return changed(type(config).model_validate(values), **sections)


class ControlRig:
    """`items` are (crossing_mm, grade) pairs in lane 1, each graded 120 mm past the camera."""

    def __init__(self, config, items, true_config, troubles):
        self.now_s = 0.0
        self.pin_changes = []
        self.plant = BeltPlant(true_config or config, Scene(len(items) or 1, 1000, troubles=Troubles(**troubles)))
        caps = self.plant.caps
        caps["major_mm"] = caps["minor_mm"] = DIAMETER_MM / 2
        caps["across_mm"], caps["lobes"] = LANE_1_MM, 0
        caps["crossing_mm"] = [crossing_mm for crossing_mm, _ in items] or [0]
        self.jobs = [create_sort_job(crossing_mm, grade, DIAMETER_MM, LANE_1_MM) for crossing_mm, grade in items]
        self._ungraded_jobs = list(self.jobs)

    def apply_pin_change(self, change):
        self.pin_changes.append(change)
        self.plant.apply_pin_change(change)

    def run_until(self, belt_mm=inf, time_s=60):
        while (position_mm := self.plant.belt.get_motion_state(self.now_s)[0]) < belt_mm and self.now_s < time_s:
            while self._ungraded_jobs and position_mm > self._ungraded_jobs[0].item.crossing_mm + 120:
                self.sorter.schedule_job(self._ungraded_jobs.pop(0))
            self.now_s = self.control_loop.step(self.now_s)

    def drain_belt(self):
        """Run until every item has passed the gates, and return each one's (outcome, true destination)."""
        self.run_until(self.jobs[-1].item.crossing_mm + self.plant.drain_distance_mm)
        return self.list_results()

    def list_results(self):
        names = {END_OF_BELT: "end", SPILLED: "spilled"} | dict(
            enumerate(gate.grade for gate in self.plant.config.gates)
        )
        indices = self.plant.compute_outcomes(self.now_s).outlet_indices
        return [(job.outcome.value, names[index]) for job, index in zip(self.jobs, indices, strict=True)]

    def get_speed_mm_s(self):
        return self.plant.belt.get_motion_state(self.now_s)[1]

    def get_level(self, pin):
        return next(change.level for change in reversed(self.pin_changes) if change.header_pin == pin)


@contextmanager
def run_control_rig(config, items=(), true_config=None, open_expander=None, **troubles):
    rig = ControlRig(config, items, true_config, troubles)
    pin_factory = create_mock_pin_factory(lambda: rig.now_s, rig.apply_pin_change, rig.plant)
    pin_factory.open_expander = open_expander or pin_factory.open_expander
    with claim_pins(list_wires(dict(config)), pin_factory) as pins:
        rig.conveyor = Conveyor(config.belt, pins, 0)
        coils = create_coils(config, pins)
        rig.sorter = BeltSorter(config, coils, rig.conveyor.odometer, lambda _job: None)
        rig.control_loop = create_control_loop(
            config, pins, lambda *_, **__: None, StageTimer(1), rig.conveyor, coils, [rig.sorter]
        )
        rig.control_loop.interlock.submit_request("start", "test")
        rig.conveyor.set_speed_limit(inf)
        yield rig
