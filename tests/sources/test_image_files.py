"""Decoding of image files as cameras, phones and editors write them."""

import io
import os
import struct
import zlib
from itertools import product

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from edge.core.errors import InputError
from edge.sources.image_files import find_image_files, read_image, read_image_header

pytestmark = pytest.mark.filterwarnings("ignore::Warning:PIL.*")  # as the command line does
COARSE = np.random.default_rng(0).integers(20, 256, (4, 6, 3), np.uint8)
BGR = cv2.resize(COARSE, (192, 128))
PILLOW_IMAGE = Image.fromarray(BGR[..., ::-1])
GRAY = np.asarray(PILLOW_IMAGE.convert("L"))


def encode_image(source_image, file_format, **settings):
    if isinstance(source_image, np.ndarray):
        return cv2.imencode(f".{file_format}", source_image)[1].tobytes()
    source_image.save(file := io.BytesIO(), file_format, **settings)
    return file.getvalue()


JPEG = encode_image(PILLOW_IMAGE, "jpeg", quality=95)


@pytest.fixture(scope="module")
def decode_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")

    def decode_file(content, name="a.jpg"):
        (directory / name).write_bytes(content)
        image = read_image(directory / name)
        assert (image.dtype, image.flags.c_contiguous, image.flags.writeable) == (np.uint8, True, True)
        assert image.shape[1::-1] == read_image_header(directory / name).upright_size_px
        return image

    return decode_file


def compute_mean_difference(image, expected):
    return np.abs(image.astype(int) - np.atleast_3d(expected)).mean()


@pytest.mark.parametrize(
    ("mode", "file_formats"),
    [
        ("RGB", "jpeg png bmp tiff webp ppm"),
        ("RGBA", "png bmp tiff webp"),
        ("CMYK", "jpeg tiff"),
        ("P", "png bmp tiff"),
        ("L", "jpeg png bmp tiff ppm"),
        ("LA", "png tiff"),
    ],
)
def test_every_mode_and_format_decodes_regardless_of_suffix(decode_file, mode, file_formats):
    source_image = PILLOW_IMAGE.quantize() if mode == "P" else PILLOW_IMAGE.convert(mode)
    expected = np.asarray(source_image.convert("RGB"))[..., ::-1]
    for file_format in file_formats.split():
        assert (
            compute_mean_difference(
                decode_file(
                    encode_image(source_image, file_format, quality=95)
                    if file_format != "tiff"
                    else encode_image(source_image, file_format)
                ),
                expected,
            )
            < 2
        )


@pytest.mark.parametrize("factor", [1, 4, 16, 64, 256, 257])
@pytest.mark.parametrize("file_format", ["png", "tif"])
def test_16_bit_image_is_scaled_by_its_used_bit_depth(decode_file, file_format, factor):
    for expected in (BGR, GRAY):
        assert (
            compute_mean_difference(
                decode_file(encode_image(expected.astype(np.uint16) * factor, file_format)), expected
            )
            == 0
        )


def test_transparent_pixels_are_black_unless_alpha_is_all_zero(decode_file):
    bgra = np.dstack([BGR, np.zeros_like(GRAY)])
    assert compute_mean_difference(decode_file(encode_image(bgra, "png")), BGR) == 0
    bgra[:, 50:, 3] = 200
    image = decode_file(encode_image(bgra, "png"))
    assert (image[:, :50].max(), compute_mean_difference(image[:, 50:], BGR[:, 50:])) == (0, 0)


@pytest.mark.parametrize(
    ("file_format", "orientation"), [*product(["jpeg", "png", "webp", "tiff"], range(1, 9)), ("jpeg", 0), ("jpeg", 9)]
)
def test_exif_orientation_is_applied(decode_file, file_format, orientation):
    tagged = PILLOW_IMAGE.copy()
    tagged.getexif()[ExifTags.Base.Orientation] = orientation
    expected = np.asarray(ImageOps.exif_transpose(tagged))[..., ::-1]
    assert (
        compute_mean_difference(decode_file(encode_image(PILLOW_IMAGE, file_format, exif=tagged.getexif())), expected)
        < 4
    )


