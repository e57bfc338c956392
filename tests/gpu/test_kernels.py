"""Tests of the CUDA kernels against the CPU implementation."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from sources.test_camera_formats import FORMATS, HEIGHT, WIDTH, create_frame, encode_driver_buffer

import edge
from edge.config.model import ModelConfig
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.backends.tensorrt.candidates import CandidateFilter
from edge.inference.backends.tensorrt.kernel_source import STATE_INT_COUNT, generate_kernel_source
from edge.inference.backends.tensorrt.preprocessor import FrameMapper, GpuPreprocessor
from edge.inference.candidates import filter_candidates
from edge.inference.layouts import OUTPUT_LAYOUTS
from edge.inference.spec import read_model_spec
from edge.preprocessing.letterbox import Letterbox, Preprocessor
from edge.tools.profiling.gpu import CudaReconstruction, time_kernels
from support.models import ULTRALYTICS_METADATA

parametrize_modes = pytest.mark.parametrize("mode", edge.MODES)


def create_spec(mode, **changes):
    return replace(
        read_model_spec(ULTRALYTICS_METADATA, [1, 3, "h", "w"], [1, 6, 99], ModelConfig(channels=mode)), **changes
    )


def preprocess_on_gpu(gpu, spec, frame, letterbox, dtype=np.float32):
    preprocessor = GpuPreprocessor(gpu, spec, letterbox, (frame.width_px, frame.height_px), dtype)
    mapper = FrameMapper(gpu, needs_colour=spec.channels == "rgb")
    for step in preprocessor.prepare_launches(mapper.map_frame(frame)):
        step()
    gpu.stream.synchronize()
    tensor = np.empty((1, 3, letterbox.height_px, letterbox.width_px), dtype)
    gpu.cuda.memcpy_dtoh(tensor, int(preprocessor.tensor))
    return tensor


def compute_level_differences(gpu, spec, frame, letterbox, dtype=np.float32):
    """Return the absolute difference between the GPU and CPU tensors, in 8-bit levels."""
    expected = Preprocessor(spec, dtype).prepare_tensor(frame, letterbox).astype(float)
    return np.rint(255 * np.abs(preprocess_on_gpu(gpu, spec, frame, letterbox, dtype) - expected))


def reconstruct_on_gpu(gpu, image, mode):
    roi = Roi(0, 0, *image.shape[1::-1])
    tensor = preprocess_on_gpu(gpu, create_spec(mode), Frame.from_image(image), Letterbox(roi, roi, *roi[2:], False))
    return np.rint(tensor[0] * 255)


@pytest.mark.parametrize("architecture", ["sm_87", "sm_90", "sm_110"])
def test_kernels_compile_without_warnings(architecture, tmp_path):
    nvcc = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin/nvcc")
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    if architecture not in subprocess.check_output([nvcc, "--list-gpu-code"], text=True, env=environment).split():
        pytest.skip(f"this toolkit is older than {architecture}")
    (tmp_path / "k.cu").write_text(generate_kernel_source())
    command = [nvcc, "--cubin", "-arch", architecture, "-Werror", "all-warnings", "-Xptxas", "--warn-on-spills", "k.cu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    assert b"filter_gabor" in (tmp_path / "k.cubin").read_bytes()


@parametrize_modes
def test_every_mode_matches_the_reference(gpu, reference, shared, mode):
    rng = np.random.default_rng(0)
    photo = cv2.imread(str(shared / "data/button-beds/sample_mushroom_6.jpg"))[90:221, 130:331]
    single_pixel_image = np.full((30, 45, 3), 254, np.uint8)
    single_pixel_image[11, 33] = 255
    sizes = [(1, 1), (1, 40), (33, 2), (8, 32), (9, 33), (25, 70)]
    for image in (
        photo,
        photo[:50] // 40 + 200,
        single_pixel_image,
        single_pixel_image // 2,
        *(rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes),
    ):
        assert np.abs(reconstruct_on_gpu(gpu, image, mode) - reference(image, mode)).max() <= 1, image.shape


def test_canny_follows_a_weak_edge_through_many_blocks_and_drops_one_with_no_strong_part(gpu):
    gray = np.zeros((70, 150), np.uint8)
    cv2.polylines(gray, [np.array([(8, 8), (140, 8), (140, 26), (8, 26), (8, 44), (140, 44)])], False, 24, 7)
    cv2.line(gray, (8, 62), (140, 62), 24, 7)
    gray[40:49, 138:] *= 5
    edges = reconstruct_on_gpu(gpu, cv2.merge([gray] * 3), "ggcanny")[2]
    assert np.array_equal(edges, cv2.Canny(gray, 80, 160))
    assert edges[:12, :20].any()
    assert not edges[55:].any()


@parametrize_modes
def test_a_large_frame_gives_the_same_correct_result_on_every_run(gpu, mode):
    if gpu.name == "Emulated GPU":
        pytest.skip("the emulator runs blocks one at a time, so they cannot race")
    noise = np.random.default_rng(0).integers(0, 256, (1081, 1923, 3), np.uint8)
    image = cv2.GaussianBlur(noise, (0, 0), 0.8)  # dense weak edges, for Canny's union-find
    reconstruction = CudaReconstruction(gpu, image, mode)
    first = reconstruction.compute_planes()
    assert np.abs(first.astype(int) - edge.reconstruct(image, mode)).max() <= 1
    assert all(np.array_equal(reconstruction.compute_planes(), first) for _ in range(10))


@pytest.mark.parametrize(("pixel_format", "limited"), FORMATS)
@pytest.mark.parametrize("mode", ["rgb", "gggau"])
@pytest.mark.parametrize("in_mapped_memory", [True, False])
def test_each_camera_format_is_read_as_on_the_cpu(gpu, pixel_format, limited, mode, in_mapped_memory):
    memory, stride_bytes = encode_driver_buffer(pixel_format, limited)
    if in_mapped_memory:
        pinned = gpu.allocate_mapped_array(memory.shape)
        pinned[:] = memory
        memory = pinned
    frame = create_frame(memory, stride_bytes, pixel_format, limited)
    spec = create_spec(mode, reconstruction_order="after_resize")
    mapper = FrameMapper(gpu, needs_colour=mode == "rgb")
    assert (mapper.map_frame(frame).pointer == gpu.get_device_pointer(memory)) == (
        in_mapped_memory and pixel_format != "MJPEG"
    )
    # The first ROI ends at the buffer's last byte. The others split a chroma pair at each end.
    for roi, scale in [
        (Roi(WIDTH - 75, HEIGHT - 51, WIDTH, HEIGHT), 1),
        (Roi(1, 1, 135, 11), 1),
        (Roi(1, 1, 135, 11), 0.5),
    ]:
        assert compute_level_differences(gpu, spec, frame, Letterbox.from_roi(roi, scale, spec)).max() <= 1


GEOMETRIES = {
    "shrunk first": ({"reconstruction_order": "after_resize"}, 0.61),
    "halved first": ({"reconstruction_order": "after_resize"}, 0.5),
    "enlarged first": ({"reconstruction_order": "after_resize"}, 1.3),
    "shrunk after": ({"reconstruction_order": "before_resize"}, 0.61),
    "cropped after": ({"reconstruction_order": "before_resize"}, 1),
    "cropped first": ({"reconstruction_order": "after_resize"}, 1),
    "cropped, edges replicated, reversed": ({"padding": "edge", "channel_order": "gray_last"}, 1),
    "widely padded": ({"fixed_size_px": (416, 96)}, 1),
    "area interpolation": ({"reconstruction_order": "before_resize", "item_size_range_px": (16, 200)}, 0.3),
    "edges replicated, reversed": ({"padding": "edge", "channel_order": "gray_last"}, 0.8),
    "stretched": ({"layout": OUTPUT_LAYOUTS["rtdetr"], "fixed_size_px": (64, 64)}, 1),
}


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(("mode", "dtype"), [("rgb", np.float16), ("ggg", np.float32), ("gglog", np.float32)])
def test_crop_resize_and_letterbox_match_the_cpu(gpu, geometry, mode, dtype):
    changes, scale = GEOMETRIES[geometry]
    image = cv2.GaussianBlur(np.random.default_rng(1).integers(0, 256, (75, 121, 3), np.uint8), (0, 0), 0.8)
    spec = create_spec(mode, **changes)
    assert (
        compute_level_differences(
            gpu, spec, Frame.from_image(image), Letterbox.from_roi(Roi(7, 3, 107, 73), scale, spec), dtype
        ).max()
        <= 1
    )


@pytest.mark.parametrize("layout", OUTPUT_LAYOUTS.values(), ids=OUTPUT_LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("min_score", [0.01, 0.7, 2.0], ids=["nearly all", "some", "none"])
def test_scores_are_filtered_as_on_the_cpu(gpu, layout, dtype, min_score):
    rng = np.random.default_rng(0)
    rows = rng.random((1, 1001, layout.get_field_count(3))) ** 3
    rows[..., :4] = rng.normal(0, 300, (1001, 4)) * (rng.random((1001, 4)) ** 8)
    output = np.ascontiguousarray(rows.transpose(0, 2, 1) if layout.is_fields_first else rows, dtype)
    on_device = gpu.upload_array(output)
    state = gpu.upload_array(np.zeros(STATE_INT_COUNT, np.int32))
    candidate_filter = CandidateFilter(gpu, on_device.pointer, output.shape, dtype, layout, min_score, state.pointer)
    for step in candidate_filter.launches:
        step()
    gpu.stream.synchronize()
    expected = filter_candidates(output.astype(np.float32), layout, min_score)
    assert candidate_filter.read_candidates() == pytest.approx(expected, rel=1e-6)
    assert (len(expected) > 300) if min_score == 0.01 else (len(expected) > 0) == (min_score < 1)


@parametrize_modes
def test_kernel_time_and_its_bandwidth_bound_are_measured(gpu, mode, capsys):
    is_emulated = gpu.name == "Emulated GPU"
    width_px, height_px = (64, 48) if is_emulated else (1920, 1080)
    image = np.random.default_rng(0).integers(0, 256, (height_px, width_px, 3), np.uint8)
    kernels_ms, floor_ms = time_kernels(CudaReconstruction(gpu, image, mode), call_count=1 if is_emulated else 200)
    assert kernels_ms > 0
    assert floor_ms > 0
    if not is_emulated:
        with capsys.disabled():
            print(f"\n{mode} at {width_px}x{height_px}: {kernels_ms:.3f} ms; bandwidth floor {floor_ms:.3f} ms")
