"""A comparison image of the seven channel modes: each network input above its characteristic plane."""

import cv2
import numpy as np

from edge.core.arrays import ImageArray
from edge.preprocessing.modes import MODES
from edge.preprocessing.reconstruction import reconstruct

from ...common import drawing

TILE_PX = 256
CAPTION_PX = 26
GUTTER_PX = 4
_CHARACTERISTIC_PLANES = {
    "rgb": (2, "blue"),
    "ggg": (0, "gray"),
    "ggradg": (1, "Sobel gradient"),
    "gggau": (2, "Gaussian"),
    "gglog": (2, "Laplacian of Gaussian"),
    "ggcanny": (2, "Canny edges"),
    "gggabor": (2, "Gabor bank"),
}


def render_mode_comparison(bgr: ImageArray) -> ImageArray:
    """Reconstruct `bgr` in each mode and show a centre crop, since strong downscaling would remove the filter
    responses.
    """
    side_px = min(*bgr.shape[:2], 2 * TILE_PX)
    top, left = ((length - side_px) // 2 for length in bgr.shape[:2])
    columns = []
    for mode in MODES:
        planes = reconstruct(bgr, mode)[:, top : top + side_px, left : left + side_px]
        index, name = _CHARACTERISTIC_PLANES[mode]
        columns.append(np.vstack([_render_tile(planes[::-1], mode), _render_tile(planes[[index] * 3], name)]))
    return np.hstack(columns)


def _render_tile(bgr_planes: ImageArray, caption: str) -> ImageArray:
    image = cv2.resize(cv2.merge(list(bgr_planes)), (TILE_PX, TILE_PX), interpolation=cv2.INTER_AREA)
    tile: ImageArray = cv2.copyMakeBorder(
        image, CAPTION_PX, GUTTER_PX, GUTTER_PX, GUTTER_PX, cv2.BORDER_CONSTANT, value=drawing.DARK_BGR
    )
    drawing.draw_text(tile, caption, (GUTTER_PX + 2, CAPTION_PX - 8), font_scale=0.55)
    return tile
