"""Decoding of video files as phones and recorders write them. Metadata variants are made by editing MP4 boxes."""

import json
import os
import socket
import struct
import threading
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from edge.core.errors import InputError
from edge.sources.containers import is_truncated
from edge.sources.video import VideoReader
from support.footage import SyntheticClip

WIDTH, HEIGHT, FRAME_COUNT = 96, 64, 30
KEY_FRAME_INTERVAL = 10
FIXED_POINT_ONE = 1 << 16  # 16.16 fixed point, as in MP4


def draw_image(index):
    frame = np.full((HEIGHT, WIDTH, 3), 40, np.uint8)
    cv2.circle(frame, (15 + 2 * index, 20), 12, (60, 160, 250), -1)
    return frame


def write_video(path):
    codec = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, 30, (WIDTH, HEIGHT))
    for index in range(FRAME_COUNT):
        writer.write(draw_image(index))
    writer.release()
    return path


def edit_track_header(path, offset, *numbers):
    content = bytearray(path.read_bytes())
    struct.pack_into(f">{len(numbers)}i", content, content.rindex(b"tkhd") + offset, *numbers)
    path.write_bytes(content)


def assert_frames_match(video, expected):
    """Compare every frame with `expected(sequence)`, again after the next is read: it must stay valid that long."""
    previous = None
    for frame in video.read_frames():
        for checked in filter(None, (previous, frame)):
            assert np.abs(checked.get_bgr().astype(int) - expected(checked.sequence)).mean() < 3.5
        previous = frame
    assert (previous.sequence + 1, video.count_frames(), video.corruption_message) == (FRAME_COUNT, FRAME_COUNT, None)


@pytest.mark.parametrize("name", ["Förder 带 %d.MP4", "concat:a.mov", "a.avi", "a.mkv"])
def test_any_file_name_and_container_gives_the_same_frames(tmp_path, name):
    assert_frames_match(
        VideoReader(write_video(tmp_path / f"plain{name[-4:].lower()}").rename(tmp_path / name)), draw_image
    )


@pytest.mark.parametrize(("quarter_turns", "cos", "sin"), [(1, 0, 1), (2, -1, 0), (3, 0, -1)])
def test_rotation_metadata_is_applied(tmp_path, quarter_turns, cos, sin):
    edit_track_header(
        path := write_video(tmp_path / "a.mp4"),
        44,
        cos * FIXED_POINT_ONE,
        sin * FIXED_POINT_ONE,
        0,
        -sin * FIXED_POINT_ONE,
        cos * FIXED_POINT_ONE,
    )
    assert_frames_match(VideoReader(path), lambda index: np.rot90(draw_image(index), -quarter_turns))


def test_non_square_pixels_are_resampled(tmp_path):
    edit_track_header(path := write_video(tmp_path / "a.mp4"), 80, 128 * FIXED_POINT_ONE)
    assert_frames_match(VideoReader(path), lambda index: cv2.resize(draw_image(index), (128, HEIGHT)))


def test_variable_frame_rate_gives_each_frame_its_timestamp(tmp_path):
    content = bytearray(write_video(tmp_path / "a.mp4").read_bytes())
    offset = content.rindex(b"stts")
    (ticks,) = struct.unpack_from(">I", content, offset + 16)
    content[offset + 8 : offset + 20] = struct.pack(">5I", 2, 20, ticks // 2, 10, 2 * ticks)
    for box in (b"stts", b"stbl", b"minf", b"mdia", b"trak", b"moov"):
        offset = content.rindex(box) - 4
        struct.pack_into(">I", content, offset, struct.unpack_from(">I", content, offset)[0] + 8)
    (tmp_path / "a.mp4").write_bytes(content)
    times_s = [frame.exposed_at_s for frame in VideoReader(tmp_path / "a.mp4").read_frames()]
    assert np.diff(times_s) == pytest.approx([1 / 60] * 20 + [1 / 15] * 9, abs=1e-3)


def test_only_the_requested_indices_are_returned(tmp_path):
    for frame, index in zip(VideoReader(write_video(tmp_path / "a.mp4")).read_frames({3, 20}), (3, 20), strict=True):
        assert np.abs(frame.get_bgr().astype(int) - draw_image(index)).mean() < 3.5


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv"])
def test_truncated_file_is_refused_and_trailing_data_is_accepted(tmp_path, suffix):
    content = (path := write_video(tmp_path / f"a{suffix}")).read_bytes()
    path.write_bytes(content + b"\0\1\2\3maker's own data")
    assert not is_truncated(path)
    for kept_fraction in (0.5, 0.99):
        path.write_bytes(content[: int(kept_fraction * len(content))])
        with pytest.raises(InputError, match="is cut short"):
            VideoReader(path)


@pytest.mark.parametrize("cpu_count", [2, 8])  # frame threads report decoder errors late
def test_corruption_midway_is_refused_or_skipped(tmp_path, edge_command, monkeypatch, cpu_count):
    monkeypatch.setattr(os, "cpu_count", lambda: cpu_count)
    content = bytearray(write_video(tmp_path / "a.mp4").read_bytes())
    middle = content.rindex(b"moov") // 2
    content[middle : middle + 600] = bytes(600)
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"is damaged at 0\.\d s"):
        list(VideoReader(tmp_path / "a.mp4").read_frames())
    video = VideoReader(tmp_path / "a.mp4", allow_corruption=True)
    assert [frame.exposed_at_s for frame in video.read_frames()][-1] == pytest.approx(29 / 30)
    assert "is damaged" in video.corruption_message
    benched = edge_command("bench", "--video", "a.mp4")
    assert (benched.returncode, "a.mp4 is damaged" in benched.stderr) == (2, True)


