"""Primitives that reduce or accumulate along axes."""

from math import prod

from minigrad.backends import HOST, Array
from minigrad.core.primitive import General, Linear, Primitive, Reduction
from minigrad.core.sparse import Selected
from minigrad.core.tracer import peek, surely_none
from minigrad.ops.elementwise import cast, isnan, logical_or
from minigrad.ops.shape import (
    Axes,
    along,
    broadcast_to,
    concatenate,
    expand_dims,
    filled,
    inverse,
    permute,
    reshape,
)

# A reduction's `axis` is a sorted tuple.
reduce_any = Primitive("any")
reduce_all = Primitive("all")

# These take a single axis.
argmax = Primitive("argmax")
argmin = Primitive("argmin")
argsort = Primitive("argsort", define=lambda xp, x, axis: xp.argsort(x, axis, kind="stable"))


def keep_axes(y: Array, axis: Axes, keepdims: bool) -> Array:
    """The result of a reduction, shaped so that it broadcasts against the operand."""
    return y if keepdims else expand_dims(y, axis=axis)


def flip(x: Array, axis: int) -> Array:
    return x[along(axis, slice(None, None, -1))]


def shift(x: Array, axis: int, steps: int, fill: float) -> Array:
    """`x` moved `steps` places towards the end of `axis`, with `fill` coming in."""
    size = x.shape[axis]
    steps = min(steps, size)
    front = filled(fill, (*x.shape[:axis], steps, *x.shape[axis + 1 :]), x.dtype, x)
    return concatenate(front, x[along(axis, slice(size - steps))], axis=axis)


# Adding up and copying out are each other's transposes.
reduce_sum = Linear(
    "sum", lambda g, before, axis, keepdims: broadcast_to(keep_axes(g, axis, keepdims), before)
)
cumsum: Linear = Linear("cumsum", lambda g, before, axis: flip(cumsum(flip(g, axis), axis=axis), axis))


def _equal_shares(chosen: Array, x: Array, axis: Axes) -> Selected:
    return Selected(1 / cast(reduce_sum(chosen, axis=axis, keepdims=True), x.dtype), chosen)


def _share_of_extreme(y: Array, x: Array, axis: Axes) -> Selected:
    """The entries that tie for the extreme share its derivative equally."""
    chosen = x == y if surely_none(isnan(y)) else logical_or(x == y, isnan(x))
    seen = peek(chosen)
    if seen is not None and HOST.count_nonzero(seen) * prod(x.shape[n] for n in axis) == seen.size:
        return Selected(1, chosen)  # One entry in each lane, so there is no tie.
    return _equal_shares(chosen, x, axis)


reduce_max = Reduction("max", _share_of_extreme)
reduce_min = Reduction("min", _share_of_extreme)
nanmax = Reduction("nanmax", lambda y, x, axis: _equal_shares(x == y, x, axis))
nanmin = Reduction("nanmin", lambda y, x, axis: _equal_shares(x == y, x, axis))


def _product_before(x: Array, axis: int) -> Array:
    return cumprod(shift(x, axis, 1, fill=1), axis=axis)


def _product_of_others(y: Array, x: Array, axis: Axes) -> Array:
    """All that comes before each entry times all that comes after. y / x would fail at zeros."""
    kept = [n for n in range(x.ndim) if n not in axis]
    moved, last = permute(x, [*kept, *axis]), len(kept)
    rows = reshape(moved, shape=(*moved.shape[:last], prod(moved.shape[last:])))
    others = _product_before(rows, last) * flip(_product_before(flip(rows, last), last), last)
    return permute(reshape(others, shape=moved.shape), inverse([*kept, *axis]))


def _cumprod_jvp(tangents: list[Array], y: Array, x: Array, axis: int) -> Array:
    """Solves t[k] = x[k]·t[k-1] + y[k-1]·dx[k] without dividing, by doubling the reach at each round."""
    total, factor, reach = shift(y, axis, 1, fill=1) * tangents[0], x, 1
    while reach < x.shape[axis]:
        head, early, late = (along(axis, s) for s in (slice(reach), slice(-reach), slice(reach, None)))
        total = concatenate(total[head], total[late] + factor[late] * total[early], axis=axis)
        factor = concatenate(factor[head], factor[late] * factor[early], axis=axis)
        reach *= 2
    return total


reduce_prod = Reduction("prod", _product_of_others)
cumprod = General("cumprod", jvp=_cumprod_jvp)
