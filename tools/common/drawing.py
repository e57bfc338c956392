"""Annotations shared by photos, recordings and the simulator's clip."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from edge.core.arrays import FloatArray, ImageArray
from edge.core.errors import InputError
from edge.core.observation import Observation
from edge.core.palette import select_grade_colour
from edge.core.provenance import write_marked
from edge.measurement.ellipse import Ellipses, sample_unit_circle
from edge.sources.video import to_opencv_path

from .image_encoding import encode_image

Colour = tuple[int, int, int]
WHITE_BGR = (255, 255, 255)
GRAY_BGR = (150, 150, 150)
DARK_BGR = (28, 24, 22)
_UNGRADED_BGR = (90, 220, 90)
_CIRCLE = sample_unit_circle(48)
_CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
MIN_LABELLED_DIAMETER_PX = 22
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def get_grade_colour(grade: str | None, grades: Sequence[str]) -> Colour:
    if grade not in grades:
        return _UNGRADED_BGR
    red, green, blue = bytes.fromhex(select_grade_colour(grade, grades).removeprefix("#"))
    return blue, green, red


def draw_text(
    image: ImageArray, text: str, origin_px: Sequence[float], colour: Colour = WHITE_BGR, font_scale: float = 0.5
) -> None:
    cv2.putText(
        image,
        text,
        (round(origin_px[0]), round(origin_px[1])),
        _FONT,
        font_scale,
        colour,
        max(1, round(font_scale * 1.5)),
        cv2.LINE_AA,
    )


def draw_label(
    image: ImageArray, text: str, centre_px: Sequence[float], colour: Colour, font_scale: float = 0.4
) -> None:
    """Draw dark text on a filled rectangle, so that it is readable on any background."""
    (width, height), _ = cv2.getTextSize(text, _FONT, font_scale, max(1, round(font_scale * 1.5)))
    left, bottom = round(centre_px[0] - width / 2), round(centre_px[1] + height / 2)
    cv2.rectangle(image, (left - 2, bottom - height - 1), (left + width + 1, bottom + 2), colour, -1)
    draw_text(image, text, (left, bottom), DARK_BGR, font_scale)


def draw_outline(image: ImageArray, points_px: FloatArray, colour: Colour) -> None:
    fixed_point = np.rint((points_px - 0.5) * 16).astype(np.int32)
    cv2.polylines(image, [fixed_point], True, colour, max(2, round(max(image.shape) / 900)), cv2.LINE_AA, 4)


def draw_observation(
    image: ImageArray, observation: Observation, text: str, colour: Colour, centre_px: FloatArray | None = None
) -> None:
    """Draw the contour, or the box if there is none, with a label. `centre_px` overrides the position."""
    observed_px = np.array(observation.centre_px)
    centre_px = observed_px if centre_px is None else centre_px
    if observation.has_outline and observation.contour_px is not None:
        offsets_px = observation.contour_px - observed_px
    elif observation.has_outline:
        offsets_px = Ellipses(observed_px[None], observation.shape_px[None]).compute_radial_vectors(_CIRCLE)[0]
    else:
        offsets_px = observation.box_px[[[0, 1], [2, 1], [2, 3], [0, 3]]] - observed_px
    draw_outline(image, centre_px + offsets_px, colour)
    font_scale = min(max(observation.diameter_px / 170, 0.36), max(image.shape) / 1700 + 0.1)
    if text and observation.diameter_px > MIN_LABELLED_DIAMETER_PX:  # a label would cover a smaller item
        draw_label(image, text, centre_px.tolist(), colour, font_scale)


def validate_video_path(target: Path | None) -> None:
    if target and target.suffix.lower() not in _CODECS:
        raise InputError(f"The video format of {target} is unknown. End its name in {' or '.join(_CODECS)}.")


def has_writable_image_suffix(target: Path) -> bool:
    """Return whether OpenCV has an encoder for the suffix of `target`."""
    return target.suffix.isascii() and cv2.haveImageWriter(f"any{target.suffix}")


def validate_image_path(target: Path) -> None:
    if not has_writable_image_suffix(target):
        raise InputError(f"The image format of {target} is unknown. End its name in .jpg or .png.")


def write_image(target: Path, bgr: ImageArray, producer: str) -> None:
    """Write `bgr` with the mark of `edge PRODUCER`, as JPEG if OpenCV has no encoder for the suffix."""
    with write_marked(target, producer) as draft:
        draft.write_bytes(encode_image(bgr, target.suffix if has_writable_image_suffix(target) else ".jpg"))


@contextmanager
def open_video_writer(
    target: Path, fps: float, width_px: int, height_px: int, *, producer: str
) -> Iterator[Callable[[ImageArray], object]]:
    """Yield a function that writes one BGR frame. The file replaces `target` only if it is complete."""
    with write_marked(target, producer) as draft:
        codec = cv2.VideoWriter.fourcc(*_CODECS[target.suffix.lower()])
        writer = cv2.VideoWriter(to_opencv_path(draft), cv2.CAP_FFMPEG, codec, round(fps, 2), (width_px, height_px))
        if not writer.isOpened():
            raise InputError(f"Cannot write the video {target}. Try a name that ends in .avi.")
        frame_count = 0

        def write_frame(image: ImageArray) -> None:
            nonlocal frame_count
            writer.write(image)
            frame_count += 1

        try:
            yield write_frame
        finally:
            writer.release()
        # The writer does not report errors, but a truncated file has no index.
        if cv2.VideoCapture(to_opencv_path(draft), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT) < frame_count - 1:
            raise InputError(f"The video {target} could not be written whole. Check the disk's free space.")
