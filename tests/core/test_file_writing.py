"""Draft directories, producer marks and the CSV writer."""

import codecs
import re
import subprocess
import sys
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from PIL import Image

from edge.core.file_writing import create_staging_directory, write_atomically, write_csv, write_spreadsheet_csv
from edge.core.provenance import read_producer, write_marked
from edge.sources.image_files import read_image
from edge.sources.video import VideoReader
from edge.tools.common.drawing import has_writable_image_suffix, open_video_writer, write_image
from edge.tools.common.figures import create_figure_file

IMAGE = cv2.blur(np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8), (9, 9))
LEAVE_DRAFT = """
import os, sys, pathlib, edge.core.file_writing
with edge.core.file_writing.write_atomically(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("partial")
    os._exit(0)
"""


def test_stale_draft_is_removed_and_an_active_one_is_kept(tmp_path):
    (user_directory := tmp_path / ".edge-draft-notes").mkdir()
    with create_staging_directory(tmp_path) as active_directory:
        for _ in range(2):  # the second process removes the draft of the first
            subprocess.run([sys.executable, "-c", LEAVE_DRAFT, tmp_path / "out.txt"], check=True)
        assert len(set(tmp_path.iterdir()) - {user_directory, active_directory}) == 1
        assert active_directory.is_dir()
    assert user_directory.is_dir()
    assert not active_directory.exists()


def test_atomic_write_follows_a_symlink_and_keeps_the_mode(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o600)
    (link := tmp_path / "link.png").symlink_to(target)
    with write_atomically(link) as draft:
        assert draft.suffix == ".png"
        draft.write_text("new")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".webp", ".jp2", ".ppm", ".avif"])
def test_marked_image_decodes_to_the_same_pixels(tmp_path, suffix):
    marked = tmp_path / f"marked{suffix}"
    plain = tmp_path / f"plain{suffix}"
    if not (has_writable_image_suffix(marked) and suffix in Image.registered_extensions()):
        pytest.skip(f"no codec for {suffix}")
    write_image(marked, IMAGE, "detect")
    cv2.imwrite(str(plain), IMAGE)
    assert (read_producer(marked), read_producer(plain)) == ("detect", None)
    assert np.array_equal(read_image(marked), read_image(plain))
    with Image.open(marked) as marked_image, Image.open(plain) as plain_image:
        assert marked_image.tobytes() == plain_image.tobytes()


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi"])
def test_marked_video_decodes_without_damage(tmp_path, suffix):
    with open_video_writer(path := tmp_path / f"clip{suffix}", 30, 96, 64, producer="grade") as write_frame:
        for _ in range(7):
            write_frame(IMAGE)
    assert read_producer(path) == "grade"
    assert sum(1 for _ in VideoReader(path).read_frames()) == 7
    content = path.read_bytes()
    if suffix == ".avi":  # the mark is inside the container
        assert int.from_bytes(content[4:8], "little") == len(content) - 8
    elif suffix == ".mkv":
        segment = content.partition(b"\x18\x53\x80\x67\x01")[2]
        assert int.from_bytes(segment[:7], "big") == len(segment) - 7


def test_marked_vector_figures_keep_their_structure(tmp_path):
    for name in ("plot.svg", "plot.pdf"):
        with write_marked(tmp_path / name, "sweep") as draft, create_figure_file(draft, "caption"):
            pass
        assert read_producer(tmp_path / name) == "sweep"
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    pdf = (tmp_path / "plot.pdf").read_bytes()
    assert pdf[int(re.search(rb"\nstartxref\n(\d+)\n%%EOF\n$", pdf)[1]) :].startswith(b"xref")


@pytest.mark.parametrize(("name", "expected_prefix"), [("a.jpg", b""), ("día.jpg", codecs.BOM_UTF8)])
def test_only_a_spreadsheet_csv_with_non_ascii_text_has_a_byte_order_mark(tmp_path, name, expected_prefix):
    rows = [{"file": "first"}, {"file": name}]
    expected = f"file\r\nfirst\r\n{name}\r\n".encode()
    write_spreadsheet_csv(tmp_path / "sheet.csv", ["file"], lambda: iter(rows))
    write_csv(tmp_path / "plain.csv", ["file"], rows)
    assert (tmp_path / "sheet.csv").read_bytes() == expected_prefix + expected
    assert (tmp_path / "plain.csv").read_bytes() == expected
