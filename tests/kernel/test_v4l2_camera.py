"""The V4L2 driver against a real kernel. Emulated timings mean nothing, so only orders and counts are asserted."""

import mmap
import os
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from edge.config.camera import CameraConfig
from edge.core.errors import InputError, MachineFault
from edge.sources import monitor
from edge.sources.drivers import open_camera
from edge.sources.stream import StreamReader
from support.cameras import create_camera_config, wait_for_frame

WHITE, BLACK, RED = 6, 5, 7  # vivid's test patterns; it starts on colour bars
NO_TEXT = 2


def create_config(**options):
    return create_camera_config("v4l2", **{"device": "/dev/video0", "lock_exposure": False, "fps": 25} | options)


def find_mapped_file(array):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return line.split()[-1]


def allocate_pages(size_bytes):
    return np.frombuffer(mmap.mmap(-1, size_bytes), np.uint8)


def read_sequences(camera, frame_count):
    return [wait_for_frame(camera).sequence for _ in range(frame_count)]


@pytest.mark.parametrize("pixel_format", ["YUYV", "NV12", "GREY", "BGR"])
def test_frame_is_a_view_of_the_kernel_buffer_with_correct_levels(vivid, pixel_format):
    for pattern, level in ((WHITE, 255), (BLACK, 0)):
        vivid.set_controls(test_pattern=pattern, osd_text_mode=NO_TEXT, quantization=1 if pixel_format == "GREY" else 0)
        with open_camera(create_config(pixel_format=pixel_format)) as camera:
            mapped_path, luma = wait_for_frame(
                camera, lambda frame: (find_mapped_file(frame.buffer), frame.get_luma().copy())
            )
        assert (mapped_path, luma.shape) == (vivid.path, (180, 320))
        assert np.abs(luma.astype(int) - level).max() <= 1


@pytest.mark.parametrize(("pixel_format", "quantization"), [("YUYV", 1), ("YUYV", 2), ("NV12", 1), ("BGR", 0)])
def test_colour_is_correct_in_both_ranges(vivid, pixel_format, quantization):
    vivid.set_controls(test_pattern=RED, osd_text_mode=NO_TEXT, quantization=quantization)
    with open_camera(create_config(pixel_format=pixel_format)) as camera:
        assert camera.limited_range == (quantization == 2)
        assert wait_for_frame(camera, lambda frame: frame.get_bgr().mean(axis=(0, 1))) == pytest.approx(
            (0, 0, 255), abs=3
        )


def test_userptr_fills_the_allocated_memory(vivid):
    vivid.set_controls(test_pattern=WHITE, osd_text_mode=NO_TEXT)
    allocations = []
    with open_camera(
        create_config(), lambda size_bytes: allocations.append(allocate_pages(size_bytes)) or allocations[0]
    ) as camera:
        results = [
            wait_for_frame(
                camera,
                lambda frame: (
                    np.shares_memory(frame.buffer, allocations[0]),
                    frame.get_luma().min(),
                    frame.buffer.ctypes.data,
                ),
            )
            for _ in range(10)
        ]
    shared, min_levels, addresses = zip(*results, strict=True)
    assert (camera.transfer_method, len(allocations), set(shared)) == ("V4L2 USERPTR", 1, {True})
    assert min(min_levels) >= 254
    assert len(set(addresses)) > 1
    assert not any(address % mmap.PAGESIZE for address in addresses)


def test_unwritable_memory_falls_back_to_mmap(vivid):
    def allocate_read_only(size_bytes):
        return np.frombuffer(mmap.mmap(-1, size_bytes, prot=mmap.PROT_READ), np.uint8)

    for options, allocate in (({}, allocate_read_only), ({"memory": "mmap"}, allocate_pages)):
        with open_camera(create_config(**options), allocate) as camera:
            assert (camera.transfer_method, wait_for_frame(camera, lambda frame: find_mapped_file(frame.buffer))) == (
                "V4L2 mmap",
                vivid.path,
            )


def test_frames_missed_during_a_consumer_pause_are_not_counted_as_dropped(vivid):
    with open_camera(create_config(fps=10)) as camera:
        before = wait_for_frame(camera)
        time.sleep(2)
        resumed_s = time.monotonic()
        after = wait_for_frame(camera)
        assert after.exposed_at_s > resumed_s - 0.1
        assert after.sequence >= before.sequence + 19
        assert camera.dropped_frames < 5  # 12 had no free buffer; vivid itself skips one when the host preempts it


def test_consumer_pause_is_not_a_stall_but_a_stall_during_it_is(vivid, monkeypatch):
    monkeypatch.setattr(monitor, "FRAME_TIMEOUT_S", 0.7)
    with closing(
        monitor.CameraMonitor(lambda: open_camera(create_config()), create_config(), time.monotonic)
    ) as camera:
        wait_for_frame(camera)
        time.sleep(1.5)
        assert wait_for_frame(camera)
        time.sleep(0.5)
        vivid.set_controls(percentage_of_dropped_buffers=100)
        with pytest.raises(MachineFault, match="stopped sending"):
            read_sequences(camera, 2)


