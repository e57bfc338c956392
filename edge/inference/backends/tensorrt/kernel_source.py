"""Generate the CUDA source: kernels.cu, preceded by the constants that the CPU kernels use."""

from importlib import resources
from typing import Any

import numpy as np

from edge.inference.candidates import FIRST_EXTRA_FIELD
from edge.preprocessing import modes
from edge.preprocessing.letterbox import PADDING_VALUE

THREAD_BLOCK_SHAPE = (32, 8, 1)
PIXEL_FORMATS = ("BGR", "GREY", "YUYV", "NV12")
THIRD_PLANE_TYPES = ("GRAY", "EDGES", "RESPONSE")
STATE_INT_COUNT = 5
MIN_RESPONSE_RANGE = 0.02  # a smaller variation is float32 rounding error, not image content


def generate_kernel_source() -> str:
    blue, green, red = modes.GRAY_WEIGHTS_Q15
    defines = {
        "BLOCK_X": THREAD_BLOCK_SHAPE[0],
        "BLOCK_Y": THREAD_BLOCK_SHAPE[1],
        **{f"FORMAT_{name}": index for index, name in enumerate(PIXEL_FORMATS)},
        **{f"THIRD_{name}": index for index, name in enumerate(THIRD_PLANE_TYPES)},
        "CANDIDATE_FIELD_COUNT": FIRST_EXTRA_FIELD,
        "MIN_RESPONSE_RANGE": f"{MIN_RESPONSE_RANGE}f",
        "PADDING_LEVEL": PADDING_VALUE,
        "GRAY_BLUE": blue,
        "GRAY_GREEN": green,
        "GRAY_RED": red,
        "SIGMA_1_RADIUS": len(modes.GAUSSIAN_SIGMA_1_TAPS) - 1,
        "SIGMA_2_RADIUS": len(modes.GAUSSIAN_SIGMA_2_TAPS) - 1,
        "GABOR_RADIUS": modes.GABOR_RADIUS_PX,
        "CANNY_LOW": modes.CANNY_LOW_THRESHOLD,
        "CANNY_HIGH": modes.CANNY_HIGH_THRESHOLD,
        "TAN_22_5_DEGREES_Q15": modes.TAN_22_5_DEGREES_Q15,
    }
    kernel_0, kernel_45, kernel_90, kernel_135 = np.array(modes.get_gabor_kernels(), float)
    components = np.stack([kernel_0, kernel_90, kernel_45 + kernel_135, kernel_45 - kernel_135], axis=2)
    quadrant = components[modes.GABOR_RADIUS_PX :, modes.GABOR_RADIUS_PX :].copy()
    quadrant[0] /= 2  # summing the four quadrants counts each axis twice
    quadrant[:, 0] /= 2
    tables = {
        "int SIGMA_1_TAPS": np.array(modes.GAUSSIAN_SIGMA_1_TAPS),
        "int SIGMA_2_TAPS": np.array(modes.GAUSSIAN_SIGMA_2_TAPS),
        "float GABOR": quadrant,
        "float GABOR_SUMS": components.sum(axis=(0, 1)),
    }
    lines = [f"#define {name} {value}" for name, value in defines.items()]
    for name, table in tables.items():
        dimensions = "".join(f"[{size}]" for size in table.shape)
        lines.append(f"__constant__ {name}{dimensions} = {_format_initialiser(table.tolist())};")
    return "\n".join(
        [*lines, "#line 1", resources.files("edge.inference.backends.tensorrt").joinpath("kernels.cu").read_text()]
    )


def _format_initialiser(value: Any) -> str:
    """Return a number or nested list as a C initialiser."""
    if isinstance(value, list):
        return "{" + ", ".join(map(_format_initialiser, value)) + "}"
    return f"{value:.9e}f" if isinstance(value, float) else str(value)
