"""Conversion from each camera pixel format to the network's input."""

import tracemalloc

import cv2
import numpy as np
import pytest

import edge
from edge.config.model import ModelConfig
from edge.core.buffers import BufferPool
from edge.core.errors import MachineFault
from edge.core.frame import Frame, create_strided_view
from edge.core.roi import Roi
from edge.inference.spec import read_model_spec
from edge.preprocessing.letterbox import Letterbox, Preprocessor
from support.models import ULTRALYTICS_METADATA

WIDTH, HEIGHT = 322, 240
FORMATS = [
    ("BGR", False),
    ("MJPEG", False),
    *((name, limited) for name in ("GREY", "YUYV", "NV12") for limited in (False, True)),
]
parametrize_formats = pytest.mark.parametrize(("pixel_format", "limited"), FORMATS)


def create_scene():
    rng = np.random.default_rng(0)
    tint = cv2.resize(rng.uniform(-30, 30, (4, 5, 3)), (WIDTH, HEIGHT))
    shade = cv2.resize(rng.uniform(35, 220, (30, 40)), (WIDTH, HEIGHT))
    return (tint + shade[..., None]).astype(np.uint8)


SCENE = create_scene()


def encode_driver_buffer(pixel_format, limited):
    """Encode SCENE with the Rec. 601 formulas as a read-only buffer with padded rows. Return it and its stride."""
    if pixel_format == "MJPEG":
        return cv2.imencode(".jpg", SCENE, [cv2.IMWRITE_JPEG_QUALITY, 100])[1].ravel(), 0
    blue, green, red = SCENE.transpose(2, 0, 1).astype(float)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    chroma = 128 + np.stack([(blue - luma) / 1.772, (red - luma) / 1.402], axis=2) * (224 / 255 if limited else 1)
    luma = 16 + luma * 219 / 255 if limited else luma
    rows = {
        "BGR": SCENE.reshape(HEIGHT, -1),
        "GREY": luma,
        "YUYV": np.stack([luma, chroma[:, ::2].reshape(HEIGHT, WIDTH)], axis=2).reshape(HEIGHT, -1),
        "NV12": np.vstack([luma, chroma[::2, ::2].reshape(HEIGHT // 2, WIDTH)]),
    }[pixel_format]
    padded = np.pad(np.rint(rows).astype(np.uint8), ((0, 0), (0, 62)), constant_values=255)
    return np.frombuffer(padded.tobytes(), np.uint8), padded.shape[1]


def create_frame(memory, stride_bytes, pixel_format, limited, buffer_pool=None):
    buffer = create_strided_view(memory, pixel_format, WIDTH, HEIGHT, stride_bytes)
    assert np.shares_memory(buffer, memory)
    return Frame(buffer, pixel_format, WIDTH, HEIGHT, limited_range=limited, buffer_pool=buffer_pool or BufferPool())


def create_preprocessor(mode, order, scale):
    spec = read_model_spec(
        ULTRALYTICS_METADATA, [1, 3, "h", "w"], [1, 6, 9999], ModelConfig(channels=mode, rebuild=order)
    )
    return Preprocessor(spec), Letterbox.from_roi(Roi(11, 7, 301, 230), scale, spec)


@parametrize_formats
def test_luma_and_bgr_match_the_source_image(pixel_format, limited):
    frame = create_frame(*encode_driver_buffer(pixel_format, limited), pixel_format, limited)
    gray = cv2.cvtColor(SCENE, cv2.COLOR_BGR2GRAY)
    assert cv2.absdiff(frame.get_luma(), gray).max() <= 1 + (pixel_format == "MJPEG")
    assert cv2.absdiff(frame.get_bgr(), cv2.merge([gray] * 3) if pixel_format == "GREY" else SCENE).max() <= 5


@parametrize_formats
@pytest.mark.parametrize("order", ["before_resize", "after_resize"])
def test_gray_mode_reads_only_luma_and_matches_the_bgr_image(pixel_format, limited, order, monkeypatch):
    preprocessor, letterbox = create_preprocessor("gggau", order, 0.7)
    expected = preprocessor.prepare_tensor(Frame.from_image(SCENE), letterbox).copy()
    monkeypatch.delattr(Frame, "get_bgr")
    tensor = preprocessor.prepare_tensor(
        create_frame(*encode_driver_buffer(pixel_format, limited), pixel_format, limited), letterbox
    )
    assert 255 * np.abs(tensor - expected).mean() < 1  # limited range has fewer levels, and normalising magnifies that


@parametrize_formats
@pytest.mark.parametrize("mode", edge.MODES)
@pytest.mark.parametrize(
    ("order", "scale"), [("before_resize", 0.7), ("after_resize", 0.7), ("before_resize", 1), ("after_resize", 1)]
)
def test_no_image_is_allocated_per_frame(pixel_format, limited, mode, order, scale):
    preprocessor, letterbox = create_preprocessor(mode, order, scale)
    buffer_pool = BufferPool()
    buffer = encode_driver_buffer(pixel_format, limited)
    preprocessor.prepare_tensor(create_frame(*buffer, pixel_format, limited, buffer_pool), letterbox)
    frame = create_frame(*buffer, pixel_format, limited, buffer_pool)
    tracemalloc.start()
    preprocessor.prepare_tensor(frame, letterbox)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8000  # the smallest plane here is 31,000


def test_full_range_luma_is_a_view_of_the_driver_buffer():
    memory, stride_bytes = encode_driver_buffer("NV12", False)
    assert np.shares_memory(create_frame(memory, stride_bytes, "NV12", False).get_luma(), memory)


def test_buffer_that_does_not_match_its_format_is_refused():
    memory, _ = encode_driver_buffer("MJPEG", False)
    for corrupt in (memory[: len(memory) // 2], cv2.imencode(".jpg", SCENE[:100])[1].ravel()):
        with pytest.raises(MachineFault, match="corrupt"):
            create_frame(corrupt, 0, "MJPEG", False).get_luma()
    with pytest.raises(ValueError, match="stride"):
        create_strided_view(memory, "YUYV", WIDTH, HEIGHT, WIDTH)


@pytest.mark.parametrize("marker", [b"\xff\xd3", b"\xff\xd9"], ids=["restart", "end"])
def test_extraneous_bytes_before_a_jpeg_marker_are_ignored(marker):
    clean = cv2.imencode(".jpg", SCENE, [cv2.IMWRITE_JPEG_RST_INTERVAL, 8])[1].ravel()
    padded = np.insert(clean, clean.tobytes().rindex(marker), np.ones(40, np.uint8))
    assert np.array_equal(
        create_frame(padded, 0, "MJPEG", False).get_bgr(), create_frame(clean, 0, "MJPEG", False).get_bgr()
    )
