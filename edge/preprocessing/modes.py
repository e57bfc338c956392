"""The seven input representations and their filter constants, for the CPU and the GPU alike."""

from functools import cache
from math import radians
from typing import Any, Literal, get_args

ChannelMode = Literal["rgb", "ggg", "ggradg", "gggau", "gglog", "ggcanny", "gggabor"]
MODES: tuple[ChannelMode, ...] = get_args(ChannelMode)

ValueRange = Literal["0-1", "0-255", "imagenet"]
# The scale and offset, for each plane, from an 8-bit level to a network's input value.
LEVEL_TRANSFORMS: dict[ValueRange, list[tuple[float, float]]] = {
    "0-1": [(1 / 255, 0)] * 3,
    "0-255": [(1, 0)] * 3,
    "imagenet": [(1 / 255 / sigma, -mean / sigma) for mean, sigma in ((0.485, 0.229), (0.456, 0.224), (0.406, 0.225))],
}

GRAY_WEIGHTS_Q15 = (3735, 19235, 9798)  # blue, green, red

# OpenCV's 8-bit Gaussians, from the centre outward. Both directions together sum to 65536. They must be exact:
# on a low-contrast image, min-max normalisation amplifies one level of error into dozens.
GAUSSIAN_SIGMA_1_TAPS = (102, 62, 14, 1)
GAUSSIAN_SIGMA_2_TAPS = (52, 45, 31, 16, 7, 2, 1)

CANNY_LOW_THRESHOLD, CANNY_HIGH_THRESHOLD = 80, 160
TAN_22_5_DEGREES_Q15 = 13573

GABOR_RADIUS_PX = 10
GABOR_SIGMA_PX, GABOR_WAVELENGTH_PX, GABOR_ASPECT = 4.0, 10.0, 0.5


@cache
def get_gabor_kernels() -> list[Any]:
    """Return the float32 Gabor kernels at 0, 45, 90 and 135 degrees."""
    import cv2

    size = (2 * GABOR_RADIUS_PX + 1,) * 2
    return [
        cv2.getGaborKernel(size, GABOR_SIGMA_PX, radians(degrees), GABOR_WAVELENGTH_PX, GABOR_ASPECT, 0.0, cv2.CV_32F)
        for degrees in (0, 45, 90, 135)
    ]
