"""Turns what users pass (numbers, lists, arrays, axes, shapes) into what primitives take."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from minigrad.backends import HOST, PYTHON_NUMBERS, Array, plain_array
from minigrad.backends.metadata import FLOAT32, FLOAT64, DType, Shape, as_dtype, result_type
from minigrad.core.scope import capturing
from minigrad.core.tracer import Tracer, concrete, is_differentiated, library, settle, snapshot
from minigrad.errors import ArgumentError, IndexingError, LostDerivativeError, UnsupportedError
from minigrad.ops.checks import checked
from minigrad.ops.elementwise import add, cast, equal
from minigrad.ops.shape import Axes, filled, stack

_NDARRAY = HOST.ndarray
_PYTHON_STAND_IN = {"f": 0.0, "i": 0, "u": 0, "b": False}


def as_array(value: Any) -> Array:
    """`value` as one array or tracer. Lists that hold tracers are stacked."""
    if type(value) is _NDARRAY and (value.dtype is FLOAT64 or value.dtype is FLOAT32):
        return value
    if isinstance(value, Tracer):
        return settle(value) if capturing or value.owner.closed else value
    if isinstance(value, list | tuple) and not _is_on_host_and_plain(value):
        parts = promote(*value)
        shapes = list(dict.fromkeys(part.shape for part in parts))
        if len(shapes) > 1:
            raise ArgumentError(
                f"One array cannot be made of entries with shapes {shapes[0]} and {shapes[1]}. "
                "Give them one shape, or join them with np.concatenate."
            )
        return stack(parts)
    return plain_array(value)


def _is_on_host_and_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(type(item) in PYTHON_NUMBERS or _is_on_host_and_plain(item) for item in value)
    return not isinstance(value, Tracer) and library(value).on_host


def is_weak(value: Any) -> bool:
    """Whether `value` is a Python number, or stands for one. Those take the dtype of what they meet."""
    if isinstance(value, list | tuple):
        return all(map(is_weak, value))
    return type(value) in PYTHON_NUMBERS or (isinstance(value, Tracer) and value.weak)


def common_dtype(given: Sequence[Any], arrays: Sequence[Array]) -> DType:
    pairs = zip(given, arrays, strict=True)
    return result_type(*[_PYTHON_STAND_IN[x.dtype.kind] if is_weak(value) else x.dtype for value, x in pairs])


def operands(*values: Any) -> list[Array]:
    """Operands for an elementwise primitive. Python numbers stay as they are, and the backend promotes."""
    found, any_weak = [], False
    for value in values:
        found.append(x := value if type(value) in PYTHON_NUMBERS else as_array(value))
        any_weak = any_weak or (isinstance(x, Tracer) and x.weak)
    if any_weak:
        # The array under a weak tracer is float64, and the backend would take that at its word.
        dtype = common_dtype(found, [as_array(x) for x in found])
        return [_fitted(x, dtype) if isinstance(x, Tracer) and x.weak else x for x in found]
    return found


def _fitted(number: Array, dtype: DType) -> Array:
    """A traced Python number as `dtype`. Cast to a short integer, 300 would become 44 in silence."""
    y = cast(number, dtype)
    if dtype.kind in "iu" and dtype != number.dtype:
        advice = f"A Python integer does not fit the {dtype} array that it meets. Widen that: a.astype(int)."
        return checked(y, equal(y, number), message=advice)
    return y


def promote(*values: Any) -> list[Array]:
    """The values as arrays of one dtype. Host scalars join the device of the others."""
    arrays = [as_array(value) for value in values]
    dtype = common_dtype(values, arrays)
    arrays = [_fitted(x, dtype) if isinstance(x, Tracer) and x.weak else cast(x, dtype) for x in arrays]
    if library(*arrays).on_host:
        return arrays
    home = next(x for x in arrays if not library(x).on_host)
    return [beside(x, home) for x in arrays]


def beside(x: Array, other: Array) -> Array:
    """`x` on the device of `other` if it is a host scalar. Real data is never moved in silence."""
    if x.shape or library(other).on_host or not library(x).on_host:
        return x
    return add(x, filled(0, (), x.dtype, other))


def as_float(value: Any) -> Array:
    x = as_array(value)
    return x if x.dtype.kind == "f" else cast(x, as_dtype(float))


def with_dtype(value: Any, dtype: Any) -> Array:
    """`value` as an array of `dtype`, if one is given."""
    x = as_array(value)
    if dtype is None:
        return x
    if as_dtype(dtype).kind not in "fiub":
        raise UnsupportedError(
            f"A traced value cannot become dtype {as_dtype(dtype)}: minigrad differentiates real numbers "
            "only. Use a float dtype, and carry a complex number as two real arrays."
        )
    return cast(x, as_dtype(dtype))


def stored_as(value: Any, dtype: DType, near: Array = None) -> Array:
    """`value` as it would be after being written into an array of `dtype`, on the device of `near`."""
    x = as_array(value)
    if dtype.kind != "f" and is_differentiated(x):
        raise LostDerivativeError(
            f"Writing into an array of dtype {dtype} would round the value and lose its derivative. "
            "Start from a float array: a.astype(float)."
        )
    return beside(with_dtype(x, dtype), near)


def as_setting(value: Any, use: str) -> Any:
    """`value` as a Python number or list, for a `use` that decides the shape of a result."""
    return concrete(as_array(value), use).tolist()


def array(values: Any, dtype: Any = None) -> Array:
    """Like `np.array`, for nested lists and tuples that may hold values being differentiated.

    `np.array([x, y])` would drop the derivatives of `x` and `y`, so it raises. This keeps them.

    >>> import numpy as np, minigrad as mg
    >>> mg.jacobian(lambda t: mg.array([[t, 1.0], [0.0, t**2]]))(3.0)
    array([[1., 0.],
           [0., 6.]])
    """
    return snapshot(with_dtype(values, dtype))


def one_axis(axis: Any, ndim: int) -> int:
    """`axis` counted from the front."""
    number = operator.index(axis)
    if not -ndim <= number < ndim:
        raise IndexingError(f"Axis {number} is out of range for an array with {ndim} axes.")
    return number % ndim


def some_axes(axis: Any, ndim: int) -> Axes:
    """An axis, several, or `None` for all of them, as a tuple counted from the front."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (one_axis(axis, ndim),)
    axes = tuple(one_axis(number, ndim) for number in as_shape(axis))
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"axis={axis} names one axis twice. Name each axis once.")
    return axes


def as_shape(shape: Any) -> Shape:
    """An integer, or several, as a tuple of Python integers."""
    several = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0
    return tuple(map(operator.index, shape)) if several else (operator.index(shape),)