def test_unusable_video_error_names_the_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "vast.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F30:1 Cmono\nFRAME\n")
    write_video(tmp_path / "a.mp4").rename(tmp_path / (latin1_name := os.fsdecode(b"caf\xe9.mp4")))
    for name, cause in (("empty.mp4", "not a video"), ("vast.y4m", "over 40 megapixels"), (latin1_name, "Rename it")):
        with pytest.raises(InputError, match=cause):
            VideoReader(tmp_path / name)


def test_grade_reports_the_readable_part_of_a_truncated_file_and_exits_2(edge_command, tmp_path):
    truth = SyntheticClip(np.full(50, 18.0)).write(path := tmp_path / "belt.avi")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    result = edge_command("grade", "belt.avi", "--json")
    graded = json.loads(result.stdout)
    assert (result.returncode, "belt.avi is cut short" in result.stderr, len(graded["errors"])) == (2, True, 1)
    assert 0 < graded["count"] < len(truth)
    assert [item["time_s"] for item in graded["items"]] == pytest.approx(truth[: graded["count"], 0], abs=0.02)


def encode_video(path, codec, images, **codec_options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30, options=codec_options)
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        stream.codec_context.gop_size = KEY_FRAME_INTERVAL
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())
    return path


def test_raw_stream_uses_the_frame_rate_in_its_codec_header(tmp_path):
    video = VideoReader(encode_video(tmp_path / "a.h264", "libx264", map(draw_image, range(FRAME_COUNT))))
    assert [frame.exposed_at_s for frame in video.read_frames()] == pytest.approx(np.arange(FRAME_COUNT) / 30)


def test_interlaced_frame_shows_a_single_field(tmp_path):
    woven = draw_image(0)
    woven[1::2] = draw_image(15)[1::2]
    path = encode_video(tmp_path / "a.ts", "libx264", [woven] * 5, flags="+ildct+ilme", qp="4")
    expected = cv2.cvtColor(draw_image(0), cv2.COLOR_BGR2GRAY)
    difference = cv2.absdiff(next(VideoReader(path).read_frames()).get_luma(), expected)
    assert np.count_nonzero(difference > 70) < 50  # the outline only; a disc has 441 pixels


@pytest.mark.parametrize("cpu_count", [2, 8])
def test_stream_that_starts_between_key_frames_is_not_corrupt(tmp_path, monkeypatch, cpu_count):
    monkeypatch.setattr(os, "cpu_count", lambda: cpu_count)
    path = encode_video(tmp_path / "a.h264", "libx264", map(draw_image, range(FRAME_COUNT)), bf="0")
    with av.open(str(path)) as container:
        packets = [bytes(packet) for packet in container.demux()]
    path.write_bytes(b"".join(packets[3:]))
    assert VideoReader(path).count_frames() == FRAME_COUNT - KEY_FRAME_INTERVAL


def test_tags_that_are_not_utf8_are_ignored(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    content = path.read_bytes()
    assert b"VideoHandler" in content
    path.write_bytes(content.replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert_frames_match(VideoReader(path), draw_image)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://127.0.0.1:{port}/a.ts\n#EXT-X-ENDLIST\n"),
        ("a.mp4", "ffconcat version 1.0\nfile http://127.0.0.1:{port}/a.ts\n"),
    ],
    ids=["hls", "concat"],
)
def test_playlist_opens_no_connection(tmp_path, name, template):
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / name).write_text(template.format(port=server.getsockname()[1]))
        with pytest.raises(InputError, match="not a video"):
            VideoReader(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")
def test_closing_an_unfinished_iterator_releases_its_file_and_thread(tmp_path):
    def count_open_descriptors():
        return sum(link.resolve() == video.path.resolve() for link in Path("/proc/self/fd").iterdir())

    video = VideoReader(write_video(tmp_path / "a.mp4"))
    threads_before = set(threading.enumerate())
    frames = video.read_frames()
    next(frames)
    assert_frames_match(video, draw_image)  # a second pass is independent of the unfinished one
    assert count_open_descriptors() == 1
    frames.close()
    assert count_open_descriptors() == 0
    assert set(threading.enumerate()) <= threads_before
