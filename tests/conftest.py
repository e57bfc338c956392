import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from edge.config.load import load_machine

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("the real photos and footage are not in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def reference(shared):
    spec = importlib.util.spec_from_file_location("reference_channels", shared / "reference_channels.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.reference


@pytest.fixture(scope="session")
def machine():
    return load_machine("sim-belt")


@pytest.fixture(scope="session")
def small_first():
    """The harder order of gates: a small item is fired at while its large neighbours are still there."""
    machine = load_machine("sim-belt")
    gates = (gate.model_copy(update={"grade": grade}) for gate, grade in zip(machine.gates, "SML", strict=True))
    return machine.model_copy(update={"gates": tuple(gates)})


@pytest.fixture
def edge_command(tmp_path):
    """Return a function that runs `edge` as a subprocess in an empty directory."""

    def run(*arguments):
        command = [sys.executable, "-m", "edge.tools", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run
