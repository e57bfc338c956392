"""Assigns examples to cross-validation folds, keeping near-duplicates together."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from edge.core.arrays import FloatArray, ImageArray, IntArray
from edge.inference.classifier_crops import resize_image

from .features import create_window

FOLD_COUNT = 5
THUMBNAIL_PX = 20
THUMBNAIL_RADIUS = 0.85  # excludes the item's edge, which all round items share
MIN_CORRELATION = 0.9
MIN_CONTRAST = 4.0  # the norm, in gray levels, below which a thumbnail is blank and matches nothing
MAX_DISTANCE_RATIO = 0.35  # of the median distance between two examples of a class
BLOCK_SIZE = 512


def group_near_duplicates(crops: Sequence[ImageArray], vectors: FloatArray, class_ids: IntArray) -> IntArray:
    """Return each example's group. `vectors` are the standardised features of `crops`.

    Two examples of a class are near-duplicates if their features are unusually close, or if their surface detail
    correlates under some flip or quarter turn.
    """
    thumbnails = np.array([_compute_thumbnail(crop) for crop in crops])
    pairs = []
    for class_id in np.unique(class_ids):
        members = np.flatnonzero(class_ids == class_id)
        pairs.append(members[_find_near_duplicates(thumbnails[members], vectors[members])])
    rows, columns = np.concatenate(pairs).T
    graph = coo_array((np.ones(len(rows), bool), (rows, columns)), shape=(len(crops), len(crops)))
    return np.asarray(connected_components(graph, directed=False)[1])


def assign_folds(groups: IntArray, class_ids: IntArray) -> IntArray:
    """Return each example's fold. A group is of one class, and goes to the fold that has the fewest of that class."""
    folds = np.zeros(len(groups), np.intp)
    total_sizes = np.zeros(FOLD_COUNT)
    for class_id in np.unique(class_ids):
        group_ids, group_sizes = np.unique(groups[class_ids == class_id], return_counts=True)
        class_sizes = np.zeros(FOLD_COUNT)
        for index in np.lexsort((np.random.default_rng(0).random(len(group_ids)), -group_sizes)):
            fold = np.lexsort((total_sizes, class_sizes))[0]
            folds[groups == group_ids[index]] = fold
            class_sizes[fold] += group_sizes[index]
            total_sizes[fold] += group_sizes[index]
    return folds


def _compute_thumbnail(crop: ImageArray) -> FloatArray:
    gray = resize_image(cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY), (THUMBNAIL_PX, THUMBNAIL_PX)).astype(np.float32)
    window = create_window(THUMBNAIL_PX, THUMBNAIL_RADIUS).reshape(gray.shape).astype(np.float32)
    detail = (gray - cv2.blur(gray, (3, 3))) * window
    return np.asarray(detail / max(float(np.linalg.norm(detail)), MIN_CONTRAST))


def _find_near_duplicates(thumbnails: FloatArray, vectors: FloatArray) -> IntArray:
    """Return (k, 2) indices of the matching pairs."""
    poses = [np.rot90(images, turns, (1, 2)) for images in (thumbnails, thumbnails[:, ::-1]) for turns in range(4)]
    flat_poses = [pose.reshape(len(pose), -1) for pose in poses]
    norms = (vectors**2).sum(axis=1)
    pairs = []
    for start in range(0, len(vectors), BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        squared_distances = norms[block, None] + norms - 2 * vectors[block] @ vectors.T
        is_match = squared_distances <= MAX_DISTANCE_RATIO**2 * np.median(squared_distances) + 1e-4 * norms.mean()
        for pose in flat_poses:
            is_match |= flat_poses[0][block] @ pose.T >= MIN_CORRELATION
        pairs.append(np.argwhere(is_match) + np.array([start, 0]))
    return np.concatenate(pairs)
