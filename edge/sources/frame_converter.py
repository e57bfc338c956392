"""Convert decoded video frames to upright, progressive BGR frames with square pixels."""

from itertools import cycle
from typing import TYPE_CHECKING, SupportsFloat

import cv2
import numpy as np

from edge.core.arrays import ImageArray
from edge.core.buffers import BufferPool
from edge.core.frame import Frame

if TYPE_CHECKING:  # PyAV is imported on first use: a line with a local camera never needs its libraries in memory
    from av.video.frame import VideoFrame

MAX_MEGAPIXELS = 40  # 8K is 33
MAX_PIXEL_ASPECT_RATIO = 4  # a more extreme ratio, or its inverse, is treated as invalid metadata
_ROTATE_CODES = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


class DisplayGeometry:
    """The size and rotation of a video, from its first frame. Camcorders and CCTV recorders store non-square pixels."""

    def __init__(self, first_frame: "VideoFrame", pixel_aspect_ratio: SupportsFloat | None) -> None:
        ratio = float(pixel_aspect_ratio or 1)
        ratio = ratio if 1 / MAX_PIXEL_ASPECT_RATIO <= ratio <= MAX_PIXEL_ASPECT_RATIO else 1.0
        self.rotation_degrees = first_frame.rotation % 360  # counterclockwise
        self.unrotated_size_px = round(first_frame.width * ratio), first_frame.height
        is_transposed = self.rotation_degrees in (90, 270)
        self.size_px = self.unrotated_size_px[::-1] if is_transposed else self.unrotated_size_px


class FrameConverter:
    """The last `pool_count` converted frames stay valid."""

    def __init__(self, geometry: DisplayGeometry, pool_count: int = 2) -> None:
        from av.video.reformatter import VideoReformatter

        self._geometry = geometry
        self._reformatter = VideoReformatter()  # shared, since VideoFrame.reformat builds a scaler for every frame
        self._pools = cycle([BufferPool() for _ in range(pool_count)])

    def convert_frame(self, decoded: "VideoFrame", time_s: float, sequence: int) -> Frame:
        pool = next(self._pools)
        stored_image = self._reformatter.reformat(decoded, format="bgr24", threads=1).to_ndarray()
        image = self._to_display_geometry(stored_image, bool(decoded.interlaced_frame), pool)
        return Frame(image, "BGR", *self._geometry.size_px, time_s, sequence, buffer_pool=pool)

    def _to_display_geometry(self, image: ImageArray, is_interlaced: bool, pool: BufferPool) -> ImageArray:
        """Deinterlace, scale to square pixels and rotate `image`. The result is contiguous."""
        geometry = self._geometry
        if is_interlaced:  # the two fields were exposed at different times, so together they distort a moving item
            image = image[::2]
        width_px, height_px = geometry.unrotated_size_px
        if image.shape[:2] != (height_px, width_px):
            image = cv2.resize(image, (width_px, height_px), pool.get_array("scaled", (height_px, width_px, 3)))
        if geometry.rotation_degrees in _ROTATE_CODES:
            rotated = pool.get_array("rotated", (*geometry.size_px[::-1], 3))
            image = cv2.rotate(image, _ROTATE_CODES[geometry.rotation_degrees], rotated)
        return np.ascontiguousarray(image)