def test_newest_queued_frame_is_returned(vivid):
    with open_camera(create_config(fps=5)) as camera:
        before = wait_for_frame(camera)
        time.sleep(0.7)
        with camera.acquire_frame(0) as frame:
            assert frame.sequence >= before.sequence + 3
        with camera.acquire_frame(0) as again:
            assert again is None or again.sequence > frame.sequence
        time.sleep(0.3)
        with camera.acquire_frame(time.monotonic() + 60) as early:
            assert early is None
        assert camera.last_frame_s > frame.exposed_at_s
        assert camera.dropped_frames == 0


def test_buffers_that_the_driver_drops_are_counted(vivid):
    with open_camera(create_config()) as camera:
        first = wait_for_frame(camera).sequence
        dropped, received = camera.dropped_frames, camera.received_frames
        vivid.set_controls(percentage_of_dropped_buffers=50)
        last = read_sequences(camera, 20)[-1]
        dropped, received = camera.dropped_frames - dropped, camera.received_frames - received
    assert dropped == last - first - received
    assert dropped >= 3


def test_buffer_with_the_error_flag_is_dropped(vivid):
    with open_camera(create_config(fps=5)) as camera:
        sequence_numbers = read_sequences(camera, 1)
        vivid.set_controls(inject_v4l2_buf_flag_error=1)
        sequence_numbers += read_sequences(camera, 3)
        assert camera.dropped_frames == 1
    assert sequence_numbers[-1] - sequence_numbers[0] >= 4


def test_sequence_continues_across_counter_wraparound(vivid):
    vivid.set_controls(wrap_sequence_number=1)  # it starts 128 short of 2**32
    with open_camera(create_config(fps=60)) as camera:
        sequence_numbers = read_sequences(camera, 1)
        while sequence_numbers[-1] < 140:
            sequence_numbers += read_sequences(camera, 1)
        assert camera._gap_detector._last_sequence_number < 128
    assert all(0 < later - earlier < 100 for earlier, later in pairwise(sequence_numbers))
    assert camera.dropped_frames < 100


def test_timestamps_on_another_clock_are_not_trusted(vivid):
    vivid.set_controls(wrap_timestamp=1)
    with open_camera(create_config(fps=10)) as camera:
        time.sleep(1)
        resumed_s = time.monotonic()
        assert resumed_s - 0.1 < wait_for_frame(camera).exposed_at_s < time.monotonic()
        assert not camera.has_trusted_timestamps


@pytest.mark.parametrize(("timestamp_source", "shift_ms"), [(0, -25), (1, 25)], ids=["end", "start"])
def test_timestamp_source_flag_sets_the_mid_exposure_offset(vivid, timestamp_source, shift_ms):
    vivid.set_controls(timestamp_source=timestamp_source)
    with open_camera(create_config(fps=10, exposure_ms=20, readout_ms=30, delay_ms=150)) as camera:
        timestamps_s = []
        receive_buffer = camera._receive_buffer

        def record_timestamp(capture, *arguments, **options):
            timestamps_s.append(capture.timestamp_s)
            receive_buffer(capture, *arguments, **options)

        camera._receive_buffer = record_timestamp
        time.sleep(0.15)
        assert wait_for_frame(camera).exposed_at_s - timestamps_s[-1] == pytest.approx((shift_ms - 150) / 1000)
        assert camera.has_trusted_timestamps


def test_controls_and_gain_reach_the_camera(vivid):
    vivid.set_controls(test_pattern=BLACK, osd_text_mode=NO_TEXT)
    controls = {"Brightness": "228", "horizontal_flip": "true", "integer_64_bits": str(-(2**40) - 5)}
    with open_camera(create_config(gain=77, controls=controls)) as camera:
        assert wait_for_frame(camera, lambda frame: frame.get_luma().min()) > 80
    assert (vivid.get_control("gain_automatic"), vivid.get_control("gain"), vivid.get_control("horizontal_flip")) == (
        0,
        77,
        1,
    )
    assert vivid.get_control("integer_64_bits") == -(2**40) - 5


