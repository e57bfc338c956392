"""The RTSP driver and `edge grade`'s reader against GStreamer's RTSP server. `make test-gstreamer` runs these."""

import signal
import time
import traceback
from contextlib import closing
from statistics import median

import numpy as np
import pytest

from edge.config.camera import CameraConfig
from edge.config.stream_url import parse_stream_url
from edge.core.errors import InputError, MachineFault
from edge.sources import monitor
from edge.sources.drivers import network, open_camera
from edge.sources.stream import StreamReader
from support.cameras import create_camera_config, require_system_library, wait_for_fault, wait_for_frame
from support.rtsp_server import CREDENTIALS, FPS, HEIGHT_PX, WIDTH_PX, read_capture_age_s, serve_rtsp

DELAY_MS = 1000 / FPS  # FFmpeg's parser completes a frame when the next one starts


@pytest.fixture(scope="module", autouse=True)
def port():
    require_system_library("GstRtspServer", "1.0")
    with serve_rtsp() as (_, port):
        yield port


def create_config(port, credentials=CREDENTIALS, **options):
    defaults = {"width_px": WIDTH_PX, "height_px": HEIGHT_PX, "fps": FPS, "delay_ms": DELAY_MS}
    url = f"rtsp://{credentials}@127.0.0.1:{port}/live"
    return create_camera_config("rtsp", url=url, lock_exposure=False, **defaults | options)


def measure_time_error_s(camera):
    """Return how much later than its true capture time the driver dates the next frame."""
    return wait_for_frame(camera, lambda frame: read_capture_age_s(frame.get_luma(), frame.exposed_at_s))


def test_frames_keep_their_capture_times_across_a_stall_and_a_restart(monkeypatch):
    with serve_rtsp() as (server, port), open_camera(create_config(port)) as camera:
        assert camera.info.is_compressed and camera.info.latency_s == DELAY_MS / 1000
        errors_s = [measure_time_error_s(camera) for _ in range(5)]
        server.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        server.send_signal(signal.SIGCONT)
        errors_s += [measure_time_error_s(camera) for _ in range(10)]
        assert np.ptp(errors_s) < 0.03 and abs(median(errors_s)) < 0.03

        server.kill()
        server.wait()
        with serve_rtsp(port=port):
            while not camera.reconnect_count:
                with camera.acquire_frame(not_before_s=0):  # raises if the driver has failed or timed out
                    time.sleep(0.01)
            assert abs(median(measure_time_error_s(camera) for _ in range(5))) < 0.03
            assert camera.dropped_frames > FPS

        monkeypatch.setattr(network, "RECONNECT_TIMEOUT_S", 0.8)
        assert f"rtsp://127.0.0.1:{port} has sent no usable frame" in str(wait_for_fault(camera))


def test_still_scene_is_not_a_frozen_camera(monkeypatch):
    monkeypatch.setattr(monitor, "FRAME_TIMEOUT_S", 0.2)
    with serve_rtsp("still") as (_, port):
        config = create_config(port)
        with closing(monitor.CameraMonitor(lambda: open_camera(config), config, time.monotonic)) as camera:
            images = {wait_for_frame(camera, lambda frame: frame.get_luma().tobytes()) for _ in range(15)}
    assert len(images) < 4


@pytest.mark.parametrize(("options", "message"), [({"width_px": 320}, "sends 160x96"), ({"fps": 30}, "sends 25 fps")])
def test_other_mode_is_refused(port, options, message):
    with pytest.raises(InputError, match=message), open_camera(create_config(port, **options)):
        pass


def test_wrong_password_is_reported_and_not_shown(port, capfd):
    password = "wrong" + "secret"  # a traceback quotes the source
    with pytest.raises(MachineFault, match=r"401.*password") as fault:
        open_camera(create_config(port, f"admin:{password}")).__enter__()
    assert password not in "".join([*traceback.format_exception(fault.value), *capfd.readouterr()])


def test_reader_yields_every_frame_at_the_times_of_the_camera(port):
    reader = StreamReader(parse_stream_url(create_config(port).source.url), CameraConfig(), duration_s=1)
    times_s = [frame.exposed_at_s for frame in reader.read_frames()]
    assert len(times_s) > FPS / 2 and reader.loss_message is None
    assert np.diff(times_s[2:]) == pytest.approx(1 / FPS, abs=1e-3)
