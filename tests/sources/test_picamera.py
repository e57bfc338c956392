"""The picamera2 driver against a double, written from the source of picamera2 0.3.38. No Pi has run it."""

import sys
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest

from edge.core.errors import InputError, MachineFault
from edge.sources.drivers import base, open_camera, picamera
from support.cameras import create_camera_config, install_fake_clock, wait_for_frame

SENSOR_PX = (4056, 3040)
LIMITS = {
    "FrameDurationLimits": (16_000, 10**8, None),
    "ExposureTime": (60, 10**8, None),
    "AnalogueGain": (1.0, 22.0, None),
    "AwbEnable": (False, True, None),
    "AfMode": (0, 2, 0),
    "ColourGains": (0.0, 32.0, None),
    "ScalerCrop": ((0, 0, 64, 64), (0, 0, *SENSOR_PX), (0, 0, *SENSOR_PX)),
}


class Request:
    def __init__(self, camera, memory, metadata):
        self.camera = camera
        self.memory = memory
        self.metadata = metadata
        self.reference_count = 1

    def get_metadata(self):
        return self.metadata

    def acquire(self):
        assert self.reference_count > 0
        self.reference_count += 1

    def release(self):
        self.reference_count -= 1
        assert self.reference_count >= 0
        if self.reference_count == 0:
            self.camera.free_buffers.append(self.memory)
            if self.camera.is_broken:
                raise RuntimeError("Failed to queue request: No such device")


class MappedArray:
    def __init__(self, request, stream, reshape=True, write=True):
        assert (stream, reshape, write) == ("main", False, False)
        self.request = request

    def __enter__(self):
        self.array = self.request.memory
        return self

    def __exit__(self, *_):
        assert self.request.reference_count > 0


class Picamera2:
    open_cameras: ClassVar = []
    camera_properties: ClassVar = {"Model": "imx296"}
    camera_controls = LIMITS
    is_broken = False

    @staticmethod
    def global_camera_info():
        return [{"Num": 0}]

    def __init__(self, camera_num=0):
        if self.open_cameras:
            raise RuntimeError("Camera __init__ sequence did not complete.") from RuntimeError(
                "Device or resource busy"
            )
        self.open_cameras.append(self)
        self.post_callback = None
        self.free_buffers = []
        self.buffers = []
        self.controls = {}
        self.started = False

    def create_video_configuration(self, main, *, colour_space, buffer_count, display, encode, queue):
        main["size"] = tuple(side - side % 2 for side in main["size"])
        return {"main": main, "raw": {"size": SENSOR_PX}, "colour_space": colour_space, "buffer_count": buffer_count}

    def configure(self, config):
        self.config = config
        main = config["main"]
        depth = {"NV12": 1, "YUV420": 1, "YUYV": 2, "RGB888": 3}[main["format"]]
        main["stride"] = (main["size"][0] * depth // 64 + 1) * 64
        size_bytes = main["stride"] * main["size"][1] * (3 if depth == 1 else 2) // 2
        self.buffers = [np.zeros(size_bytes, np.uint8) for _ in range(config["buffer_count"])]
        self.free_buffers = list(self.buffers)

    def camera_configuration(self):
        return self.config

    def set_controls(self, controls):
        self.controls |= controls

    def start(self):
        self.started = True
        self.first_frame_s = base.monotonic() - 0.04
        self.deliver_frame(0)

    def deliver_frame(self, sequence, level=0, **metadata):
        """Deliver a frame like process_requests: the callback must acquire the request to keep it."""
        timestamp_s = self.first_frame_s + sequence * self.controls["FrameDurationLimits"][0] / 1e6
        request = Request(
            self, self.free_buffers.pop(0), {"SensorTimestamp": int(timestamp_s * 1e9), "ExposureTime": 1990} | metadata
        )
        request.memory[:] = level
        self.post_callback(request)
        request.release()
        return timestamp_s

    def stop(self):
        self.started = False

    def close(self):
        self.open_cameras.remove(self)
        assert not self.started
        assert len(self.free_buffers) == len(self.buffers)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return install_fake_clock(monkeypatch)


@pytest.fixture(autouse=True)
def fake_libraries(monkeypatch, tmp_path):
    colour_spaces = SimpleNamespace(Sycc=lambda: SimpleNamespace(range="full"), Range=SimpleNamespace(Full="full"))
    monkeypatch.setitem(sys.modules, "libcamera", SimpleNamespace(ColorSpace=colour_spaces))
    monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=Picamera2, MappedArray=MappedArray))
    monkeypatch.setattr(picamera, "SYS_MODULE_DIRECTORY", tmp_path)
    yield
    assert Picamera2.open_cameras == []


def create_config(**options):
    return create_camera_config("picamera2", **options)