def test_unsupported_setting_is_refused_with_the_alternatives(vivid):
    cases = [
        ({"width_px": 800, "height_px": 600}, "cannot capture 800x600 at 25 fps.*320x180, 640x360"),
        ({"fps": 27}, "YUYV at 1, 2, 4, 5, 10, 12.5, 15, 25, 30"),
        ({"pixel_format": "mjpg"}, "in MJPEG. At that size it offers YUYV"),
        ({"lock_exposure": True}, "cannot lock its exposure.*lock_exposure: false"),
        ({"gain": 256}, "from 0 to 255"),
        ({"gain": 5, "controls": {"gain": 6}}, "already follows"),
        ({"controls": {"brightnes": 1}}, "Did you mean brightness"),
        ({"controls": {"brightness": "1,5"}}, "whole number from 0 to 255"),
        ({"controls": {"gain_automatic": 1, "gain": 9}}, "automatic mode off"),
        ({"controls": {"menu": 2}}, "refuses 2 for menu"),
        ({"device": "/dev/null"}, "not a V4L2 camera"),
    ]
    for options, message in cases:
        with pytest.raises(InputError, match=message), open_camera(create_config(**options)):
            pass


def test_triggered_camera_accepts_any_faster_mode(vivid):
    with open_camera(create_config(fps=27, trigger={"pin": 33})) as camera:
        assert wait_for_frame(camera)
    with pytest.raises(InputError, match="at 90 fps"), open_camera(create_config(fps=90, trigger={"pin": 33})):
        pass


@pytest.mark.parametrize("allocate", [None, allocate_pages])
def test_unplugging_is_a_named_fault_and_the_camera_reopens(vivid, allocate):
    with (
        pytest.raises(MachineFault, match="has been unplugged") as fault,
        open_camera(create_config(), allocate) as camera,
    ):
        retained_frame = wait_for_frame(camera)
        wait_for_frame(camera, lambda _: vivid.unplug())
        read_sequences(camera, 10)
    with open_camera(create_config(), allocate) as camera:  # though the fault and a frame are still held
        assert wait_for_frame(camera)
    assert fault.value and retained_frame


@pytest.mark.parametrize("control_name", ["inject_fatal_streaming_error", "inject_vidioc_qbuf_error"])
def test_driver_error_is_a_fault_and_a_retained_view_does_not_block_reopening(vivid, control_name):
    with pytest.raises(MachineFault, match="its driver reports an error"), open_camera(create_config()) as camera:
        view = wait_for_frame(camera, lambda frame: frame.buffer)
        vivid.set_controls(**{control_name: 1})
        read_sequences(camera, 10)
    with open_camera(create_config()) as camera:
        assert wait_for_frame(camera)
    assert view.max() > 0


@pytest.mark.parametrize("control_name", ["inject_vidioc_reqbufs_error", "inject_vidioc_streamon_error"])
def test_failed_start_leaks_no_descriptor(vivid, control_name):
    vivid.set_controls(**{control_name: 1})
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    with pytest.raises(MachineFault, match="its driver reports an error"), open_camera(create_config()):
        pass
    assert len(list(Path("/proc/self/fd").iterdir())) == descriptors


def test_second_open_fails_without_affecting_the_first(vivid):
    with open_camera(create_config()) as camera:
        with (
            pytest.raises(MachineFault, match="another program"),
            open_camera(create_config(controls={"brightness": 9})),
        ):
            pass
        assert wait_for_frame(camera)
    assert vivid.get_control("brightness") == 128


def test_missing_or_forbidden_device_is_reported(vivid):
    with pytest.raises(MachineFault, match="/dev/video7: there is no such"), open_camera(create_config(device="7")):
        pass
    os.seteuid(65534)
    try:
        with pytest.raises(MachineFault, match="video group"), open_camera(create_config()):
            pass
    finally:
        os.seteuid(0)


def test_multi_planar_device_is_refused(vivid):
    vivid.load("multiplanar=2")
    with pytest.raises(InputError, match="multi-planar"), open_camera(create_config()):
        pass


def test_8_megapixel_still_at_1_fps(vivid):
    with open_camera(create_config(width_px=3840, height_px=2160, fps=1, pixel_format="NV12")) as camera:
        assert wait_for_frame(camera, lambda frame: frame.buffer.shape) == (3240, 3840)
        assert len(camera._ring) == 4


def test_stream_reader_backlog_outlives_the_device(vivid):
    reader = StreamReader(Path("/dev/video0"), CameraConfig(width_px=320, height_px=180, fps=25))
    frames = reader.read_frames()
    first_frame = next(frames).copy()
    time.sleep(1)
    reader.stop_receiving()
    time.sleep(0.5)  # the receiving thread closes the device
    later_frames = [frame.copy() for frame in frames]
    assert later_frames and reader.loss_message is None
    assert all(first.exposed_at_s < second.exposed_at_s for first, second in pairwise([first_frame, *later_frames]))
    assert later_frames[-1].buffer.shape == (180, 320, 3) and np.ptp(later_frames[-1].get_luma()) > 150
    with pytest.raises(InputError, match=r"/dev/video7.*No such file"):
        next(StreamReader(Path("/dev/video7"), CameraConfig()).read_frames())
