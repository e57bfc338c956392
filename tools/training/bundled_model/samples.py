"""Generate the training set into memory-mapped arrays, in parallel and resumably."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator
from rich.progress import track

from edge.core.arrays import FloatArray, ImageArray

from . import scenes
from .crops import SIDE_PX, Sample, crop_image
from .photos import Assets, load_assets

MAX_BOX_COUNT = 128
SHARD_SIZE = 50
M18K_FRACTION = 0.42
BEDS_FRACTION = 0.06  # the remaining samples are renders
DEGRADED_CROP_FRACTION = 0.35
DIM_BELT_INTERVAL = 10  # every tenth sample is a dim belt; the fractions above apply to the others


@dataclass(frozen=True)
class Sources:
    """The arguments of `load_assets`, which each worker process calls once."""

    beds_directory: Path
    m18k_paths: tuple[Path, ...]
    pseudo_labels_path: Path


@dataclass(frozen=True)
class SampleStore:
    images: ImageArray  # (count, SIDE_PX, SIDE_PX, 3), BGR
    boxes_px: FloatArray  # (count, MAX_BOX_COUNT, 4); unused rows are zero
    max_pin_px: FloatArray  # (count,)

    @classmethod
    def open(cls, directory: Path, count: int, mode: Literal["r+", "w+"] = "r+") -> "SampleStore":
        return cls(
            np.memmap(directory / "images.u8", np.uint8, mode, shape=(count, SIDE_PX, SIDE_PX, 3)),
            np.memmap(directory / "boxes.f32", np.float32, mode, shape=(count, MAX_BOX_COUNT, 4)),
            np.memmap(directory / "pins.f32", np.float32, mode, shape=(count,)),
        )


def generate_sample(rng: Generator, assets: Assets) -> Sample:
    """Return a render or a crop of a real image, with at most `MAX_BOX_COUNT` boxes."""
    while True:
        choice = rng.random()
        if choice < M18K_FRACTION + BEDS_FRACTION:
            images = assets.m18k_images if choice < M18K_FRACTION else assets.bed_images
            sample = crop_image(rng, images[rng.integers(len(images))])
            if rng.random() < DEGRADED_CROP_FRACTION:
                sample = sample._replace(bgr=scenes.apply_camera_effects(rng, sample.bgr / np.float32(255)))
        else:
            sample = scenes.render_sample(rng, assets)
        if len(sample.boxes_px) <= MAX_BOX_COUNT:
            return sample


def generate_samples(sources: Sources, directory: Path, count: int) -> SampleStore:
    """Fill `directory` with `count` samples, each seeded by its index. Finished shards are not generated again."""
    directory.mkdir(exist_ok=True)
    pending = [start for start in range(0, count, SHARD_SIZE) if not (directory / f"{start}.done").exists()]
    store = SampleStore.open(directory, count, "r+" if any(directory.glob("*.done")) else "w+")
    with ProcessPoolExecutor(None, get_context("spawn"), cv2.setNumThreads, (0,)) as pool:
        for _ in track(pool.map(partial(_write_shard, sources, directory, count), pending), "Rendering", len(pending)):
            pass
    return store


@cache
def _get_assets(sources: Sources) -> Assets:
    return load_assets(sources.beds_directory, sources.m18k_paths, sources.pseudo_labels_path)


def _write_shard(sources: Sources, directory: Path, count: int, start: int) -> None:
    store = SampleStore.open(directory, count)
    for index in range(start, min(start + SHARD_SIZE, count)):
        generate = generate_sample if index % DIM_BELT_INTERVAL else scenes.render_dim_belt_sample
        sample = generate(np.random.default_rng(index), _get_assets(sources))
        store.images[index] = sample.bgr
        store.max_pin_px[index] = sample.max_pin_px
        store.boxes_px[index] = np.pad(sample.boxes_px, ((0, MAX_BOX_COUNT - len(sample.boxes_px)), (0, 0)))
    (directory / f"{start}.done").touch()
