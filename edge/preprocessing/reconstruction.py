"""Channel reconstruction from a BGR image or from luma alone."""

import threading
from functools import cache
from importlib import import_module
from types import ModuleType

import cv2
import numpy as np

from edge.core.arrays import ImageArray
from edge.core.buffers import BufferPool
from edge.preprocessing.modes import MODES, ChannelMode


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.buffer_pool = BufferPool()


_thread_state = _ThreadState()


def reconstruct(bgr: ImageArray, mode: ChannelMode, out: ImageArray | None = None) -> ImageArray:
    """Convert a uint8 BGR image, of any size and stride, to uint8 planes of shape (3, height, width).

    A two-dimensional image is treated as gray. With `out`, nothing is allocated. Thread-safe.
    """
    if mode not in MODES:
        raise ValueError(f"There is no mode {mode!r}. Choose from {', '.join(MODES)}.")
    if not isinstance(bgr, np.ndarray):
        raise TypeError(f"The image must be a NumPy array, not {type(bgr).__name__}.")
    if bgr.dtype != np.uint8 or bgr.ndim < 2 or bgr.shape[2:] not in ((), (3,)) or not bgr.size:
        raise ValueError(f"The image must be uint8, (height, width, 3) and not empty; it is {bgr.dtype} {bgr.shape}.")
    shape = (3, *bgr.shape[:2])
    if out is None:
        out = np.empty(shape, np.uint8)
    elif out.shape != shape or out.dtype != np.uint8 or not out.flags.writeable:
        raise ValueError(f"`out` must be a writable uint8 array of shape {shape}; it is {out.dtype} {out.shape}.")
    buffer_pool = _thread_state.buffer_pool
    if out.flags.c_contiguous and not np.may_share_memory(bgr, out):
        reconstruct_into(out, bgr, mode, buffer_pool)
    else:
        out[:] = reconstruct_into(buffer_pool.get_array("planes", shape), bgr, mode, buffer_pool)
    return out


def reconstruct_into(planes: ImageArray, image: ImageArray, mode: ChannelMode, buffer_pool: BufferPool) -> ImageArray:
    """Run `reconstruct` without argument validation. `planes` must be contiguous."""
    if image.ndim == 2:
        planes[0] = image
    elif mode == "rgb":
        cv2.split(image, list(planes[::-1]))
        return planes
    else:
        _import_filters().fill_gray(image, planes[0])
    if mode in ("rgb", "ggg"):
        planes[1] = planes[2] = planes[0]
    else:
        _import_filters().fill_filter_planes(planes, mode, buffer_pool)
    return planes


@cache
def _import_filters() -> ModuleType:
    """Import the kernels on first use: Numba loads more slowly than everything else, and RGB models never need it."""
    return import_module("edge.preprocessing.filters")
