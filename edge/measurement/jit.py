"""The compiler options and argument types of the measurement kernels."""

from typing import cast

import numba
import numpy as np

from edge.core.arrays import FloatArray
from edge.preprocessing.simd import Function

# Reassociation lets sums be vectorised. NaN and infinity keep their meaning.
_FLOAT_FLAGS = {"reassoc", "contract", "nsz", "arcp"}


def jit_reassociating(function: Function) -> Function:
    """Compile a kernel as `jit_kernel` does, but with freedom to reorder floating-point operations."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": _FLOAT_FLAGS}
    return cast(Function, numba.njit(cache=True, **options)(function))


def require_float64(array: FloatArray) -> FloatArray:
    """Return `array`, or a copy, as the one array type that a kernel is compiled for: writable, contiguous float64."""
    array = np.ascontiguousarray(array, np.float64)
    return array if array.flags.writeable else array.copy()
