"""`debug_nans`: stop at the operation that makes the first NaN."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from minigrad.backends import Array, backend_of
from minigrad.core.primitive import Elementwise, Primitive
from minigrad.core.sparse import Piece, Selected
from minigrad.core.tracer import Tracer, innermost
from minigrad.errors import NaNError
from minigrad.ops.elementwise import isnan, logical_and, logical_not, logical_or
from minigrad.source import Line, user_line
from minigrad.transforms.selection import dense

watchers: list[int] = []
"""The threads that are inside `debug_nans`. While it is empty, the check costs the transforms one `if`."""


@contextmanager
def debug_nans() -> Iterator[None]:
    """Inside this block, a function being differentiated raises at the first NaN that it makes.

    The error names the operation and your line, and says whether the value or the derivative went wrong.
    A NaN that was in the data already, and is only passed on, does not count.

    >>> import numpy as np, minigrad as mg
    >>> with mg.debug_nans():
    ...     mg.grad(lambda x: np.sqrt(x) ** 2)(0.0)
    Traceback (most recent call last):
    minigrad.errors.NaNError: The derivative of `sqrt` made a NaN in the backward pass...
    """
    watchers.append(threading.get_ident())
    try:
        yield
    finally:
        watchers.remove(threading.get_ident())


def _numbers(values: Any) -> list[Array]:
    """The float arrays in a value, a derivative, or a list of them."""
    if type(values) is Piece:
        return _numbers(values.value)
    if isinstance(values, list | tuple):
        return [x for value in values for x in _numbers(value)]
    if type(values) is Selected:  # A copy, because looking must not change what the engine goes on with.
        return [dense(Selected(values.value, values.mask, values.clean))]
    is_float = isinstance(values, float) or getattr(getattr(values, "dtype", None), "kind", "") == "f"
    return [values] if is_float else []


def _made_nan(op: Primitive, given: Any, made: Any) -> bool:
    new = [mask for mask in map(isnan, _numbers(made)) if innermost(mask).any()]
    old = [isnan(x) for x in _numbers(given)] if new else []
    if old and isinstance(op, Elementwise):  # Here a NaN in one entry is no excuse for a NaN in another.
        excused = reduce(logical_or, old)
        return any(innermost(logical_and(mask, logical_not(excused))).any() for mask in new)
    return bool(new) and not any(innermost(mask).any() for mask in old)


def watch_value(op: Primitive, args: Sequence[Array], y: Any) -> None:
    if threading.get_ident() in watchers and _made_nan(op, args, y):
        raise NaNError(
            f"`{op.name}` made a NaN in the forward pass, from {_show(args)}. "
            "Keep its operands inside its domain."
        )


def _refuse_derivative(op: Primitive, args: Sequence[Array], where: str, line: Line) -> None:
    raise NaNError(
        f"The derivative of `{op.name}` made a NaN in {where}, at {_show(args)}. "
        "The usual cause is an infinite slope times a zero. "
        "Move away from that point, or leave it out with np.where.",
        line,
    )


def watch_forward_mode(op: Primitive, args: Sequence[Array], y: Any, tangents: Any, tangent: Any) -> None:
    watch_value(op, args, y)
    if threading.get_ident() in watchers and _made_nan(op, [args, tangents], tangent):
        _refuse_derivative(op, args, "forward mode", user_line())


def watch_both_ways(op: Primitive, args: Sequence[Array], y: Any, pullback: Callable[[Any], Any]) -> Any:
    """Check the value now, and return a pullback that will check its cotangents."""
    if threading.get_ident() not in watchers:
        return pullback
    watch_value(op, args, y)
    line = user_line()

    def checked(upstream: Any) -> Any:
        cotangents = pullback(upstream)
        if _made_nan(op, [args, upstream], cotangents):
            _refuse_derivative(op, args, "the backward pass", line)
        return cotangents

    return checked


def _show(args: Sequence[Array]) -> str:
    def show(x: Array) -> str:
        x = innermost(x) if isinstance(x, Tracer) else x
        if getattr(x, "size", 1) <= 4:
            return str(x)
        xp = backend_of(x)
        return f"an array of shape {x.shape} with entries from {xp.nanmin(x)} to {xp.nanmax(x)}"

    return " and ".join(map(show, args[:3]))
