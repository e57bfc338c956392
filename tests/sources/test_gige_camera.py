"""The GigE Vision driver against Aravis's fake camera, at its address on loopback. `make test-gstreamer` runs these."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from edge.core.errors import InputError, MachineFault
from edge.sources.drivers import gige, open_camera
from support.cameras import create_camera_config, require_system_library, wait_for_frame

FAKE_CAMERA_SCRIPT = """
import gi, sys
gi.require_version("Aravis", "0.8")
from gi.repository import Aravis
camera = Aravis.GvFakeCamera.new("127.0.0.1", "GV01")
print(camera.is_running(), flush=True)
sys.stdin.read()
"""


@contextmanager
def run_fake_camera():
    require_system_library("Aravis", "0.8")
    command = [sys.executable, "-c", FAKE_CAMERA_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"True\n"
            yield
        finally:
            process.kill()


def create_config(**options):
    return create_camera_config("gige", device="127.0.0.1", **{"width_px": 128, "height_px": 64, "fps": 25} | options)


def describe_frame(frame):
    return frame.pixel_format, frame.get_bgr().shape, frame.exposed_at_s, time.monotonic()


def test_frames_are_timestamped_and_resume_after_a_power_cycle(monkeypatch):
    monkeypatch.setattr(gige, "SILENCE_TIMEOUT_S", 0.5)
    with ExitStack() as cleanup:
        with run_fake_camera():
            camera = cleanup.enter_context(open_camera(create_config(exposure_ms=10, delay_ms=100)))
            frames = [wait_for_frame(camera, describe_frame) for _ in range(8)]
            formats, shapes, exposures_s, arrivals_s = zip(*frames, strict=True)
            assert (set(formats), set(shapes)) == ({"BGR"}, {(64, 128, 3)})
            assert 0.1 < min(np.subtract(arrivals_s, exposures_s)) < 0.16
            assert min(np.diff(exposures_s)) > 0
            assert camera.has_trusted_timestamps and not camera.info.is_compressed
        with run_fake_camera():
            while not camera.reconnect_count:
                with camera.acquire_frame(not_before_s=0):  # raises if the driver has failed or timed out
                    time.sleep(0.01)
            assert wait_for_frame(camera, describe_frame)[:2] == ("BGR", (64, 128, 3))
            assert camera.dropped_frames > 10
            cleanup.close()


def test_camera_is_exclusive_until_it_is_closed():
    with run_fake_camera():
        with open_camera(create_config(pixel_format="GREY", controls={"TestRegister": 7})) as camera:
            assert wait_for_frame(camera, lambda frame: (frame.pixel_format, frame.is_duplicate)) == ("GREY", False)
            with pytest.raises(MachineFault, match="another program"), open_camera(create_config()):
                pass
        with open_camera(create_config()) as camera:
            assert wait_for_frame(camera)


def test_unsupported_settings_are_refused():
    with run_fake_camera():
        for options, message in [
            ({"pixel_format": "YUYV"}, "It offers .*Mono8"),
            ({"width_px": 4096}, "up to 2048x2048"),
            ({"controls": {"NoSuchFeature": 1}}, "NoSuchFeature"),
            ({"controls": {"Width": 64}}, "already follows"),
            ({"controls": {"GainAuto": "Sometimes"}}, "Sometimes"),
        ]:
            with pytest.raises(InputError, match=message), open_camera(create_config(**options)):
                pass
