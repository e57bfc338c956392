"""These tests load kernel modules and unplug devices, so they run only in the machine that run.py boots."""

import gc
import os

import pytest
from simulated_chip import SimulatedChip
from vivid import Vivid

IN_GUEST = os.environ.get("EDGE_KERNEL_TESTS") == "1"


def pytest_runtest_setup():
    if not IN_GUEST:
        pytest.skip("needs a kernel with vivid and gpio-sim: run python tests/kernel/run.py")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if IN_GUEST and reporter.stats.get("skipped") and session.exitstatus == pytest.ExitCode.OK:
        reporter.write_line("\nNothing may be skipped on the real kernel, so this run has failed.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def gpio_chip():
    """Yield a factory that takes a label and a line count. Its chips are removed after the test."""
    chips = []

    def create_chip(label, line_count):
        chips.append(SimulatedChip(label, line_count))
        return chips[-1]

    yield create_chip
    for chip in chips:
        chip.remove()


@pytest.fixture
def vivid():
    """A fresh webcam at /dev/video0, which has no exposure control."""
    camera = Vivid()
    yield camera
    gc.collect()
    camera.unload()
