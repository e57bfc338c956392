"""Multi-page TIFF files, and the items of photos' pages."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, TiffImagePlugin

from edge import Grader
from edge.core.errors import InputError
from edge.sources.image_files import list_pages, read_image, read_page
from support.classifiers import COLOURS_BGR, draw_item, write_colour_classifier
from support.cli_parameters import invoke_cli_json

pytestmark = pytest.mark.filterwarnings("ignore::Warning:PIL.*")  # as the command line does
REDUCED = {ExifTags.Base.NewSubfileType: 1}


def draw_discs(count, size_px=(320, 160)):
    image = np.full((*size_px[::-1], 3), 40, np.uint8)
    for index in range(count):
        cv2.circle(image, (50 + 90 * index, size_px[1] // 2), 25, (200, 220, 230), -1)
    return image


def shrink_image(image, factor):
    return cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def write_tiff(path, images, tags_by_index=None):
    frames = [Image.fromarray(image[..., ::-1]) for image in images]
    with path.open("w+b") as file:
        writer = TiffImagePlugin.AppendingTiffWriter(file)
        for index, frame in enumerate(frames):
            frame.save(writer, "tiff", tiffinfo=(tags_by_index or {}).get(index, {}))
            writer.newFrame()
        del writer  # its finalizer seeks in the file
    return path


@pytest.mark.parametrize("is_flagged", [True, False])
def test_thumbnails_and_levels_are_not_pages(tmp_path, is_flagged):
    first, second, small = draw_discs(3), draw_discs(2), draw_discs(1, (160, 80))
    images = [shrink_image(first, 8), first, shrink_image(first, 2), shrink_image(first, 4), second, small]
    tags = dict.fromkeys((0, 2, 3), REDUCED) if is_flagged else {}
    pages = list_pages(write_tiff(tmp_path / "a.tif", images, tags))
    assert [page.number for page in pages] == [1, 2, 3]
    for page, expected in zip(pages, (first, second, small), strict=True):
        np.testing.assert_array_equal(read_page(page), expected)
    np.testing.assert_array_equal(read_image(write_tiff(tmp_path / "b.tif", images[:4], tags)), first)


def test_each_page_has_its_own_orientation(tmp_path):
    path = write_tiff(tmp_path / "a.tif", [draw_discs(1)] * 2, {1: {ExifTags.Base.Orientation: 6}})
    np.testing.assert_array_equal(read_page(list_pages(path)[1]), np.rot90(draw_discs(1), -1))


def test_no_page_is_dropped_silently(tmp_path):
    path = write_tiff(tmp_path / "a.tif", [draw_discs(1)] * 3)
    with pytest.raises(InputError, match="has 3 pages"):
        read_image(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        list_pages(path)


def test_detect_classify_and_grader_identify_every_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tiff(Path("a.tif"), [draw_discs(1), draw_discs(2)])
    assert [item.page for item in Grader(model="blobs").grade_image("a.tif")] == [1, 2, 2]
    result = invoke_cli_json("detect a.tif --model blobs --draw out")
    assert [row["file"] for row in result["items"]] == ["a.tif#page=1", "a.tif#page=2", "a.tif#page=2"]
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.tif.page1.png", "a.tif.page2.png"]

    write_colour_classifier(Path("colour.onnx"))
    write_tiff(Path("b.tif"), [draw_item(COLOURS_BGR[name], 0) for name in ("red", "green")])
    rows = invoke_cli_json("classify b.tif --classifier colour.onnx")["items"]
    assert [(row["file"], row["label"]) for row in rows] == [("b.tif#page=1", "red"), ("b.tif#page=2", "green")]
