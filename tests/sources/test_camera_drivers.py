"""Shared driver logic, and the V4L2 behaviour that vivid lacks: a UVC webcam's JPEGs, timestamps and exposure."""

import ctypes
import errno
import mmap
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.config.load import load_config
from edge.core.errors import InputError, MachineFault
from edge.sources.drivers import open_camera, v4l2, v4l2_device, videodev
from edge.sources.drivers.timestamps import FrameGapDetector, TimestampValidator
from edge.tools.profiling import sources
from support.cameras import create_camera_config, install_fake_clock, wait_for_frame

JPEG = cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 256, (180, 320), np.uint8))[1].tobytes()
YUYV = bytes([235, 128]) * 320 * 180
BUFFER_BYTES = 64 * mmap.PAGESIZE
UVC_FLAGS = videodev.BUF_FLAG_TIMESTAMP_MONOTONIC | videodev.BUF_FLAG_TSTAMP_SRC_SOE


def test_bindings_match_the_kernel_header(tmp_path):
    if not (shutil.which("cc") and Path("/usr/include/linux/videodev2.h").exists()):
        pytest.skip("needs a C compiler and Linux's headers")
    expected_values = {}

    def record_layout(struct, struct_type, path="", start=0):
        for name, field_type in struct_type._fields_:
            if not name.startswith("_"):
                offset = start + getattr(struct_type, name).offset
                expected_values[f"offsetof({struct}, {path}{name})"] = offset
                expected_values[f"sizeof((({struct}*)0)->{path}{name})"] = ctypes.sizeof(field_type)
                if hasattr(field_type, "_fields_"):
                    record_layout(struct, field_type, f"{path}{name}.", offset)

    for name, value in vars(videodev).items():
        if name.isupper():
            expected_values[name if name.startswith("VIDIOC") else f"V4L2_{name}"] = value
        elif hasattr(value, "_fields_") and not name.startswith("_"):
            struct = "struct v4l2" + re.sub("([A-Z])", r"_\1", name).lower()
            expected_values[f"sizeof({struct})"] = ctypes.sizeof(value)
            record_layout(struct, value)
    checks = [
        f'_Static_assert({expression} == {value}u, "{expression}");' for expression, value in expected_values.items()
    ]
    (tmp_path / "check.c").write_text("\n".join(["#include <stddef.h>", "#include <linux/videodev2.h>", *checks]))
    result = subprocess.run(["cc", "-fsyntax-only", tmp_path / "check.c"], capture_output=True, text=True)
    assert (len(expected_values) > 200, result.returncode) == (True, 0), result.stderr


