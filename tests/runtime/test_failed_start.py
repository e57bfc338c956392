"""A line that fails at any step of its start releases everything that the earlier steps opened."""

import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from edge.config.load import changed, load_machine
from edge.core.errors import MachineFault
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.journal.writer_lock import is_writer_locked
from edge.runtime import factory
from edge.sim import run as sim
from edge.sim import shelf_run
from edge.sim.shelf_plant import ShelfPlant

COMMON_STEPS = (
    "edge.runtime.factory.FrameCollector",
    "edge.runtime.factory.start_camera_trigger",
    "edge.runtime.factory.Journal",
    "edge.journal.writer_lock.WriterLock._acquire_lock",
    "edge.journal.disk_space.DiskSpaceMonitor.check_free_space",
    "edge.runtime.components.Interlock",
    "edge.runtime.line.Line.stop_on_signals",
)
STEPS_BY_CONFIG = {
    "sim-belt": (*COMMON_STEPS, "edge.runtime.moving_machines.VisionLoop"),
    "sim-shelf": (
        *COMMON_STEPS,
        "edge.shelf.state_format.Checkpoint.read",
        "edge.shelf.monitor.ShelfMonitor._restore_state",
    ),
}


@pytest.fixture(scope="module")
def detector():
    return loading.open_detector(load_machine("sim-belt"))


def count_descriptors():
    return len(list(Path("/dev/fd").iterdir()))


@contextmanager
def connect_plant(config):
    if config.machine == "shelf":
        yield shelf_run.connect_shelf_plant(ShelfPlant(config, 1), shelf_run.FastForwardClock())[0]
    else:
        with sim.connect_plant(sim.make_plant(config, seconds=1), realtime=False) as hardware:
            yield hardware


@pytest.mark.parametrize("config_name", STEPS_BY_CONFIG)
@pytest.mark.parametrize("error_type", [MachineFault, KeyboardInterrupt])
def test_a_failed_start_releases_every_resource(tmp_path, monkeypatch, detector, config_name, error_type):
    def raise_error(*_arguments, **_keywords):
        raise error_type("injected")

    @contextmanager
    def open_camera():
        with hardware.open_camera() as camera, Path("/dev/null").open():  # a driver holds a file descriptor
            yield camera

    def open_line():
        tracked_hardware = replace(hardware, open_camera=open_camera)
        journal_path, output_directory = tmp_path / "j", tmp_path / "output"
        return factory.open_line(
            config,
            tracked_hardware,
            detector,
            journal_path,
            StageTimers(),
            simulation_output_directory=output_directory,
        )

    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    config = changed(load_machine(config_name), collect={"folder": tmp_path / "frames"})
    with connect_plant(config) as hardware:
        for step in STEPS_BY_CONFIG[config_name]:
            descriptor_count = count_descriptors()
            with monkeypatch.context() as patch:
                patch.setattr(step, raise_error)
                # The traceback keeps the start's locals alive, so garbage collection cannot hide a leak.
                with pytest.raises(error_type, match="injected") as failure, open_line():
                    pass
            assert not is_writer_locked(tmp_path / "j"), step
            assert count_descriptors() <= descriptor_count, step
            assert list(temporary_directory.iterdir()) == [], step
            with open_line():  # claims the pins, the journal and the pick list again
                assert failure.tb