@pytest.mark.parametrize(
    "content",
    [
        JPEG + bytes(100) + b"SEFT",
        JPEG[:-2] + bytes(range(1, 30)) + JPEG[-2:] + bytes(9),
        encode_image(PILLOW_IMAGE, "jpeg", quality=95, progressive=True),
        encode_image(PILLOW_IMAGE, "jpeg", quality=95, exif=b"Exif\0\0broken tags"),
        encode_image(PILLOW_IMAGE, "mpo", quality=95, save_all=True, append_images=[PILLOW_IMAGE.rotate(180)]),
    ],
    ids=["a phone's trailer", "a webcam's padding", "progressive", "broken EXIF", "a second image"],
)
def test_harmless_jpeg_irregularities_are_accepted(decode_file, content):
    assert compute_mean_difference(decode_file(content), BGR) < 2


def create_png_with_declared_size(width_px, height_px):
    png = bytearray(encode_image(GRAY, "png"))
    png[16:24] = struct.pack(">II", width_px, height_px)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return bytes(png)


UNUSABLE_FILES = {
    "empty.jpg": (b"", "is empty"),
    "page.jpg": (b"<html>404</html>", "unsupported format"),
    "cut.jpg": (JPEG[:3000], "cut short"),
    "closed early.jpg": (JPEG[:3000] + JPEG[-2:], "damaged"),
    "hole.jpg": (JPEG[:2000] + JPEG[3000:], "damaged"),
    "zeros.jpg": (JPEG[:3000] + bytes(len(JPEG)), "damaged"),
    **{
        f"cut.{file_format}": (encode_image(PILLOW_IMAGE, file_format)[:-400], "cut short")
        for file_format in ("png", "bmp", "tiff", "webp")
    },
    "phone.HEIC": (b"\0\0\0\x18ftypheic" + bytes(99), "is HEIC"),
    "raw.dng": (encode_image(PILLOW_IMAGE, "tiff", tiffinfo={ExifTags.Base.DNGVersion: b"\1\4\0\0"}), "raw file"),
    "float.tif": (encode_image(GRAY.astype(np.float32), "tif"), "float32"),
    "large.png": (
        create_png_with_declared_size(15_000, 14_000),
        "over 200 megapixels",
    ),  # the header alone gives this error: the file has no such pixel data
    "vast.png": (create_png_with_declared_size(900_000, 900_000), "over 200 megapixels"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size_px", [(10_000, 10_000), (16_320, 12_240)])
def test_header_over_the_pillow_limit_is_read_and_the_limit_is_restored(tmp_path, size_px):
    previous_limit = Image.MAX_IMAGE_PIXELS
    assert previous_limit < size_px[0] * size_px[1] <= 200e6
    (tmp_path / "a.png").write_bytes(create_png_with_declared_size(*size_px))
    assert read_image_header(tmp_path / "a.png").stored_size_px == size_px
    assert previous_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("name", UNUSABLE_FILES)
def test_unusable_image_error_names_the_file_and_cause(decode_file, name):
    content, cause = UNUSABLE_FILES[name]
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        decode_file(content, name)


@given(st.sampled_from(["jpeg", "png", "bmp", "tiff", "webp"]), st.integers(0, 200), st.binary(min_size=1, max_size=2))
def test_corrupt_header_raises_only_input_error(decode_file, file_format, offset, replacement):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = encode_image(PILLOW_IMAGE.resize((24, 16)), file_format, exif=exif)
    try:
        assert decode_file(content[:offset] + replacement + content[offset + len(replacement) :]).shape[2] == 3
    except InputError as error:
        assert "a.jpg" in str(error)


def test_fifo_and_broken_symlink_are_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "link.jpg").symlink_to("gone.jpg")
    for name, cause in (("pipe.jpg", "not a file"), ("link.jpg", "No such file")):
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path / name)


def test_directory_listing_follows_symlinks_and_skips_unrelated_files(tmp_path):
    expected_names = ["in/A.JPG", "in/día 2/蘑菇.Png", os.fsdecode(b"in/caf\xe9.jpg"), "other/b.jpg"]
    ignored_names = [
        "._A.JPG",
        "Thumbs.db",
        "notes.txt",
        ".trash/a.jpg",
        "@eaDir/A.JPG/thumb.jpg",
        "$RECYCLE.BIN/a.jpg",
    ]
    for name in [*expected_names, *(f"in/{ignored_name}" for ignored_name in ignored_names), "in/drawn/A.JPG"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "in/linked").symlink_to(tmp_path / "other")
    (tmp_path / "other/back").symlink_to(tmp_path / "in")
    found = find_image_files(tmp_path / "in", excluded_directory=tmp_path / "in/drawn")
    assert sorted(path.resolve() for path in found) == sorted(tmp_path / name for name in expected_names)
