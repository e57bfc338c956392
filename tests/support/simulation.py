"""A scripted run on a belt or a hanger line, with the checks that must hold at the end of every one."""

import numpy as np

from edge.sim.run import SimulationResult
from edge.sim.scenario import run_scenario
from edge.sim.troubles import Troubles


class RecordedSimulation:
    """Runs a scenario with its journal at `tmp_path / "j"`. Exactly one of `fault` and `result` is None."""

    def __init__(self, tmp_path, config, plant_config=None, seconds=3, **troubles):
        run = run_scenario(
            config,
            journal_path=tmp_path / "j",
            seconds=seconds,
            troubles=Troubles(**troubles),
            plant_config=plant_config,
        )
        self._run = run
        self.plant = run.plant
        self.score = run.score
        self.fault = run.exit_fault
        self.events = run.journal.events
        self.get_event_times_s = run.journal.get_event_times_s
        self.pin_changes = sorted(
            (edge for pin in run.pins.values() for edge in pin.edges), key=lambda edge: edge.time_s
        )
        self.result = None
        if not self.fault:
            outcomes = run.plant.compute_outcomes(run.ended_s)
            self.result = SimulationResult(run.score, config, run.plant, outcomes, run.journal.items, run.ended_s, None)
        assert self.plant.get_energised_pins() == []
        assert self.get_speed_mm_s(1e12) == 0

    def get_edge_times_s(self, pin):
        return np.array([edge.time_s for edge in self._run.pins[pin].edges])

    def get_speed_mm_s(self, time_s):
        return self.plant.belt.get_motion_state(time_s)[1]


def create_press_interval(time_s):
    return time_s, time_s + 0.2
