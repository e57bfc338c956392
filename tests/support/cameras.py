"""Helpers shared by the camera driver tests."""

import os
import time
from importlib import import_module
from types import SimpleNamespace

import pytest

from edge.config.camera import LineCameraConfig
from edge.config.camera_source import SourceConfig
from edge.core.errors import MachineFault
from edge.sources.drivers import base, v4l2


def create_camera_config(driver, **options):
    """Create a camera config from keys of `camera` and of `camera.source` together."""
    source = {name: options.pop(name) for name in list(options) if name in SourceConfig.model_fields}
    defaults = {"width_px": 320, "height_px": 180, "fps": 30, "px_per_mm": 2}
    return LineCameraConfig(**defaults | options, source=SourceConfig(driver=driver, **source))


def wait_for_frame(camera, process_frame=lambda frame: frame, timeout_s=20):
    """Poll as the vision loop does, and return `process_frame` of the first frame, called during its lease."""
    deadline_s = time.monotonic() + timeout_s
    while time.monotonic() < deadline_s:
        with camera.acquire_frame(0) as frame:
            if frame:
                return process_frame(frame)
        time.sleep(0.002)
    raise TimeoutError(f"no frame within {timeout_s} s")


def install_fake_clock(monkeypatch):
    """Make the drivers read the returned object's `now_s`, which only the test and their `sleep` advance."""
    clock = SimpleNamespace(now_s=1000.0)
    for module in (base, v4l2):
        monkeypatch.setattr(module, "monotonic", lambda: clock.now_s)
    monkeypatch.setattr(base, "sleep", lambda seconds: setattr(clock, "now_s", clock.now_s + seconds))
    return clock


def require_system_library(name, version):
    """Skip the test without this GObject library, except under `make test-gstreamer`, which allows no skip."""
    try:
        import_module("gi").require_version(name, version)
    except (ImportError, ValueError) as error:
        if os.environ.get("EDGE_GSTREAMER_TESTS"):
            raise
        pytest.skip(f"run make test-gstreamer: {error}")


def wait_for_fault(camera, timeout_s=20):
    """Poll until the camera raises, and return the fault."""
    deadline_s = time.monotonic() + timeout_s
    with pytest.raises(MachineFault) as fault:
        while time.monotonic() < deadline_s:
            with camera.acquire_frame(0):
                time.sleep(0.005)
    return fault.value
