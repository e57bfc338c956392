"""The camera monitor's timeouts."""

from contextlib import nullcontext
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from edge.config.camera import CameraConfig
from edge.core.errors import MachineFault
from edge.core.frame import Frame, SourceInfo
from edge.sources.monitor import CameraMonitor


def test_stall_timeout_starts_when_the_buffers_are_released():
    """The buffers filled during start-up, so the first frame is five seconds old."""
    frames = iter([Frame.from_image(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8))])
    camera = SimpleNamespace(
        info=SourceInfo(), last_frame_s=0.0, dropped_frames=0, acquire_frame=lambda _s: nullcontext(next(frames, None))
    )
    times_s = iter([5, 5.01, 6.9, 7.1])
    monitor = CameraMonitor(lambda: nullcontext(camera), CameraConfig(), lambda: next(times_s))

    def has_frame():
        with monitor.acquire_frame(0) as frame:
            return frame is not None

    assert [has_frame() for _ in range(3)] == [True, False, False]
    with pytest.raises(MachineFault, match="stopped sending"):
        has_frame()


def poll_camera(info, frame, duration_s):
    """Offer `frame` ten times a second, and return how often the monitor passes it on."""
    camera = SimpleNamespace(info=info, last_frame_s=0.0, dropped_frames=0, acquire_frame=lambda _s: nullcontext(frame))
    monitor = CameraMonitor(lambda: nullcontext(camera), CameraConfig(), count(0, 0.1).__next__)
    frame_count = 0
    for _ in range(10 * duration_s):
        with monitor.acquire_frame(0) as valid_frame:
            frame_count += valid_frame is not None
    return frame_count


def test_identical_frames_are_valid_only_from_a_compressed_source():
    frame = Frame.from_image(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8))
    assert poll_camera(SourceInfo(is_compressed=True), frame, 5) == 50
    with pytest.raises(MachineFault, match="frozen"):
        poll_camera(SourceInfo(), frame, 5)
    with pytest.raises(MachineFault, match="blank"):
        poll_camera(SourceInfo(is_compressed=True), Frame.from_image(np.zeros((64, 64), np.uint8)), 5)


def test_reconnecting_source_gets_a_longer_but_finite_timeout():
    assert poll_camera(SourceInfo(reconnect_timeout_s=10), None, 14) == 0
    with pytest.raises(MachineFault, match="stopped sending"):
        poll_camera(SourceInfo(reconnect_timeout_s=10), None, 16)
