"""Selection of a build's calibration and validation images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.parallel import map_ordered
from edge.sources.image_files import find_image_files, is_image_file, read_image
from edge.sources.video import VideoReader

MAX_IMAGE_COUNT = 250
VALIDATION_STRIDE = 5
SIMULATED_IMAGE_COUNT = 6


class BuildImage(NamedTuple):
    frame: Frame
    file_name: str = ""  # empty unless it is from an image file


# Reads the images on each call, since they do not all fit in a board's memory.
ImageReader = Callable[[], Iterator[BuildImage]]


@dataclass(frozen=True)
class BuildImages:
    read_calibration_images: ImageReader
    read_validation_images: ImageReader
    calibration_count: int


def select_user_images(source: Path, *, needs_calibration: bool) -> BuildImages:
    """Sample `source`, a directory or a video, evenly. Without `needs_calibration`, all samples are for validation."""
    read_frames: Callable[[list[int]], Iterator[BuildImage]]
    if source.is_dir() or is_image_file(source):
        paths = find_image_files(source) if source.is_dir() else [source]
        frame_count = len(paths)
        read_frames = partial(_read_image_frames, paths)
    else:
        video = VideoReader(source)
        frame_count = video.count_frames()
        read_frames = partial(_read_video_frames, video)
    min_count = VALIDATION_STRIDE if needs_calibration else 1
    if frame_count < min_count:
        raise InputError(f"{source} has {frame_count} images, but at least {min_count} are needed. Use about 100.")
    sample_count = min(frame_count, MAX_IMAGE_COUNT if needs_calibration else MAX_IMAGE_COUNT // VALIDATION_STRIDE)
    indices = np.linspace(0, frame_count - 1, sample_count).round().astype(int).tolist()
    validation_indices = indices[VALIDATION_STRIDE // 2 :: VALIDATION_STRIDE] if needs_calibration else indices
    calibration_indices = sorted(set(indices) - set(validation_indices))
    return BuildImages(
        partial(read_frames, calibration_indices), partial(read_frames, validation_indices), len(calibration_indices)
    )


def create_simulated_images() -> BuildImages:
    """Return simulated validation images, for a build without --images."""
    from edge.config.load import load_moving_machine
    from edge.sim.run import render_still_image

    def render_frames() -> Iterator[BuildImage]:
        return (
            BuildImage(Frame.from_image(render_still_image(load_moving_machine("sim-belt"), seed)))
            for seed in range(SIMULATED_IMAGE_COUNT)
        )

    return BuildImages(lambda: iter(()), render_frames, 0)


def _read_image_frames(paths: list[Path], indices: list[int]) -> Iterator[BuildImage]:
    def read_build_image(index: int) -> BuildImage:
        return BuildImage(Frame.from_image(read_image(paths[index])), paths[index].name)

    return map_ordered(read_build_image, indices, worker_count=1)


def _read_video_frames(video: VideoReader, indices: list[int]) -> Iterator[BuildImage]:
    return map(BuildImage, video.read_frames(indices))
