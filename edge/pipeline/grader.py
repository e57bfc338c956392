"""The public API for grading images, video files and a caller's own frames."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from edge.config.load import changed
from edge.config.schema import Config
from edge.core.arrays import ImageArray
from edge.core.errors import InputError
from edge.core.frame import Frame
from edge.core.item import Item
from edge.grading.recipe_factory import create_recipe
from edge.inference.loading import open_detector
from edge.measurement.camera_model import TravelDirection
from edge.pipeline.factory import create_pipeline
from edge.pipeline.live import LiveGrader
from edge.pipeline.settings import resolve_inspection_config
from edge.sources.image_files import list_pages, read_page

StrPath = str | os.PathLike[str]
MIN_FRAME_SIDE_PX = 32


class Grader:
    """Detects, measures and grades items, with the same results as `edge detect` and `edge grade`.

    >>> grader = Grader(px_per_mm=2.0)
    >>> for item in grader.grade_image("tray.jpg"):
    ...     print(item.grade, item.class_name, item.score, item.diameter_mm)

    The model is loaded once, here. A Grader is not thread-safe: create one per thread. Its only
    effect on the process is to set ORT_DISABLE_TELEMETRY=1, without which onnxruntime contacts the network.

    Args:
        config: A config file, the name of a bundled config, or a loaded config. A line's config gives the line's own
            inference, and requires frames of its camera's size. The default is the bundled mushroom model and grades.
        model: An ONNX or TensorRT engine file, or "blobs" for blob analysis, in place of the config's.
        classes: The class names to detect. The default is the config's, or all of the model's.
        px_per_mm: The scale at the item, in place of the config's camera. Without any scale, `Item.diameter_mm` is
            None, and so is a grade that depends on it.
        classifier: A classifier from `edge teach`, in place of the config's. Items get the features `label` and
            `label_score`.

    Raises:
        InputError: An argument, or a file that it names, is invalid. Every method raises this for invalid input.
    """

    def __init__(
        self,
        config: Config | StrPath | None = None,
        *,
        model: StrPath | None = None,
        classes: Sequence[str] | str | None = None,
        px_per_mm: float | None = None,
        classifier: StrPath | None = None,
    ) -> None:
        self._config = resolve_inspection_config(
            config if config is None or isinstance(config, Config) else _convert_to_path("config", config),
            px_per_mm,
            path=None if model is None else _convert_to_path("model", model),
            classes=classes,
        )
        if classifier is not None:
            self._config = changed(self._config, classifier={"path": _convert_to_path("classifier", classifier)})
        if self._config.classifier:
            from edge.inference.classifier import open_classifier

            open_classifier(self._config.classifier.path, self._config.classifier.threads)  # a bad file fails here
        self._detector = open_detector(self._config)
        self._recipe = create_recipe(self._config, self._detector.class_names)
        self._live_grader: LiveGrader | None = None

    @property
    def class_names(self) -> tuple[str, ...]:
        """The model's class names."""
        return self._detector.class_names

    @property
    def grade_names(self) -> tuple[str, ...]:
        """The grades that an item can have, in the config's order."""
        return self._recipe.grade_names

    def grade_image(self, bgr_or_path: ImageArray | StrPath) -> list[Item]:
        """Return the items in an image file, or in a uint8 array of shape (height, width, 3) in BGR order.

        A grayscale array of shape (height, width) is also accepted.
        Every page of a multi-page TIFF is graded, and `Item.page` gives each item's page.
        """
        if not isinstance(bgr_or_path, str | os.PathLike):
            return self._grade_array(_validate_image(bgr_or_path))
        return [
            replace(item, page=page.number)
            for page in list_pages(_convert_to_path("path", bgr_or_path))
            for item in self._grade_array(read_page(page))
        ]

    def _grade_array(self, image: ImageArray) -> list[Item]:
        frame = Frame.from_image(np.ascontiguousarray(image))
        size_px = (frame.width_px, frame.height_px)
        pipeline = create_pipeline(self._config, self._detector, size_px, is_still=True, recipe=self._recipe)
        return pipeline.inspect_still_frame(frame)

    def grade_video(self, path: StrPath, *, travel: TravelDirection | None = None) -> Iterator[Item]:
        """Yield each item that crosses the middle of a video of a belt, while the video is decoded.

        `Item.time_s` is the time of the crossing. Items come in that order unless the belt reverses. Corruption in
        the file raises InputError when it is reached.

        `travel` ("right", "left", "down" or "up") is detected by default. If a belt runs one way for more than 1.5
        frame lengths and then ends up behind its start, the iterator raises InputError and names the `travel` to pass.
        It also does if the given `travel` is not the belt's net direction and yields no item.
        """
        from edge.pipeline.recordings import RecordingGrader  # the video decoder is loaded on first use
        from edge.sources.video import VideoReader

        if travel is not None and travel not in get_args(TravelDirection):
            raise InputError(f"travel is {travel!r}. Use one of: {', '.join(get_args(TravelDirection))}.")
        video = VideoReader(_convert_to_path("path", path))
        return RecordingGrader(video, self._config, self._detector, travel).stream_items()

    def process_frame(self, bgr: ImageArray, time_s: float) -> list[Item]:
        """Process the next frame of a belt, and return the items that have crossed the middle and left the view.

        Pass every frame, as an array like that of `grade_image`, with its exposure time in seconds on any increasing
        clock. The array may be reused after the call. The network runs only when the belt has moved far enough, so
        most calls return an empty list. Call `flush` after the last frame.
        """
        image = _validate_image(bgr)
        if min(image.shape[:2]) < MIN_FRAME_SIDE_PX:
            raise InputError(f"The frame has shape {image.shape}. Each side must be {MIN_FRAME_SIDE_PX} px or more.")
        live_grader = self._live_grader or LiveGrader(self._config, self._detector, image.shape)
        items = live_grader.process_frame(image, time_s)
        self._live_grader = live_grader
        return items

    def flush(self) -> list[Item]:
        """Return the items that have crossed the middle but are still in view. The next frame starts a new stream."""
        live_grader = self._live_grader
        self._live_grader = None
        return live_grader.flush() if live_grader else []


def _convert_to_path(parameter: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{parameter} has type {type(value).__name__}. Pass a str or a pathlib.Path.")
    return Path(value)


def _validate_image(image: object) -> ImageArray:
    """Return `image` if it is a BGR or grayscale uint8 array, and otherwise raise InputError."""
    if not isinstance(image, np.ndarray):
        raise InputError(f"The image has type {type(image).__name__}. Pass a NumPy array of uint8 in BGR order.")
    if image.dtype != np.uint8:
        raise InputError(f"The image has dtype {image.dtype}. Convert it to uint8, with values from 0 to 255.")
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)) or not image.size:
        raise InputError(
            f"The image has shape {image.shape}. Pass (height, width, 3) in BGR order, or grayscale (height, width)."
        )
    return image
