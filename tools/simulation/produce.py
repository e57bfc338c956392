"""Selects the simulator's scene, and reads its items from a user's photos."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import get_args

import cv2
import numpy as np

from edge.config.load import changed
from edge.config.schema import MovingMachine
from edge.config.simulation import SceneName
from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.sim.photo_outline import find_item_outline
from edge.sim.plant import Cutout
from edge.sim.shapes import ItemShape, create_shape
from edge.sources.image_files import find_image_files, read_image

from ..training.dataset.cutouts import extract_cutouts
from ..training.dataset.images import LabelledImage
from ..training.dataset.labels import DatasetFiles
from ..training.dataset.listing import list_dataset_files
from ..training.dataset.reading import read_dataset
from ..training.dataset.yolo_labels import find_label_files

MAX_SHAPE_COUNT = 300
MAX_OUTLINES_PER_IMAGE = 10
MIN_OUTLINE_SIDE_PX = 32
MIN_OUTLINE_SOLIDITY = 0.95  # below this, part of the item is hidden behind another
MAX_OUTLINE_BORDER_FRACTION = 0.005  # nearer to the image's border, the item is cut
DATASET_SUFFIXES = (".json", ".xml", ".yaml", ".yml")


def select_scene(machine: MovingMachine, scene: str | None) -> MovingMachine:
    """Return `machine` with the comma-separated names of `--scene` as its `simulation.scene`."""
    if scene is None:
        return machine
    names = scene.lower().replace(",", " ").split()
    if not names or set(names) - set(get_args(SceneName)):
        raise InputError(f"--scene is {scene!r}. Give one or more of: {', '.join(get_args(SceneName))}.")
    return changed(machine, simulation={"scene": names})


def load_produce(
    produce: Path | None, outlines: Path | None, classes: Collection[str]
) -> tuple[Sequence[Cutout], Sequence[ItemShape]]:
    """Return a `Scene`'s cutouts and shapes, for `--produce` or `--outlines`. `classes` selects a dataset's items."""
    if produce and outlines:
        raise InputError("--produce and --outlines both supply the items. Keep one.")
    if outlines:
        return (), read_outline_shapes(outlines)
    if produce is None:
        return (), ()
    if produce.is_dir() and not _has_labels(_list_files(produce)):
        return (), read_class_shapes(produce)
    return extract_cutouts(read_dataset(produce), classes), ()


def read_class_shapes(directory: Path) -> list[ItemShape]:
    """Cut one item out of each photo, labelled with its subdirectory's name. Too many are sampled evenly by class."""
    paths_by_label = defaultdict(list)
    for path in find_image_files(directory):
        if len(parts := path.relative_to(directory).parts) > 1:
            paths_by_label[parts[0]].append(path)
    if not paths_by_label:
        raise InputError(
            f"{directory} has neither labels nor subdirectories of photos. Give a labelled dataset, or a directory "
            "with one subdirectory per class."
        )
    rng = np.random.default_rng(0)
    shuffled = [
        [(paths[index], label) for index in rng.permutation(len(paths))] for label, paths in paths_by_label.items()
    ]
    shapes = []
    for path, label in islice(filter(None, chain.from_iterable(zip_longest(*shuffled))), MAX_SHAPE_COUNT):
        photo = read_image(path)
        if (outline_px := find_item_outline(photo)) is None:
            raise InputError(f"{path} shows no item that differs from the photo's corners. Remove or replace it.")
        shapes.append(create_shape(photo, outline_px, label))
    return shapes


def read_outline_shapes(source: Path) -> list[ItemShape]:
    """Sample whole items from a dataset of polygons. The train split is used only if it has no other images."""
    dataset = read_dataset(source)
    labelled_images = [image for image in dataset.images if image.polygons]
    images = [image for image in labelled_images if image.split != "train"] or labelled_images
    shapes: list[ItemShape] = []
    for index in np.random.default_rng(0).permutation(len(images)):
        image = images[index]
        if outlines_px := list(islice(_select_whole_outlines(image), MAX_OUTLINES_PER_IMAGE)):
            photo = read_image(image.path)
            shapes += [create_shape(photo, outline_px) for outline_px in outlines_px]
        if len(shapes) >= MAX_SHAPE_COUNT:
            break
    if not shapes:
        raise InputError(
            f"{source} has no polygon of a whole item at least {MIN_OUTLINE_SIDE_PX} px wide. For a dataset of "
            "boxes, use --produce."
        )
    return shapes


def _select_whole_outlines(image: LabelledImage) -> Iterator[FloatArray]:
    for points in image.polygons.values():
        if len(points) < 5 or np.abs(points - 0.5).max() > 0.5 - MAX_OUTLINE_BORDER_FRACTION:
            continue
        outline_px = (points * image.size_px - 0.5).astype(np.float32)
        is_convex = cv2.contourArea(outline_px) > MIN_OUTLINE_SOLIDITY * cv2.contourArea(cv2.convexHull(outline_px))
        if is_convex and np.ptp(outline_px, axis=0).min() >= MIN_OUTLINE_SIDE_PX:
            yield outline_px


def _list_files(root: Path) -> DatasetFiles:
    return DatasetFiles(root, [root / name for name in list_dataset_files(root, None)])


def _has_labels(files: DatasetFiles) -> bool:
    return bool(files.find_by_suffix(*DATASET_SUFFIXES) or find_label_files(files))
