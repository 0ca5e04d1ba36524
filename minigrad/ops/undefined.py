"""Results that have no derivative at this point, such as the eigenvectors of a repeated eigenvalue.

A rule cannot simply raise there, since the caller may want only the other results. So it puts NaN in their
tangents. Selections wipe what nobody uses, and a NaN that survives them becomes an error that says why.
"""

from contextvars import ContextVar
from math import nan
from typing import NamedTuple

from minigrad.backends import Array, Backend
from minigrad.blocks import Block, holding
from minigrad.core.primitive import General
from minigrad.core.tracer import innermost, is_inspected, is_recorded, is_staged, library, surely_none
from minigrad.errors import UndefinedDerivativeError
from minigrad.ops.elementwise import isnan, number, where
from minigrad.ops.reduce import reduce_any
from minigrad.ops.shape import Axes, broadcast_to


class Reason(NamedTuple):
    why: str
    applies: Array
    """One truth value. On a GPU or under `jit`, the host does not know it yet."""


_reasons: ContextVar[list[Reason] | None] = ContextVar("reasons", default=None)


def undefined_where(mask: Array, tangent: Array, why: str) -> Array:
    """`tangent`, without a value where `mask` is true. For use in a `jvp` rule."""
    if surely_none(mask):
        return tangent
    if (reasons := _reasons.get()) is not None and _has_numbers(mask):
        reasons.append(Reason(why, innermost(mask).any()))
    elif reasons is not None and _is_for_later(mask):
        whole = mask
        while not whole.owner.stages:  # Down to where vmap's examples are one array.
            whole = whole.value
        reasons.append(Reason(why, reduce_any(whole, axis=tuple(range(whole.ndim)), keepdims=False)))
    watched = watch(tangent, broadcast_to(mask, tangent.shape), axis=(), why=why, backward=False)
    return watched * where(mask, number(nan, tangent), 1)


def _has_numbers(x: Array) -> bool:
    return not is_recorded(x) and not library(x).exact


def _is_for_later(x: Array) -> bool:
    return is_staged(x) and not is_inspected(x)


def _watch(xp: Backend, d: Array, mask: Array, axis: Axes, why: str, backward: bool) -> Array:
    if backward:
        xp.require(~(mask & xp.isnan(d)), UndefinedDerivativeError, why)
    return xp.copy(d)


def _watch_jvp(tangents: list[Array], y: Array, d: Array, mask: Array, **params: object) -> Array:
    return watch(tangents[0], mask, **params)


def _watch_vjp(g: Array, y: Array, d: Array, mask: Array, axis: Axes, why: str, backward: bool) -> Array:
    return watch(g, mask, axis=axis, why=why, backward=True), None


# The identity, entry by entry (its lanes have no axes). A cotangent reaches it after the product with NaN
# and after the wiping, so it sees a NaN just where an undefined entry was used.
watch: General = General("watch_undefined", jvp=_watch_jvp, vjp=_watch_vjp, define=_watch)


def collecting_reasons(reasons: list[Reason]) -> Block:
    """Forward mode learns what was used only at the end. Until then, this list keeps the reasons."""
    return holding(_reasons, reasons)


def any_undefined() -> bool:
    return any(_has_numbers(applies) and applies for _, applies in _reasons.get() or ())


def refusing_undefined(reasons: list[Reason], tangent: Array | None) -> Array | None:
    """`tangent`, unless a NaN in it has one of these reasons. Under `jit` the check becomes a step."""
    for why, applies in reasons:
        if tangent is not None and _is_for_later(tangent):
            mask = broadcast_to(applies, tangent.shape)
            tangent = watch(tangent, mask, axis=(), why=why, backward=True)
        elif tangent is not None and _has_numbers(tangent) and _has_numbers(applies):
            spoilt = innermost(isnan(tangent)).any()
            library(spoilt).require(~(spoilt & applies), UndefinedDerivativeError, why)
    return tangent
