"""The `simulate_line` pytest fixture. Every pytest run loads this module, so it imports the simulator lazily."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from edge.sim.scenario import ConfigSource, ScenarioResult


@pytest.fixture(scope="session")
def simulate_line(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., "ScenarioResult"]:
    """Return a function that runs an Edge Grader config against the simulated plant.

    simulate_line(config, *, seconds, seed, rate_per_min, troubles, faults, plant_config, detector) returns the score,
    the faults, the journal's rows and each pin's edges. See `edge.sim.scenario.run_scenario`.
    """
    from edge.sim.scenario import run_scenario

    def run_in_new_directory(config: "ConfigSource", **options: Any) -> "ScenarioResult":
        return run_scenario(config, journal_path=tmp_path_factory.mktemp("line") / "journal.sqlite", **options)

    return run_in_new_directory
