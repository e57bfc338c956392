"""Fixed-length vectors for Numba kernels.

They are LLVM's own vector types, with no instruction set named, so the same kernel becomes AVX2 on a PC and NEON on a
Pi or a Jetson. Unlike Numba's scalars they keep their width: uint16 + uint16 is a uint16 that wraps. A scalar operand
is converted to the vector's type. Loads and stores take a flat index into a contiguous array, and check nothing.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

Function = TypeVar("Function", bound=Callable[..., Any])
# No reassociation: every pixel must round identically, or a uniform image would gain texture.
_FLOAT_FLAGS = ("contract", "nnan", "ninf", "nsz")
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def jit_kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))


def jit_inline(function: Function) -> Function:
    """Compile a function that only kernels call, and inline it."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def unroll_loop(step: Callable[..., Any], indices: range) -> Any:
    """Unroll `for k in indices: state = step(k, state, *context)`. LLVM unrolls only short loops itself."""
    k = indices[-1]
    run_previous_steps = unroll_loop(step, indices[:-1]) if len(indices) > 1 else _return_state
    return jit_inline(lambda state, *context: step(k, run_previous_steps(state, *context), *context))


@jit_inline
def _return_state(state: Any, *_context: Any) -> Any:
    return state


def _define_intrinsic(typer: Callable[..., Any]) -> Any:
    """Define an intrinsic. `typer` takes the argument types, and returns the signature and a code generator."""
    return intrinsic(prefer_literal=True)(typer)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def is_signed(self) -> bool:
        return self.is_float or bool(self.dtype.signed)


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


register_model(Vector)(_VectorModel)


def _shuffle_lanes(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


def _as_vector(context: Any, builder: Any, value: Any, value_type: Any, vector_type: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    undefined = ir.Constant(context.get_value_type(vector_type), ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    return _shuffle_lanes(
        builder, builder.insert_element(undefined, scalar, ir.IntType(32)(0)), [0] * vector_type.lanes
    )


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector: Vector) -> Any:
    first = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    return builder.bitcast(first, context.get_value_type(vector).as_pointer())


def _emit_call(builder: Any, name: str, vector: Vector, result: Any, values: list[Any]) -> Any:
    suffix = f"v{vector.lanes}{'f' if vector.is_float else 'i'}{vector.dtype.bitwidth}"
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, values, fastmath=_FLOAT_FLAGS if vector.is_float else ())


@_define_intrinsic
def load_vector(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, array, values[0], values[1], vector), align=1)

    return vector(array, types.intp, lanes), emit


@_define_intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Vector) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_address(context, builder, array, values[0], values[1], vector), align=1)

    return (types.void(array, types.intp, vector), emit) if array.dtype == vector.dtype else None


@_define_intrinsic
def broadcast_scalar(_: Any, scalar: Any, lanes: Any) -> Any:
    vector = Vector(scalar, lanes.literal_value)
    return vector(scalar, lanes), lambda context, builder, _, values: _as_vector(
        context, builder, values[0], scalar, vector
    )


@_define_intrinsic
def convert_vector(_: Any, vector: Vector, dtype: Any) -> Any:
    """Convert like a C cast: narrowing wraps, and floats are truncated toward zero."""
    result = Vector(dtype.instance_type, vector.lanes)
    if vector.is_float != result.is_float:
        instruction = ("sitofp" if vector.is_signed else "uitofp") if result.is_float else "fptosi"
    elif result.dtype.bitwidth > vector.dtype.bitwidth:
        instruction = "sext" if vector.is_signed else "zext"
    else:
        instruction = "trunc" if result.dtype.bitwidth < vector.dtype.bitwidth else "bitcast"

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(values[0], context.get_value_type(result))

    return result(vector, dtype), emit


@_define_intrinsic
def select_strided(_: Any, vector: Vector, first: Any, step: Any) -> Any:
    """Return `vector[first::step]`."""
    lanes = list(range(first.literal_value, vector.lanes, step.literal_value))
    signature = Vector(vector.dtype, len(lanes))(vector, first, step)
    return signature, lambda _context, builder, _, values: _shuffle_lanes(builder, values[0], lanes)


def _define_unary(name: str) -> Any:
    """Define an element-wise function of a float vector from the LLVM intrinsic `name`."""

    def typer(_: Any, vector: Vector) -> Any:
        return vector(vector), lambda _context, builder, _, values: _emit_call(
            builder, name, vector, values[0].type, [*values]
        )

    return _define_intrinsic(typer)


def _define_reduction(name: str) -> Any:
    def typer(_: Any, vector: Vector) -> Any:
        full_name = f"vector.reduce.{'f' if vector.is_float else 's' if vector.is_signed else 'u'}{name}"

        def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return _emit_call(builder, full_name, vector, values[0].type.element, [*values])

        return vector.dtype(vector), emit

    return _define_intrinsic(typer)


def _define_binary(emit_pair: Callable[[Any, Vector, Any, Any], Any]) -> Any:
    def typer(_: Any, left: Vector, right: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return emit_pair(builder, left, values[0], _as_vector(context, builder, values[1], right, left))

        return (left(left, right), emit) if right == left or not isinstance(right, Vector) else None

    return _define_intrinsic(typer)


def _define_selection(comparison: str) -> Any:
    def emit_pair(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        if vector.is_float:
            compare = builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if vector.is_signed else builder.icmp_unsigned
        return builder.select(compare(comparison, left, right), left, right)

    return _define_binary(emit_pair)


def _overload_operators(operators: tuple[Any, ...], instruction: str) -> None:
    def emit_pair(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        if vector.is_float:
            return getattr(builder, f"f{instruction}")(left, right, flags=_FLOAT_FLAGS)
        return getattr(builder, "ashr" if instruction == "lshr" and vector.is_signed else instruction)(left, right)

    primitive = _define_binary(emit_pair)
    for python_operator in operators:
        overload(python_operator, jit_options={"forceinline": True})(
            lambda left, right: (lambda left, right: primitive(left, right)) if isinstance(left, Vector) else None
        )


sqrt, absolute = _define_unary("sqrt"), _define_unary("fabs")
reduce_min, reduce_max = _define_reduction("min"), _define_reduction("max")
minimum, maximum = _define_selection("<"), _define_selection(">")
_overload_operators((operator.add, operator.iadd), "add")
_overload_operators((operator.sub,), "sub")
_overload_operators((operator.mul,), "mul")
_overload_operators((operator.rshift,), "lshr")
