"""Time channel reconstruction by mode, size and backend, against the baseline with the same threads and image."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from time import perf_counter

import cv2
import numpy as np

from edge.core.arrays import ImageArray
from edge.inference.backends.tensorrt.device import Gpu, GpuUnavailableError
from edge.preprocessing.modes import ChannelMode
from edge.preprocessing.reconstruction import reconstruct

from .baseline import OpenCvBaseline
from .gpu import CudaReconstruction
from .results import TimingSeries

WARMUP_CALLS = 2
MIN_CALL_COUNT = 3
MAX_CALL_COUNT = 200
REPEAT_DURATION_S = 0.15
NUMBA_BACKEND = "numba"
BASELINE_BACKEND = "opencv"
CUDA_BACKEND = "cuda"


def run_sweep(
    image: ImageArray,
    modes: Sequence[ChannelMode],
    sizes_px: Sequence[tuple[int, int]],
    repeats: int,
    report_progress: Callable[..., None],
) -> list[TimingSeries]:
    """Time each size and mode on one thread, on all threads, and on the GPU if there is one."""
    max_thread_count = cv2.getNumThreads()
    series = []
    cells = list(product(sizes_px, modes, sorted({1, max_thread_count})))
    try:
        gpu = Gpu()
    except GpuUnavailableError:
        gpu = None
    try:
        for cell_index, (size_px, mode, thread_count) in enumerate(cells):
            report_progress(cell_index / len(cells), f"{mode} {size_px[0]}x{size_px[1]}")
            cv2.setNumThreads(thread_count)
            series += _time_cell(tile_image(image, *size_px), mode, thread_count, repeats)
            if gpu and thread_count == max_thread_count:
                with gpu.activate_context():
                    series.append(_time_cuda(gpu, tile_image(image, *size_px), mode, repeats))
    finally:
        cv2.setNumThreads(max_thread_count)
        if gpu:
            gpu.close()
    return series


def tile_image(image: ImageArray, width_px: int, height_px: int) -> ImageArray:
    """Return `image` cropped or extended by reflection to the given size.

    Unlike scaling, this preserves the edge density, on which Canny's run time depends.
    """
    bottom_px = max(height_px - image.shape[0], 0)
    right_px = max(width_px - image.shape[1], 0)
    padded = cv2.copyMakeBorder(image, 0, bottom_px, 0, right_px, cv2.BORDER_REFLECT)
    top, left = (padded.shape[0] - height_px) // 2, (padded.shape[1] - width_px) // 2
    return np.ascontiguousarray(padded[top : top + height_px, left : left + width_px])


def time_interleaved_calls(calls: Sequence[Callable[[], object]]) -> list[list[float]]:
    """Return one repeat's samples in ms for each call. The calls alternate, so clock drift affects all equally."""
    samples_ms: list[list[float]] = [[] for _ in calls]
    for call in [*calls] * WARMUP_CALLS:
        call()
    end_s = perf_counter() + REPEAT_DURATION_S
    while len(samples_ms[0]) < MIN_CALL_COUNT or (perf_counter() < end_s and len(samples_ms[0]) < MAX_CALL_COUNT):
        for call, samples in zip(calls, samples_ms, strict=True):
            start_s = perf_counter()
            call()
            samples.append(round(1000 * (perf_counter() - start_s), 4))
    return samples_ms


def _time_cell(bgr: ImageArray, mode: ChannelMode, thread_count: int, repeats: int) -> list[TimingSeries]:
    height_px, width_px = bgr.shape[:2]
    reconstruction = partial(reconstruct, bgr, mode, np.empty((3, height_px, width_px), np.uint8))
    baseline = partial(OpenCvBaseline(mode, height_px, width_px), bgr)
    differences = _compute_max_difference(reconstruction(), baseline()), None
    by_backend = zip(*(time_interleaved_calls([reconstruction, baseline]) for _ in range(repeats)), strict=True)
    return [
        TimingSeries(
            name=f"{mode} {width_px}x{height_px} {library} x{thread_count}",
            samples_ms=list(samples_ms),
            mode=mode,
            size_px=(width_px, height_px),
            backend=f"{library} x{thread_count}",
            largest_difference=difference,
        )
        for library, samples_ms, difference in zip(
            (NUMBA_BACKEND, BASELINE_BACKEND), by_backend, differences, strict=True
        )
    ]


def _time_cuda(gpu: Gpu, bgr: ImageArray, mode: ChannelMode, repeats: int) -> TimingSeries:
    height_px, width_px = bgr.shape[:2]
    reconstruction = CudaReconstruction(gpu, bgr, mode)
    return TimingSeries(
        name=f"{mode} {width_px}x{height_px} {CUDA_BACKEND}",
        samples_ms=[time_interleaved_calls([reconstruction])[0] for _ in range(repeats)],
        mode=mode,
        size_px=(width_px, height_px),
        backend=CUDA_BACKEND,
        largest_difference=_compute_max_difference(
            reconstruction.compute_planes(), OpenCvBaseline(mode, height_px, width_px)(bgr)
        ),
    )


def _compute_max_difference(planes: ImageArray, reference_planes: ImageArray) -> int:
    return int((np.maximum(planes, reference_planes) - np.minimum(planes, reference_planes)).max())


def pair_with_baselines(series: Sequence[TimingSeries]) -> list[tuple[TimingSeries, TimingSeries]]:
    """Pair each series with its baseline: the next series, or for CUDA the preceding one (all threads)."""
    return [
        (cell, series[index - 1 if cell.backend == CUDA_BACKEND else index + 1])
        for index, cell in enumerate(series)
        if not str(cell.backend).startswith(BASELINE_BACKEND)
    ]
