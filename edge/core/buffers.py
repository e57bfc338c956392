"""Reusable working memory, so that a running line allocates no image buffers."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

CACHE_LINE_BYTES = 64
MAX_CACHED_VIEWS = 64


class BufferPool:
    """Named buffers for use by one thread. Each grows to the largest size requested."""

    def __init__(self) -> None:
        self._storage: dict[str, NDArray[np.uint8]] = {}
        self._views: dict[tuple[Any, ...], NDArray[Any]] = {}

    def get_array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Return a cache-line-aligned view of buffer `name`. Its contents are valid until that buffer is reused."""
        view = self._views.get((name, shape, dtype))
        if view is None:
            size_bytes = prod(shape) * np.dtype(dtype).itemsize
            if name not in self._storage or self._storage[name].size < size_bytes:
                unaligned = np.empty(size_bytes + CACHE_LINE_BYTES, np.uint8)
                self._storage[name] = unaligned[-unaligned.ctypes.data % CACHE_LINE_BYTES :]
                self._views = {key: cached for key, cached in self._views.items() if key[0] != name}
            if len(self._views) >= MAX_CACHED_VIEWS:
                self._views.clear()
            view = self._views[name, shape, dtype] = self._storage[name][:size_bytes].view(dtype).reshape(shape)
        return view
