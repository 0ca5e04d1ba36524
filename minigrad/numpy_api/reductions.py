"""NumPy's sums, products, extremes and running totals."""

import math
from collections.abc import Callable
from typing import Any

from minigrad.backends import Array
from minigrad.backends.metadata import BOOL, FLOAT32
from minigrad.core.primitive import Primitive
from minigrad.errors import ArgumentError
from minigrad.numpy_api.convert import as_array, as_float, operands, some_axes, with_dtype
from minigrad.numpy_api.registry import implements
from minigrad.numpy_api.shaping import broadcast_to, lanes
from minigrad.ops import elementwise
from minigrad.ops import reduce as ops
from minigrad.ops.elementwise import cast
from minigrad.ops.shape import with_rank


def reduce(op: Primitive, a: Any, axis: Any, keepdims: bool) -> Array:
    x = as_array(a)
    return op(x, axis=tuple(sorted(some_axes(axis, len(x.shape)))), keepdims=bool(keepdims))


def _only(x: Array, where: Any, neutral: Any) -> Array:
    """`x`, with a value that changes nothing in the places that `where=` leaves out."""
    if where is True:
        return x
    return elementwise.where(cast(as_array(where), BOOL), *operands(x, neutral))


def _starting_from(initial: Any, combine: Primitive, y: Array) -> Array:
    return y if initial is None else cast(combine(*operands(y, initial)), y.dtype)


@implements("sum")
def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    if dtype is None and initial is None and where is True:
        return reduce(ops.reduce_sum, a, axis, keepdims)
    y = reduce(ops.reduce_sum, _only(with_dtype(a, dtype), where, 0), axis, keepdims)
    return with_dtype(_starting_from(initial, elementwise.add, y), dtype)


@implements("prod")
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    y = reduce(ops.reduce_prod, _only(with_dtype(a, dtype), where, 1), axis, keepdims)
    return with_dtype(_starting_from(initial, elementwise.multiply, y), dtype)


@implements("mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    x = as_float(a if dtype is None else with_dtype(a, dtype))
    wide = cast(x, FLOAT32) if x.dtype.itemsize < 4 else x  # A float16 total overflows long before its mean.
    if where is True:
        count = math.prod(map(x.shape.__getitem__, some_axes(axis, len(x.shape))))
    else:
        count = cast(sum(broadcast_to(with_dtype(where, BOOL), x.shape), axis, keepdims=keepdims), wide.dtype)
    return with_dtype(cast(sum(wide, axis, keepdims=keepdims, where=where) / count, x.dtype), dtype)


def _extreme(op: Primitive, choose: Primitive, worst: float) -> Callable[..., Array]:
    def extreme(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        x = as_array(a)
        empty = 0 in (x.shape[n] for n in some_axes(axis, x.ndim))
        if initial is None and (empty or where is not True):
            raise ArgumentError(f"The {op.name} of no entries has no value. Give it one with initial=.")
        if empty:
            return sum(x, axis, keepdims=keepdims, initial=initial)
        y = reduce(op, _only(x, where, worst if x.dtype.kind == "f" else initial), axis, keepdims)
        return _starting_from(initial, choose, y)

    return extreme


max = implements("max", "amax")(_extreme(ops.reduce_max, elementwise.maximum, -math.inf))
min = implements("min", "amin")(_extreme(ops.reduce_min, elementwise.minimum, math.inf))


@implements("any")
def any(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return reduce(ops.reduce_any, with_dtype(a, BOOL), axis, keepdims)


@implements("all")
def all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return reduce(ops.reduce_all, with_dtype(a, BOOL), axis, keepdims)


def along_one_axis(op: Primitive, a: Any, axis: int | None, **params: Any) -> Array:
    """`op` along `axis`, or along the flattened array if that is `None`."""
    x, axis = lanes(a, axis)
    return op(x, axis=axis, **params)


def _position(op: Primitive) -> Callable[..., Array]:
    def position(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Array:
        y = along_one_axis(op, a, axis, keepdims=bool(keepdims) and axis is not None)
        return with_rank(y, as_array(a).ndim) if keepdims else y

    return position


argmax = implements("argmax")(_position(ops.argmax))
argmin = implements("argmin")(_position(ops.argmin))


@implements("cumsum")
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return with_dtype(along_one_axis(ops.cumsum, with_dtype(a, dtype), axis), dtype)


@implements("cumprod")
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return with_dtype(along_one_axis(ops.cumprod, with_dtype(a, dtype), axis), dtype)
