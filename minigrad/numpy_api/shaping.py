"""NumPy's functions that tell or change a shape, reorder axes, broadcast, and join arrays."""

from math import prod
from typing import Any

from minigrad.backends import Array
from minigrad.backends.metadata import broadcast_shapes
from minigrad.core.tracer import innermost, is_staged
from minigrad.errors import ArgumentError, UnsupportedError
from minigrad.numpy_api.convert import as_array, as_shape, one_axis, promote, some_axes, with_dtype
from minigrad.numpy_api.registry import implements
from minigrad.ops import shape as ops


@implements("shape")
def shape(a: Any) -> tuple[int, ...]:
    return as_array(a).shape


@implements("ndim")
def ndim(a: Any) -> int:
    return as_array(a).ndim


@implements("size")
def size(a: Any, axis: Any = None) -> int:
    x = as_array(a)
    return prod(x.shape[n] for n in some_axes(axis, x.ndim))


@implements("copy")
def copy(a: Any, order: str = "K") -> Array:
    return as_array(a)


@implements("reshape", view=True)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    x, wanted = as_array(a), as_shape(shape)
    known = prod(n for n in wanted if n != -1)
    sizes = tuple(x.size // known if n == -1 and known else n for n in wanted)
    if prod(sizes) != x.size or wanted.count(-1) > 1 or min(sizes, default=0) < 0:
        raise ArgumentError(
            f"An array of shape {x.shape} has {x.size} entries, so it cannot take shape {wanted}."
        )
    if _is_fortran(x, order):
        return transpose(ops.reshape(transpose(x), shape=sizes[::-1]))
    return ops.reshape(x, shape=sizes)


def _is_fortran(x: Array, order: str) -> bool:
    if order in ("C", "F", None):
        return order == "F"
    if order in ("A", "K") and (x.ndim < 2 or (innermost(x).flags.c_contiguous and not is_staged(x))):
        return False
    raise UnsupportedError(
        f"order={order!r} depends on how the array lies in memory, which a traced value does not keep. "
        'Say order="C" or order="F".'
    )


@implements("ravel", view=True)
def ravel(a: Any, order: str = "C") -> Array:
    x = as_array(a)
    return x if x.ndim == 1 else reshape(x, x.size, order)


def lanes(a: Any, axis: int | None) -> tuple[Array, int]:
    """The array and the axis to work along. `None` stands for the flattened array."""
    x = ravel(a) if axis is None else ops.with_rank(as_array(a), 1)
    return x, one_axis(axis or 0, x.ndim)


@implements("transpose", view=True)
def transpose(a: Any, axes: Any = None) -> Array:
    x = as_array(a)
    order = some_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ArgumentError(
            f"transpose got axes {axes} for an array with {x.ndim} axes. Name each axis once."
        )
    return ops.permute(x, order[::-1] if axes is None else order)


@implements("swapaxes", view=True)
def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    x = as_array(a)
    i, j = one_axis(axis1, x.ndim), one_axis(axis2, x.ndim)
    return ops.permute(x, [j if n == i else i if n == j else n for n in range(x.ndim)])


@implements("matrix_transpose", "linalg.matrix_transpose", view=True)
def matrix_transpose(x: Any) -> Array:
    return swapaxes(x, -1, -2)


@implements("moveaxis", view=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    x = as_array(a)
    sources, destinations = some_axes(source, x.ndim), some_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ArgumentError(
            f"moveaxis needs one destination for each source, but got {source} and {destination}."
        )
    return ops.move_axes(x, sources, destinations)


@implements("expand_dims", view=True)
def expand_dims(a: Any, axis: Any) -> Array:
    x = as_array(a)
    return ops.expand_dims(x, axis=tuple(sorted(some_axes(axis, x.ndim + len(as_shape(axis))))))


@implements("squeeze", view=True)
def squeeze(a: Any, axis: Any = None) -> Array:
    x = as_array(a)
    axes = [n for n in some_axes(axis, x.ndim) if axis is not None or x.shape[n] == 1]
    if any(x.shape[n] != 1 for n in axes):
        raise ArgumentError(
            f"Only an axis of size 1 can be squeezed out, not axis {axis} of shape {x.shape}."
        )
    return ops.squeeze(x, axis=tuple(sorted(axes))) if axes else x


@implements("broadcast_to", view=True)
def broadcast_to(array: Any, shape: Any) -> Array:
    x, sizes = as_array(array), as_shape(shape)
    if broadcast_shapes(x.shape, sizes) != sizes:
        raise ArgumentError(f"An array of shape {x.shape} cannot be broadcast to the smaller shape {sizes}.")
    return ops.broadcast_to(x, sizes)


@implements("broadcast_arrays", view=True)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [as_array(x) for x in args]
    sizes = broadcast_shapes(*[x.shape for x in arrays])
    return tuple(ops.broadcast_to(x, sizes) for x in arrays)


def _parts(arrays: Any, dtype: Any) -> list[Array]:
    return [with_dtype(part, dtype) for part in promote(*arrays)]


@implements("concatenate")
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Array:
    parts = _parts(arrays, dtype)
    if axis is None:
        return ops.concatenate(*map(ravel, parts), axis=0)
    along = one_axis(axis, parts[0].ndim)
    if len({(part.ndim, part.shape[:along], part.shape[along + 1 :]) for part in parts}) > 1:
        shapes = list(dict.fromkeys(part.shape for part in parts))
        raise ArgumentError(
            f"Arrays joined along axis {axis} must agree in their other axes, unlike {shapes}."
        )
    return ops.concatenate(*parts, axis=along)


@implements("stack")
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Array:
    parts = _parts(arrays, dtype)
    shapes = list(dict.fromkeys(part.shape for part in parts))
    if len(shapes) > 1:
        raise ArgumentError(f"Arrays that are stacked must have one shape, but these have {shapes}.")
    return ops.stack(parts, one_axis(axis, parts[0].ndim + 1))
