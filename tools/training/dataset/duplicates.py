"""Detection of val and test images that are near-duplicates of a train image, such as adjacent video frames."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.core.parallel import map_ordered
from edge.sources.image_files import read_image

from .images import Dataset, LabelledImage

THUMBNAIL_PX = 32
PATCH_PX = 4
MIN_CORRELATION = 0.95
# In standard deviations of a thumbnail. A fixed camera's frames all correlate, but a new item changes some patch.
MAX_PATCH_DIFFERENCE = 1.0
MAX_CANDIDATE_COUNT = 16


def compute_thumbnails(dataset: Dataset, on_progress: Callable[[float], None]) -> dict[Path, FloatArray]:
    """Return a zero-mean, unit-variance thumbnail of each image.

    An image that cannot be decoded is removed from `dataset.images` and reported in `dataset.problems`.
    """

    def compute_thumbnail(image: LabelledImage) -> FloatArray | str:
        try:
            gray = cv2.cvtColor(read_image(image.path), cv2.COLOR_BGR2GRAY)
        except InputError as error:
            return str(error)
        thumbnail = (
            cv2.resize(gray, (THUMBNAIL_PX, THUMBNAIL_PX), interpolation=cv2.INTER_AREA).astype(np.float32).ravel()
        )
        return np.asarray((thumbnail - thumbnail.mean()) / max(float(thumbnail.std()), 1e-3))

    thumbnails = {}
    for index, (image, result) in enumerate(
        zip(dataset.images, map_ordered(compute_thumbnail, dataset.images), strict=True)
    ):
        on_progress(index / len(dataset.images))
        if isinstance(result, str):
            dataset.problems.append(result)
        else:
            thumbnails[image.path] = result
    dataset.images = [image for image in dataset.images if image.path in thumbnails]
    return thumbnails


def count_leaked_images(dataset: Dataset, thumbnails: dict[Path, FloatArray], split: str) -> int:
    """Count the images of `split` that are near-duplicates of a train image."""
    train_thumbnails = np.stack([thumbnails[image.path] for image in dataset.get_split("train")])
    split_thumbnails = np.stack([thumbnails[image.path] for image in dataset.get_split(split)])
    leak_count = 0
    patch_shape = (THUMBNAIL_PX // PATCH_PX, PATCH_PX)
    for batch in np.array_split(split_thumbnails, len(split_thumbnails) // 256 + 1):
        for thumbnail, correlations in zip(batch, batch @ train_thumbnails.T / THUMBNAIL_PX**2, strict=True):
            candidates = np.flatnonzero(correlations >= MIN_CORRELATION)
            candidates = candidates[np.argsort(correlations[candidates])[-MAX_CANDIDATE_COUNT:]]
            differences = (
                np.abs(train_thumbnails[candidates] - thumbnail)
                .reshape(-1, *patch_shape, *patch_shape)
                .mean(axis=(2, 4))
            )
            if (differences.max(axis=(1, 2)) < MAX_PATCH_DIFFERENCE).any():
                leak_count += 1
    return leak_count
