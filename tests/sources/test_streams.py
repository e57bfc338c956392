"""Live streams: URLs, frame times, and the reader against an MJPEG server on loopback."""

import socket
import threading
import time
import traceback
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.config.camera import CameraConfig
from edge.config.stream_url import parse_stream_url, redact_url, redact_urls_in_text
from edge.core.errors import InputError
from edge.sources import stream
from edge.sources.frame_quality import FrameCounter
from edge.sources.stream import StreamReader
from edge.sources.stream_clock import StreamClock
from support.mjpeg_server import STANDARD_HEADER, encode_jpeg, serve_mjpeg

LEVELS = list(range(10, 250, 8))
JPEGS = [encode_jpeg(np.full((48, 64, 3), level, np.uint8)) for level in LEVELS]


def create_reader(host, **options):
    return StreamReader(parse_stream_url(f"http://{host}/video"), CameraConfig(), **options)


def read_levels(reader):
    return [int(frame.get_luma().mean().round()) for frame in reader.read_frames()]


@given(st.text("aZ1@:/?#%&= é", max_size=6), st.text("aZ1@:/?#%&= é", max_size=6))
def test_any_password_is_either_sent_to_the_host_or_refused_and_never_shown(prefix, suffix):
    password = f"{prefix}hunter{suffix}"
    text = f"rtsp://admin:{password}@camera:554/live"
    assert redact_url(text) in ("rtsp://camera:554", "(not stored)")
    if redact_url(text) != "(not stored)":
        url = parse_stream_url(text)
        parts = urlsplit(url.full_url)
        assert (parts.hostname, parts.path, unquote(parts.password)) == ("camera", "/live", unquote(password))
        assert "hunter" not in repr(url)


@pytest.mark.parametrize(
    "text",
    [
        "http://camera/videostream.cgi?user=admin&pwd=hunter2",
        "RTSP://camera/user=admin_password=hunter2_channel=1",
        "rtsp://camera/live?password=x@hunter2",
        "rtsp://admin:hunter2",
        "rtsp:/admin:hunter2@camera/live",
    ],
)
def test_password_outside_the_user_field_is_not_shown(text):
    assert "hunter2" not in redact_url(text) + redact_urls_in_text(f"There is no file at {text}.")


def test_url_without_credentials_stays_in_a_message():
    assert redact_urls_in_text("Open http://localhost:8080/lots.") == "Open http://localhost:8080/lots."


@pytest.mark.parametrize("fps", [4, 10, 30, 120])
@pytest.mark.parametrize("burst_s", [0, 0.4])
def test_untimed_frames_follow_real_time_without_false_gaps(fps, burst_s):
    clock, counter = StreamClock(30), FrameCounter()
    arrivals_s = np.arange(600) / fps + np.random.default_rng(0).uniform(0, 0.9 / fps, 600)
    arrivals_s = np.ceil(arrivals_s / burst_s) * burst_s if burst_s else arrivals_s
    times_s = [clock.assign_time_s(None, 500 + arrived_s) for arrived_s in arrivals_s]
    assert {counter.count_intervals(time_s) for time_s in times_s} == {1}
    assert min(np.diff(times_s)) > 0
    assert times_s[-1] == pytest.approx(599 / fps, abs=0.5)


def test_stall_of_an_untimed_stream_is_a_gap():
    clock = StreamClock(30)
    times_s = [clock.assign_time_s(None, index / 30 + 3 * (index >= 50)) for index in range(100)]
    assert times_s[50] - times_s[49] == pytest.approx(3.03, abs=0.05)


def test_timestamps_are_followed_across_a_gap_and_a_clock_reset():
    clock = StreamClock(30)
    timestamps_s = [None, 70.0, 70.1, 70.2, 71.2, 0.0, 0.1, 9000.0]
    times_s = [clock.assign_time_s(timestamp_s, 5.0) for timestamp_s in timestamps_s]
    assert np.diff(times_s) == pytest.approx([1 / 30, 0.1, 0.1, 1, 0.1, 0.1, 0.1])


@pytest.mark.parametrize("ending", ["close", "boundary"])
@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(
    "part_header",
    [
        STANDARD_HEADER,
        b"--frame\r\nContent-Type: image/jpeg\r\n\r\n",
        b"\r\n--frame\r\ncontent-length: %(length)d\r\ncontent-type: image/jpeg\r\nX-Timestamp: 1.5\r\n\r\n",
        b"--frame\r\nContent-Length: %(length)d\r\n\r\n",
        b"frame\r\nContent-Type: image/jpg\r\n\r\n",
    ],
)
def test_every_frame_is_read_from_each_kind_of_server(part_header, is_chunked, ending):
    with serve_mjpeg(JPEGS, part_header=part_header, is_chunked=is_chunked, ending=ending) as host:
        reader = create_reader(host)
        assert read_levels(reader) == pytest.approx(LEVELS, abs=1)
    assert (reader.loss_message, reader.corrupt_count) == (None, 0)


