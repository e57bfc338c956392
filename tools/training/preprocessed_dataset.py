# mypy: allow-subclassing-any
"""An Ultralytics dataset whose images come from the runtime's Preprocessor.

Reconstructed channels cannot be zoomed, since filter widths are fixed in pixels. Nor can a finished mosaic be
reconstructed: its seams and padding would set the min-max range. So each image is zoomed and then reconstructed, and
Ultralytics only crops, tiles and flips the result.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from ultralytics.data.dataset import YOLODataset

from edge.core.arrays import ImageArray
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.inference.scales import MAX_ZOOM_FACTOR
from edge.inference.spec import ModelSpec
from edge.preprocessing.letterbox import PADDING_VALUE, Letterbox, Preprocessor
from edge.sources.image_files import read_image

from .dataset.channel_conversion import reconstruct_as_bgr
from .dataset.images import LabelledImage

MAX_CACHE_BYTES = 3 << 30  # images beyond this limit are decoded on every access
MAX_CACHED_SIDE_PX = 1920  # the largest frame of a line's camera


class PreprocessedDataset(YOLODataset):
    def __init__(
        self, images: Sequence[LabelledImage], spec: ModelSpec, *, use_random_zoom: bool, **settings: Any
    ) -> None:
        self._labelled_images = images
        self._spec = spec
        self._use_random_zoom = use_random_zoom
        # With before_resize, an image is reconstructed once, and its planes are then resized as if they were RGB.
        self._preprocessor = Preprocessor(spec if spec.resizes_first else replace(spec, channels="rgb"))
        self._cached_images: list[ImageArray] = []
        remaining_bytes = MAX_CACHE_BYTES
        for labelled_image in images:
            if remaining_bytes > 0:
                self._cached_images.append(self._read_image(labelled_image))
                remaining_bytes -= self._cached_images[-1].nbytes
        super().__init__(img_path="", imgsz=spec.trained_side_px, **settings)
        self.buffer = range(len(images))  # indices that mosaic augmentation samples from

    def get_img_files(self, _directory: str) -> list[str]:
        return [str(labelled_image.path) for labelled_image in self._labelled_images]

    def get_labels(self) -> list[dict[str, Any]]:
        return [
            {
                "im_file": str(labelled_image.path),
                "cls": labelled_image.class_ids.astype(np.float32)[:, None],
                "bboxes": labelled_image.boxes.astype(np.float32),
                "normalized": True,
                "bbox_format": "xyxy",
            }
            for labelled_image in self._labelled_images
        ]

    def load_image(self, index: int, *_: Any, **__: Any) -> tuple[ImageArray, Sequence[int], Sequence[int]]:
        image = (
            self._cached_images[index]
            if index < len(self._cached_images)
            else self._read_image(self._labelled_images[index])
        )
        zoom = MAX_ZOOM_FACTOR ** random.uniform(-1, 1) if self._use_random_zoom else 1
        side_px = round(zoom * self.imgsz)
        spec = replace(self._spec, stride_px=1)  # a stretched input then accepts any zoom too
        preprocessed = _preprocess_as_bgr(self._preprocessor, spec, image, side_px / max(image.shape[:2]))
        return preprocessed, image.shape[:2], preprocessed.shape[:2]

    def update_labels_info(self, label: dict[str, Any]) -> Any:
        """Pad the image to even dimensions. Ultralytics centres it, and a half-pixel shift would blur it."""
        height, width = label["resized_shape"]
        label["img"] = cv2.copyMakeBorder(
            label["img"], 0, height % 2, 0, width % 2, cv2.BORDER_CONSTANT, value=(PADDING_VALUE,) * 3
        )
        label["resized_shape"] = label["img"].shape[:2]
        label["bboxes"] *= (width / (width + width % 2), height / (height + height % 2)) * 2
        return super().update_labels_info(label)

    def _read_image(self, labelled_image: LabelledImage) -> ImageArray:
        image = read_image(labelled_image.path)
        if not self._spec.resizes_first:
            image = reconstruct_as_bgr(image, self._spec.channels)
        elif self._spec.channels != "rgb":
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        scale = MAX_CACHED_SIDE_PX / max(image.shape[:2])
        return cv2.resize(image, None, fx=scale, fy=scale) if scale < 1 else image


def _preprocess_as_bgr(preprocessor: Preprocessor, spec: ModelSpec, image: ImageArray, scale: float) -> ImageArray:
    """Return the network's input planes in reverse order, because Ultralytics converts BGR to RGB last."""
    frame = Frame.from_image(image)
    letterbox = Letterbox.from_roi(Roi(0, 0, frame.width_px, frame.height_px), scale, spec)
    return np.asarray(cv2.merge(list(preprocessor.prepare_planes(frame, letterbox)[::-1])))
