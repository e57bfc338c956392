"""Compare the CUDA kernels with the same steps in torch and with a memory copy. Needs a GPU, pycuda and torch.

Each is timed with the BGR frame in device memory, and again in pinned host memory, from where torch copies it first.
Exits 1 if a result differs from the CPU's by more than one level, or if the target is missed in device memory.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from gpu_torch_baseline import METHODS, TorchReconstruction

import edge
from edge.inference.backends.tensorrt.device import DevicePointer, Gpu
from edge.inference.backends.tensorrt.graph import GraphLauncher
from edge.tools.profiling.gpu import BYTES_PER_PIXEL, CudaReconstruction, measure_device_ms
from edge.tools.profiling.sweep import tile_image

DEFAULT_IMAGE_PATH = Path(__file__).resolve().parents[2] / "shared/data/button-beds/sample_mushroom_5.jpg"
SIZES_PX = [(640, 480), (1280, 720), (1920, 1080), (4032, 3024)]
TARGET_SPEEDUP = 2
CALLS_PER_GRAPH = 8  # so that Python's launch rate does not limit the shortest graphs
SAMPLE_COUNT = 7


def measure_graph_us(gpu, launch_graph):
    return 1000 * np.median([measure_device_ms(gpu, launch_graph, 2) for _ in range(SAMPLE_COUNT)]) / CALLS_PER_GRAPH


def measure_kernels_us(gpu, steps):
    return measure_graph_us(gpu, GraphLauncher(gpu, steps * CALLS_PER_GRAPH))


def measure_torch_us(gpu, steps):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for step in steps * CALLS_PER_GRAPH:
            step()
    return measure_graph_us(gpu, graph.replay)


def check_planes(name, planes, expected):
    if (difference := cv2.norm(planes.ravel(), expected.ravel(), cv2.NORM_INF)) > 1:
        yield f"{name} differs from edge.reconstruct by {difference:.0f} levels"


def format_comparison(kernels_us, torch_us, floor_us):
    return [f"{kernels_us:.1f}", f"{torch_us:.1f}", f"{torch_us / kernels_us:.2f}x", f"{floor_us:.1f}"]


def benchmark_size(gpu, bgr, profile):
    """Print one table row per mode, and yield a message for each wrong result or missed target."""
    size = f"{bgr.shape[1]}x{bgr.shape[0]}"
    pinned = torch.from_numpy(bgr).pin_memory()
    on_device = pinned.cuda()
    upload = partial(on_device.copy_, pinned, non_blocking=True)
    source, target = torch.empty((2, bgr.size // 3 * BYTES_PER_PIXEL // 2), dtype=torch.uint8, device="cuda")
    copy_us, upload_us = (measure_torch_us(gpu, [step]) for step in (partial(target.copy_, source), upload))
    for mode in edge.MODES:
        expected = edge.reconstruct(bgr, mode)
        reconstruction = CudaReconstruction(gpu, bgr, mode)
        yield from check_planes(f"CUDA {mode} at {size}", reconstruction.compute_planes(), expected)
        device_steps = reconstruction.feed.prepare_launches(
            reconstruction.mapped_frame._replace(pointer=DevicePointer(on_device.data_ptr()))
        )
        kernels_us, kernels_pinned_us = (
            measure_kernels_us(gpu, steps)
            for steps in (device_steps, reconstruction.feed.prepare_launches(reconstruction.mapped_frame))
        )
        baselines = []
        for method in METHODS:
            baseline = TorchReconstruction(on_device, mode, method)
            baseline()
            baseline.output.zero_()
            baselines.append((measure_torch_us(gpu, [baseline]), method, baseline))
            planes = (baseline.output * 255).round().byte().cpu().numpy()
            yield from check_planes(f"torch {mode} ({method}) at {size}", planes, expected)
        torch_us, method, baseline = min(baselines)
        torch_pinned_us = measure_torch_us(gpu, [upload, baseline])
        cells = [size, mode, *format_comparison(kernels_us, torch_us, copy_us), method]
        cells += format_comparison(kernels_pinned_us, torch_pinned_us, upload_us)
        if profile:
            cells.append(" + ".join(f"{measure_kernels_us(gpu, [step]):.1f}" for step in device_steps))
        print("|", " | ".join(cells), "|", flush=True)
        if torch_us / kernels_us < TARGET_SPEEDUP:
            yield f"{mode} at {size} is less than {TARGET_SPEEDUP}x as fast as torch"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photo", type=Path, default=DEFAULT_IMAGE_PATH, help="tiled to each size")
    parser.add_argument("--profile", action="store_true", help="also time each kernel alone, in launch order")
    arguments = parser.parse_args()
    if (photo := cv2.imread(str(arguments.photo))) is None:
        parser.error(f"cannot read {arguments.photo}; pass an image with --photo")
    torch.cuda.init()
    gpu = Gpu()
    columns = ["Size", "Mode", "Ours", "torch", "Speedup", "Copy", "torch method"]
    columns += ["Ours, pinned", "torch, pinned", "Speedup", "Upload"]
    if arguments.profile:
        columns.append("Kernels")
    print(f"{gpu.name}, torch {torch.__version__}. Microseconds per frame.\n")
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    with gpu.activate_context(), torch.cuda.stream(torch.cuda.ExternalStream(gpu.stream.handle)):
        failures = [
            text for size in SIZES_PX for text in benchmark_size(gpu, tile_image(photo, *size), arguments.profile)
        ]
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