def test_corrupt_frame_is_skipped_and_a_new_size_is_scaled():
    jpegs = [*JPEGS[:10], b"\xff\xd8\xff\xd9", encode_jpeg(np.full((96, 128, 3), 77, np.uint8))]
    with serve_mjpeg(jpegs) as host:
        reader = create_reader(host)
        frames = [frame.copy() for frame in reader.read_frames()]
    assert [frame.buffer.shape for frame in frames] == [(48, 64, 3)] * 11
    assert all(first.exposed_at_s < second.exposed_at_s for first, second in pairwise(frames))
    assert reader.corrupt_count == 1


def test_full_backlog_holds_the_sender_back_and_loses_no_frame(monkeypatch):
    monkeypatch.setattr(stream, "MAX_BACKLOG_PACKETS", 2)
    with serve_mjpeg(JPEGS) as host:
        reader = create_reader(host)
        frames = reader.read_frames()
        next(frames)
        while not reader.has_overflowed:
            time.sleep(0.005)
        assert len(list(frames)) == len(JPEGS) - 1


@pytest.mark.parametrize("ending", ["reset", "hold"])
def test_lost_connection_keeps_the_frames_and_is_reported(monkeypatch, ending):
    monkeypatch.setattr(stream, "TIMEOUT_S", 2 if ending == "hold" else 10)
    is_read = threading.Event()

    def send_frames():
        yield from JPEGS
        is_read.wait()

    with serve_mjpeg(send_frames(), ending=ending) as host:
        reader = create_reader(f"admin:hunter2@{host}")
        frames = reader.read_frames()
        for _ in JPEGS[1:]:  # the demuxer holds the last frame until the stream ends
            next(frames)
        is_read.set()
        assert len(list(frames)) == 1
    assert f"The connection to http://{host} was lost" in reader.loss_message


@pytest.mark.parametrize("part_header", [STANDARD_HEADER, b"--frame\r\nContent-Type: image/jpeg\r\n\r\n"])
def test_gap_is_between_the_frames_around_a_stall(part_header):
    def send_frames():
        yield from JPEGS[:20]
        time.sleep(1)
        yield from JPEGS[20:23]  # too few for a burst

    with serve_mjpeg(send_frames(), part_header=part_header) as host:
        times_s = [frame.exposed_at_s for frame in create_reader(host).read_frames()]
    assert np.argmax(np.diff(times_s)) == 19


def test_stall_that_a_burst_makes_up_for_is_no_gap():
    clock = StreamClock(30, is_followed_by_burst=lambda _: True)
    times_s = [clock.assign_time_s(None, float(index // 30)) for index in range(300)]
    assert max(np.diff(times_s)) < 0.1


def test_duration_ends_a_stream_that_has_gone_silent():
    with serve_mjpeg(JPEGS, ending="hold") as host:
        reader = create_reader(host, duration_s=0.5)
        assert read_levels(reader)[0] == LEVELS[0]
    assert reader.loss_message is None


def test_password_with_reserved_characters_is_accepted():
    with serve_mjpeg(JPEGS, credentials="admin:p#s+s w%rd") as host:
        assert len(read_levels(create_reader(f"admin:p#s+s w%rd@{host}"))) == len(JPEGS)


def test_digest_authentication_is_answered():
    with serve_mjpeg(JPEGS, credentials="admin:hunter2", scheme="Digest") as host:
        assert len(read_levels(create_reader(f"admin:hunter2@{host}"))) == len(JPEGS)


def test_refusal_shows_no_password_even_with_ffmpeg_logging(caplog, capfd):
    password = "hunter" + "2"  # a traceback quotes the source
    caplog.set_level(1)
    av.logging.set_level(av.logging.TRACE)
    try:
        with (
            serve_mjpeg(JPEGS, credentials="admin:other") as host,
            pytest.raises(InputError, match=r"401.*password") as error,
        ):
            read_levels(create_reader(f"admin:{password}@{host}"))
    finally:
        av.logging.set_level(None)
    assert password not in "".join([*traceback.format_exception(error.value), caplog.text, *capfd.readouterr()])


def test_web_page_and_closed_port_are_refused():
    with serve_mjpeg([b"<html></html>"], part_header=b"") as host, pytest.raises(InputError, match="video stream"):
        read_levels(create_reader(host))
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Connection refused"):
            read_levels(create_reader(f"127.0.0.1:{bound_socket.getsockname()[1]}"))