class FakeWebcam:
    """Emulate uvcvideo's ioctls. The buffers are pages of a regular file."""

    def __init__(self, path, clock):
        self.path = path
        self.clock = clock
        self.queued = []
        self.filled = []
        self.sequence = 0
        path.write_bytes(bytes(8 * BUFFER_BYTES))
        self.exposures = ()  # the supported values, whatever step it reports
        self.fps_by_fourcc = {videodev.PIX_FMT_YUYV: 10, videodev.PIX_FMT_MJPEG: 30}
        self.controls = {
            videodev.CID_GAIN: (b"Gain", 0, 100),
            videodev.CID_EXPOSURE_AUTO: (b"Auto Exposure", 0, 3),
            videodev.CID_EXPOSURE_ABSOLUTE: (b"Exposure Time, Absolute", 3, 2047),
            videodev.CID_EXPOSURE_AUTO_PRIORITY: (b"Exposure, Dynamic Framerate", 0, 1),
        }
        self.values = dict(zip(self.controls, (0, 3, 250, 1), strict=True))
        self.on_start = lambda: self.transmit_frame(JPEG if self.fourcc == videodev.PIX_FMT_MJPEG else YUYV)

    def transmit_frame(self, content, age_s=0.0, flags=UVC_FLAGS):
        buffer = self.queued.pop(0)
        with self.path.open("r+b") as file:
            file.seek(buffer * BUFFER_BYTES)
            file.write(content)
        self.filled.append((buffer, len(content), flags, self.sequence, self.clock.now_s - age_s))
        self.sequence += 1

    def ioctl(self, _, request, argument):
        name = next(name for name, value in vars(videodev).items() if name.startswith("VIDIOC") and value == request)
        if error_number := getattr(self, name.removeprefix("VIDIOC_").lower(), lambda _: 0)(argument):
            raise OSError(error_number, errno.errorcode[error_number])

    def querycap(self, capability):
        capability.driver, capability.device_caps = b"uvcvideo", videodev.CAP_VIDEO_CAPTURE | videodev.CAP_STREAMING

    def s_fmt(self, request):
        pix = request.fmt.pix
        self.fourcc = pix.pixelformat = (
            pix.pixelformat if pix.pixelformat in self.fps_by_fourcc else videodev.PIX_FMT_YUYV
        )
        pix.bytesperline = 640 if self.fourcc == videodev.PIX_FMT_YUYV else 0
        pix.sizeimage = BUFFER_BYTES

    def s_parm(self, request):
        request.parm.capture.timeperframe = videodev.Fract(1, self.fps_by_fourcc[self.fourcc])

    def query_ext_ctrl(self, control):
        previous_id = control.id ^ videodev.CTRL_FLAG_NEXT_CTRL
        control.id = next(
            (control_id for control_id in self.controls if control_id == control.id or control_id > previous_id), 0
        )
        if not control.id:
            return errno.EINVAL
        control.name, control.minimum, control.maximum = self.controls[control.id]
        if control.id == videodev.CID_EXPOSURE_ABSOLUTE and self.values[videodev.CID_EXPOSURE_AUTO] != 1:
            control.flags = videodev.CTRL_FLAG_INACTIVE

    def s_ext_ctrls(self, batch):
        entry = videodev.ExtControl.from_address(batch.controls)
        self.values[entry.id] = entry.value // 2 * 2 if entry.id == videodev.CID_GAIN else entry.value
        if entry.id == videodev.CID_EXPOSURE_ABSOLUTE and self.exposures:
            self.values[entry.id] = min(self.exposures, key=lambda supported: abs(supported - entry.value))

    def g_ext_ctrls(self, batch):
        entry = videodev.ExtControl.from_address(batch.controls)
        entry.value = self.values[entry.id]

    def querybuf(self, buffer):
        buffer.m.offset, buffer.length = buffer.index * BUFFER_BYTES, BUFFER_BYTES

    def qbuf(self, buffer):
        self.queued.append(buffer.index)

    def streamon(self, _):
        self.on_start()

    def dqbuf(self, buffer):
        if not self.filled:
            return errno.EAGAIN
        buffer.index, buffer.bytesused, buffer.flags, buffer.sequence, timestamp_s = self.filled.pop(0)
        buffer.timestamp.tv_sec, buffer.timestamp.tv_usec = divmod(round(timestamp_s * 1e6), 1_000_000)


@pytest.fixture
def webcam(tmp_path, monkeypatch):
    webcam = FakeWebcam(tmp_path / "video0", install_fake_clock(monkeypatch))
    monkeypatch.setattr(v4l2_device, "ioctl", webcam.ioctl)
    monkeypatch.setattr(v4l2, "UVC_HARDWARE_TIMESTAMPS_PATH", tmp_path / "hwtimestamps")
    webcam.open = lambda allocate=None, **options: open_camera(
        create_camera_config("v4l2", device=str(webcam.path), **options), allocate
    )
    return webcam


def test_exposure_and_frame_rate_are_locked_by_default(webcam):
    with webcam.open(exposure_ms=1.5, gain=40):
        assert list(webcam.values.values()) == [40, videodev.EXPOSURE_MANUAL, 15, 0]


@pytest.mark.parametrize(
    ("options", "message"), [({"exposure_ms": 0.1}, "nearest exposure_ms is 0.3"), ({"gain": 41}, "rounds 41 to 40")]
)
def test_setting_that_the_camera_would_adjust_is_refused(webcam, options, message):
    with pytest.raises(InputError, match=message), webcam.open(**options):
        pass


def test_nearest_discrete_exposure_is_accepted_within_tolerance(webcam):
    webcam.exposures = (9, 19, 39, 78, 156)
    with webcam.open(exposure_ms=2):
        assert webcam.values[videodev.CID_EXPOSURE_ABSOLUTE] == 19
    with pytest.raises(InputError, match=r"nearest exposure_ms is 3\.9"), webcam.open(exposure_ms=3):
        pass