@pytest.mark.parametrize(("pixel_format", "stride_bytes"), [(None, 384), ("GREY", 384), ("YUYV", 704), ("BGR", 1024)])
def test_frame_is_a_view_of_the_request_and_is_timed_from_readout_start(pixel_format, stride_bytes):
    with open_camera(create_config(pixel_format=pixel_format, readout_ms=10)) as camera:
        fake_camera = Picamera2.open_cameras[0]
        timestamp_s = fake_camera.deliver_frame(1, level=250)
        with camera.acquire_frame(0) as frame:
            assert np.shares_memory(frame.buffer, fake_camera.buffers[1])
            assert not any(memory is fake_camera.buffers[1] for memory in fake_camera.free_buffers)
            assert (frame.buffer.strides[0], frame.get_luma().min(), frame.get_luma().max()) == (stride_bytes, 250, 250)
            assert frame.exposed_at_s == pytest.approx(timestamp_s - 0.000995 + 0.005, abs=1e-6)
        assert len(fake_camera.free_buffers) == len(fake_camera.buffers)
        assert frame.buffer.size == 0


def test_only_the_newest_frame_is_held_and_timestamp_gaps_count_as_drops(clock):
    with open_camera(create_config()) as camera:
        fake_camera = Picamera2.open_cameras[0]
        for sequence in (*range(1, 20), 23, 24):
            clock.now_s = fake_camera.first_frame_s + sequence / 30 + 0.02
            fake_camera.deliver_frame(sequence, level=sequence)
        assert wait_for_frame(camera, lambda frame: (frame.sequence, frame.get_luma()[0, 0])) == (24, 24)
        assert camera.dropped_frames == 3
        fake_camera.deliver_frame(25)
        clock.now_s += 1
        with camera.acquire_frame(0) as frame:
            assert frame is None


def test_trigger_pause_is_not_a_drop_but_a_missed_pulse_is(clock):
    with open_camera(create_config(trigger={"pin": 33})) as camera:
        fake_camera = Picamera2.open_cameras[0]
        for sequence in (1, 300, 302):
            clock.now_s = fake_camera.first_frame_s + sequence / 30 + 0.02
            fake_camera.deliver_frame(sequence)
        assert camera.dropped_frames == 1


def test_controls_are_converted_to_their_declared_types():
    controls = {"awbenable": "False", "ColourGains": ["2", "1.5"], "ScalerCrop": ["0", "0", "640", "360"]}
    with open_camera(create_config(fps=50, exposure_ms=1.5, gain=2, controls=controls)):
        expected = {"AwbEnable": False, "ColourGains": (2.0, 1.5), "ScalerCrop": (0, 0, 640, 360)}
        expected |= {"FrameDurationLimits": (20_000, 20_000), "ExposureTime": 1500, "AnalogueGain": 2.0}
        assert repr(Picamera2.open_cameras[0].controls) == repr(expected)
    with open_camera(create_config(lock_exposure=False)):
        assert list(Picamera2.open_cameras[0].controls) == ["FrameDurationLimits"]


def test_12_megapixel_stills_use_fewer_buffers():
    with open_camera(create_config(width_px=4056, height_px=3040, fps=1)) as camera:
        assert wait_for_frame(camera, lambda frame: frame.get_luma().shape) == (3040, 4056)
        assert len(Picamera2.open_cameras[0].buffers) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width_px": 321}, "even dimensions"),
        ({"width_px": 321, "pixel_format": "BGR"}, "nearest supported mode is 320x180"),
        ({"width_px": 4608}, "nearest supported mode is 4056x180"),
        ({"fps": 90}, "nearest fps is 62.5"),
        ({"exposure_ms": 0.01}, "nearest exposure_ms is 0.06"),
        ({"gain": 30}, "from 1 to 22"),
        ({"controls": {"AfMod": 0}}, "Did you mean AfMode"),
        ({"controls": {"AfMode": 0.5}}, "whole number from 0 to 2"),
        ({"controls": {"AfMode": "manual"}}, "Give a number"),
        ({"controls": {"ExposureTime": 100}}, "already follows"),
    ],
)
def test_setting_that_libcamera_would_adjust_is_refused(options, message):
    with pytest.raises(InputError, match=message), open_camera(create_config(**options)):
        pass


def test_missing_camera_busy_camera_and_missing_library_are_reported(monkeypatch):
    with pytest.raises(MachineFault, match="libcamera finds 1"), open_camera(create_config(device="1")):
        pass
    with (
        open_camera(create_config()),
        pytest.raises(MachineFault, match=r"busy.*other program"),
        open_camera(create_config()),
    ):
        pass
    monkeypatch.setitem(sys.modules, "picamera2", None)
    with pytest.raises(InputError, match="python3-picamera2"), open_camera(create_config()):
        pass


def test_error_on_the_library_thread_reaches_the_caller():
    with pytest.raises(MachineFault, match="No such device"), open_camera(create_config()) as camera:
        Picamera2.open_cameras[0].is_broken = True
        Picamera2.open_cameras[0].deliver_frame(1)
        wait_for_frame(camera)
    with open_camera(create_config()) as camera:
        assert camera.received_frames == 1


@pytest.mark.parametrize("mode", [0, 1])
def test_imx296_trigger_mode_must_match_the_config(tmp_path, mode):
    (tmp_path / "imx296/parameters").mkdir(parents=True)
    (tmp_path / "imx296/parameters/trigger_mode").write_text(f"{mode}\n")
    triggers = (None, {"pin": 33})
    with open_camera(create_config(trigger=triggers[mode])) as camera:
        assert camera.received_frames == 1
    with (
        pytest.raises(InputError, match=f"write {1 - mode} to"),
        open_camera(create_config(trigger=triggers[1 - mode])),
    ):
        pass
