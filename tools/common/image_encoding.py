"""Encodes an image in the format that a file name's suffix selects."""

from collections.abc import Sequence

import cv2

from edge.core.arrays import ImageArray
from edge.core.errors import InputError

_GRAY_SUFFIXES = (".pgm", ".pbm")


def encode_image(bgr: ImageArray, suffix: str, parameters: Sequence[int] = ()) -> bytes:
    """Return the file's content, in gray if the format has no colour. `parameters` are those of `cv2.imencode`."""
    height_px, width_px = bgr.shape[:2]
    message = f"Cannot encode an image of {width_px} x {height_px} px as {suffix}. Use another format, such as .png."
    image = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY) if suffix.lower() in _GRAY_SUFFIXES else bgr
    try:
        is_encoded, content = cv2.imencode(suffix, image, list(parameters))
    except cv2.error as error:  # older OpenCV releases raise instead of returning False
        raise InputError(message) from error
    if not is_encoded:
        raise InputError(message)
    return content.tobytes()
