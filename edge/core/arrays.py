"""Aliases for the array types used throughout the package."""

from typing import Any

from numpy.typing import NDArray

# OpenCV's and NumPy's own annotations lose the element type at most calls, so these only document it.
ImageArray = NDArray[Any]  # uint8
FloatArray = NDArray[Any]
IntArray = NDArray[Any]
BoolArray = NDArray[Any]  # bool