def test_mjpeg_is_the_fallback_for_the_frame_rate_and_uses_no_gpu_memory(webcam):
    with webcam.open(allocate=pytest.fail, fps=30) as camera:
        assert wait_for_frame(camera, lambda frame: (frame.pixel_format, frame.get_luma().shape)) == (
            "MJPEG",
            (180, 320),
        )
    with webcam.open(fps=10) as camera:
        assert wait_for_frame(camera, lambda frame: (frame.pixel_format, frame.get_luma().min())) == ("YUYV", 255)


@pytest.mark.parametrize(
    ("fps", "content", "is_complete"),
    [
        (30, JPEG + bytes(5000), True),
        (30, JPEG[:9000], False),
        (30, JPEG[900:], False),
        (30, b"", False),
        (10, YUYV[:-1], False),
    ],
    ids=["padded", "truncated", "no start", "empty", "short yuyv"],
)
def test_partial_frame_is_dropped_and_the_previous_frame_is_returned(webcam, fps, content, is_complete):
    with webcam.open(fps=fps) as camera:
        webcam.transmit_frame(content)
        assert (wait_for_frame(camera).sequence, camera.dropped_frames) == (is_complete, not is_complete)
        assert len(webcam.queued) == 8


@pytest.mark.parametrize(("hardware_timestamps", "shift_ms"), [("0\n", -1 + 10), ("1\n", 1 + 10)])
def test_uvc_exposure_start_flag_is_trusted_only_with_hardware_timestamps(webcam, hardware_timestamps, shift_ms):
    v4l2.UVC_HARDWARE_TIMESTAMPS_PATH.write_text(hardware_timestamps)
    with webcam.open(exposure_ms=2, readout_ms=20) as camera:
        webcam.transmit_frame(JPEG, age_s=0.03)
        assert wait_for_frame(camera).exposed_at_s == pytest.approx(
            webcam.clock.now_s - 0.03 + shift_ms / 1000, abs=1e-5
        )


@pytest.mark.parametrize("timestamp_options", [{"flags": 0, "age_s": 0.1}, {"age_s": -20}, {"age_s": 20}])
def test_frame_with_untrusted_timestamp_needs_an_accurate_arrival_time(webcam, timestamp_options):
    with webcam.open(exposure_ms=2) as camera:
        wait_for_frame(camera)
        webcam.clock.now_s += 0.06
        webcam.transmit_frame(JPEG, **timestamp_options)
        with camera.acquire_frame(0) as frame:
            assert frame is None
        webcam.clock.now_s += 0.002
        webcam.transmit_frame(JPEG, **timestamp_options)
        assert wait_for_frame(camera).exposed_at_s == pytest.approx(webcam.clock.now_s - 0.001 - 0.001, abs=1e-5)
        assert (camera.has_trusted_timestamps, camera.dropped_frames) == (False, 0)


def test_persistently_late_frames_raise_a_fault(webcam):
    with webcam.open() as camera, pytest.raises(MachineFault, match=r"arrive 5\d\d ms after"):
        webcam.clock.now_s += 1
        for _ in range(40):
            with camera.acquire_frame(0) as frame:
                assert frame is None
            webcam.clock.now_s += 1 / 30
            webcam.transmit_frame(JPEG, age_s=0.6)


def test_first_frame_timeout_applies_only_without_a_trigger(webcam):
    webcam.on_start = lambda: None
    with pytest.raises(MachineFault, match="no frame in 7 s"), webcam.open():
        pass
    with webcam.open(trigger={"pin": 33}) as camera, camera.acquire_frame(0) as frame:
        assert frame is None


def test_bench_reads_a_device_without_changing_its_exposure(webcam, machine):
    webcam.on_start = lambda: webcam.transmit_frame(
        cv2.imencode(".jpg", 255 * np.tri(480, 640, dtype=np.uint8))[1].tobytes()
    )
    camera = sources.override_camera_device(machine, webcam.path).camera
    with closing(sources.read_camera_frames(camera)) as frames:
        assert next(frames).get_luma().shape == (480, 640)
    assert webcam.values[videodev.CID_EXPOSURE_ABSOLUTE] == 250


