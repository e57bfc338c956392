"""Crops of a dataset's labelled items, for use as the simulator's items."""

from collections.abc import Collection, Sequence

import cv2
import numpy as np

from edge.core.errors import InputError
from edge.sim.plant import Cutout
from edge.sources.image_files import read_image

from .images import Dataset, LabelledImage

MAX_CUTOUT_COUNT = 300
MAX_SIDE_PX = 256
MARGIN_FRACTION = 0.12  # of the box's longer side, added on every side


def extract_cutouts(dataset: Dataset, classes: Collection[str] = (), max_count: int = MAX_CUTOUT_COUNT) -> list[Cutout]:
    """Sample crops of `classes` (all if empty). The train split is used only if the dataset has no other images."""
    images: Sequence[LabelledImage] = [image for image in dataset.images if image.split != "train"] or dataset.images
    class_names = {name.casefold() for name in classes or dataset.class_names}
    items = [
        (image, index)
        for image in images
        for index, class_id in enumerate(image.class_ids)
        if dataset.class_names[class_id].casefold() in class_names
    ]
    if not items:
        raise InputError(
            f"{dataset.root} has no labelled item of {', '.join(sorted(class_names)) or 'any class'}. Check its labels."
        )
    sample_indices = np.random.default_rng(0).permutation(len(items))[:max_count]
    return [_crop_item(dataset, *items[index]) for index in sample_indices]


def _crop_item(dataset: Dataset, image: LabelledImage, index: int) -> Cutout:
    top_left_px, bottom_right_px = image.boxes[index].reshape(2, 2) * image.size_px
    item_px = np.maximum(bottom_right_px - top_left_px, 2)
    size_px = np.ceil(item_px + 2 * MARGIN_FRACTION * item_px.max())
    crop = cv2.getRectSubPix(
        read_image(image.path), size_px.astype(int).tolist(), ((top_left_px + bottom_right_px - 1) / 2).tolist()
    )
    scale = min(1, MAX_SIDE_PX / size_px.max())
    crop = cv2.resize(crop, np.ceil(size_px * scale).astype(int).tolist(), interpolation=cv2.INTER_AREA)
    width_px, height_px = (item_px * scale).tolist()
    relative_size = float(item_px.max() / max(image.size_px))
    return Cutout(crop, (width_px, height_px), relative_size, dataset.class_names[image.class_ids[index]])
