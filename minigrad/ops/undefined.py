"""Results that have no derivative at this point, such as the eigenvectors of a repeated eigenvalue.

A rule cannot simply raise there, since the caller may want only the other results. So it puts NaN in their
tangents. Selections wipe what nobody uses, and a NaN that survives them becomes an error that says why.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from math import nan
from typing import NamedTuple

from minigrad.backends import Array, Backend
from minigrad.blocks import Block, holding
from minigrad.core.primitive import General
from minigrad.core.tracer import innermost, is_recorded, library, surely_none
from minigrad.errors import UndefinedDerivativeError
from minigrad.ops.elementwise import isnan, number, where
from minigrad.ops.shape import Axes, broadcast_to


class Reason(NamedTuple):
    why: str
    applies: Array
    """One truth value. On a GPU, the host does not know it yet."""


_reasons: ContextVar[list[Reason] | None] = ContextVar("reasons", default=None)


def undefined_where(mask: Array, tangent: Array, why: str) -> Array:
    """`tangent`, without a value where `mask` is true. For use in a `jvp` rule."""
    if surely_none(mask):
        return tangent
    if (reasons := _reasons.get()) is not None and _has_numbers(mask):
        reasons.append(Reason(why, innermost(mask).any()))
    watched = watch(tangent, broadcast_to(mask, tangent.shape), axis=(), why=why, backward=False)
    return watched * where(mask, number(nan, tangent), 1)


def _has_numbers(x: Array) -> bool:
    return not is_recorded(x) and not library(x).exact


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
    return any(reason.applies for reason in _reasons.get() or ())


def refuse_undefined(reasons: list[Reason], tangents: Sequence[Array | None]) -> None:
    for tangent in tangents if reasons else ():
        if tangent is not None and _has_numbers(tangent):
            spoilt = innermost(isnan(tangent)).any()
            for why, applies in reasons:
                library(spoilt).require(~(spoilt & applies), UndefinedDerivativeError, why)