@given(st.integers(0, 2**32 - 1) | st.integers(2**32 - 50, 2**32 - 1), st.lists(st.integers(1, 1000), max_size=20))
def test_gaps_are_detected_across_counter_wraparound(first, steps):
    detector = FrameGapDetector(1 / 30)
    assert [detector.count_frames_by_sequence(int(sequence) % 2**32) for sequence in np.cumsum([first, *steps])] == [
        1,
        *steps,
    ]


def test_duplicate_of_a_skipped_frame_is_flagged(webcam):
    first, second = (np.random.default_rng(seed).bytes(len(YUYV)) for seed in (1, 2))
    with webcam.open(fps=10) as camera:
        duplicate_flags = []
        for contents in ([first, first], [second], [first]):
            for content in contents:
                webcam.transmit_frame(content)
            duplicate_flags.append(wait_for_frame(camera, lambda frame: frame.is_duplicate))
    assert duplicate_flags == [True, False, True]


def test_stuck_or_reset_counter_reports_no_dropped_frames():
    detector = FrameGapDetector(1 / 30)
    assert [detector.count_frames_by_sequence(sequence) for sequence in (0, 0, 1, 3_000_000_000, 0, 1)] == [1] * 6


@given(st.integers(0, 1000), st.floats(0.99, 1.01))
def test_gaps_are_detected_in_timestamps_with_drift_and_jitter(seed, drift):
    rng = np.random.default_rng(seed)
    detector = FrameGapDetector(1 / 30)
    steps = rng.choice([1, 2, 4], 500, p=[0.96, 0.03, 0.01])
    late = rng.uniform(0, 0.05, 500) + 0.6 * (np.arange(500) % 25 == 24)
    assert [detector.count_frames_by_time(time_s) for time_s in (np.cumsum(steps) * drift + late) / 30][1:] == list(
        steps[1:]
    )


def test_old_timestamp_stays_trusted_and_offset_clock_stays_untrusted():
    same_clock, offset_clock = TimestampValidator(100, 0.03), TimestampValidator(100, 0.03)
    assert [same_clock.validate_timestamp(*times_s) for times_s in ((100.1, 100.12), (100.2, 160))] == [True, True]
    assert [offset_clock.validate_timestamp(now_s - 5, now_s) for now_s in (100.1, 103, 160)] == [False] * 3


def load_source_config(tmp_path, text):
    (tmp_path / "line.yaml").write_text(f"camera:\n  source: {{{text}}}\n")
    return load_config(tmp_path / "line.yaml").camera.source


def test_source_config_accepts_common_spellings(tmp_path):
    source = load_source_config(
        tmp_path, "driver: V4L2, device: 0, pixel_format: mjpg, controls: {a: -3, b: TRUE, c: [1.5, off]}"
    )
    assert (source.driver, source.pixel_format, source.lock_exposure) == ("v4l2", "MJPEG", True)
    assert source.controls == {"a": -3, "b": True, "c": (1.5, "off")}
    assert type(source).model_validate_json(source.model_dump_json()) == source


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("driver: v4l2", "names no device"),
        ("driver: v4l2, device: 0, gain: 1.5", "whole number"),
        ("driver: v4l2, device: 0, pipeline: x", "needs driver: gstreamer"),
        ("driver: v4l2, device: 0, controls: {a: }", "controls.a"),
        ("driver: picamera2, device: /dev/video0", "camera's number"),
        ("driver: picamera2, pixel_format: MJPEG", "only under v4l2"),
        ("driver: picamera2, gain: 0", "1 or more"),
        ("driver: gstreamer, memory: mmap", "v4l2 only"),
        ("driver: gstreamer, pixel_format: bgr", "cannot be BGR"),
        ("driver: gstreamer, pipeline: v4l2src", "lock_exposure: false"),
        ("driver: gstreamer, pipeline: v4l2src ! appsink, lock_exposure: false", "End it before"),
        ("driver: gstreamer, pipeline: v4l2src, lock_exposure: false, gain: 2", "a custom pipeline"),
    ],
)
def test_key_that_the_driver_would_ignore_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"line.yaml:2 camera.source.*{message}"):
        load_source_config(tmp_path, text)
