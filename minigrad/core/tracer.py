"""Traces and tracers.

Each call of a transform (`grad`, `jvp`, `vmap`) opens a *trace* and wraps the arguments in *tracers*.
When transforms nest, a tracer's value is itself a tracer of an outer trace, like the layers of an onion.
"""

from __future__ import annotations

import itertools
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

from minigrad.backends import HOST, HOST_TYPES, Array, Backend, backend_of
from minigrad.core.scope import capturing, swapped
from minigrad.errors import LostDerivativeError, hidden_in

if TYPE_CHECKING:
    from minigrad.core.primitive import Primitive

# Levels only ever rise. So an inner trace always outranks the ones around it, and no two traces share
# a level, whichever threads they run in: one derivative can never be mistaken for another.
_levels = itertools.count()
_NDARRAY = HOST.ndarray

running: set[float] = set()
"""The levels of the traces under way in any thread. While it is empty, no tracer is in use anywhere."""


class Trace:
    """One running transform: an interpreter for the operations on its tracers."""

    differentiates = False
    orders = 0
    """How many derivatives may come to be taken through this trace."""
    may_peek = True
    """Whether the engine may take a shortcut that is valid only for the values at hand."""
    stages = False
    """Whether it records a program for all values, so that the ones at hand are only a sample."""

    def __init__(self) -> None:
        self.level: float = next(_levels)
        self.closed = False

    def __enter__(self) -> Self:
        running.add(self.level)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        self.closed = True
        running.discard(self.level)
        if error and (ours := hidden_in(error)):
            raise ours.with_traceback(traceback) from None

    def owns(self, value: Array) -> bool:
        return isinstance(value, Tracer) and value.owner is self

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        """Carry out `op`. At least one argument is ours, and none belongs to a higher trace."""
        raise NotImplementedError

    def reads_batch(self, tracer: Tracer) -> bool:
        """Whether `tracer` was computed from an argument marked with `mg.Batch`."""
        return False

    def reveal(self, tracer: Tracer, use: str) -> Array:
        """The value to hand to Python for a decision, such as an `if`, that needs no derivative."""
        return tracer.value

    def surrender(self, tracer: Tracer, use: str, advice: str) -> Array:
        """The value to hand to code that will go on computing with it, out of our sight."""
        raise LostDerivativeError(
            f"This would turn a traced value into a plain one (by {use}), and lose its derivative. "
            f"In place of\n{advice}"
        )

    def release(self, tracer: Tracer) -> Array:
        """What `tracer` stands for, now that this trace is closed."""
        return tracer.value


class Tracer:
    """A stand-in for an array. `numpy_api/traced.py` gives it the operators and methods of one."""

    owner: Trace
    value: Array

    assignable = False
    """True for a Variable, which asks the scopes by itself each time that it is read."""
    weak = False
    """True if it stands for a Python number, which must not widen float32."""
    views: list[Any] | None = None
    """Weak references to the tracers that NumPy would have put in the same memory."""
    copied_from: Array = None
    """The array whose memory NumPy would have read, if this stands for a view that we had to gather."""

    # Read at nearly every step, and `attrgetter` does it without a call into Python.
    shape: Any = property(attrgetter("value.shape"))
    dtype: Any = property(attrgetter("value.dtype"))

    def _twin(self) -> Self:
        """The same value under a new identity, which a later `+=` on this one will not touch."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, weak=False, views=None)
        return twin


def settle(value: Array) -> Array:
    """What `value` stands for here and now: without the layers of closed traces, and as the scopes see it."""
    while isinstance(value, Tracer):
        if capturing and not value.assignable and (other := swapped(value, value)) is not value:
            return other
        if not value.owner.closed:
            break
        value = value.owner.release(value)
    return value


def layers(*values: Array) -> list[Trace]:
    """The open traces on these values. For a single value they are in order, from the outside in."""
    found: dict[Trace, None] = {}  # A set that keeps its order.
    for value in values:
        while isinstance(value, Tracer):
            if value.owner.closed:
                value = value.owner.release(value)
            else:
                found[value.owner] = None
                value = value.value
    return list(found)


def innermost(value: Array) -> Array:
    """The plain array under all layers. Under `vmap` it holds every example."""
    while isinstance(value, Tracer):
        value = value.value
    return value


def concrete(value: Array, use: str) -> Array:
    """The plain array that `value` equals, for `use`. A trace that has no single such array raises."""
    while isinstance(value := settle(value), Tracer):
        value = value.owner.reveal(value, use)
    return value


def peek(value: Array) -> Array | None:
    """The innermost array, if looking at it is allowed and costs nothing. For shortcuts only."""
    while isinstance(value, Tracer):
        if not value.owner.may_peek:
            return None
        value = value.value
    return value if backend_of(value).on_host else None


def surely_all(mask: Array) -> bool:
    """False also where we may not look. So this, like `surely_none`, can only ever allow a shortcut."""
    seen = peek(mask)
    return seen is not None and bool(seen.all())


def surely_none(mask: Array) -> bool:
    seen = peek(mask)
    return seen is not None and not seen.any()


def is_recorded(*values: Array) -> bool:
    """Whether a program is being written down from any of these values."""
    return any(not trace.may_peek for trace in layers(*values))


def is_staged(*values: Array) -> bool:
    """Whether that program must hold for all values, as under `jit` or in a recorded branch."""
    return any(trace.stages for trace in layers(*values))


def is_inspected(*values: Array) -> bool:
    """Whether the newest recording of these values is one that a tool, such as `mg.Batch`, will read."""
    recorders = [trace for trace in layers(*values) if not trace.may_peek]
    return bool(recorders) and not max(recorders, key=lambda trace: trace.level).stages


def is_differentiated(value: Array) -> bool:
    while isinstance(value, Tracer):
        if value.owner.differentiates and not value.owner.closed:
            return True
        value = value.value
    return False


def library(*values: Array) -> Backend:
    """The backend under these values, traced or not: use it to make constants on the right device."""
    for value in values:
        if type(value) not in HOST_TYPES:
            return backend_of(*map(innermost, values))
    return HOST


def snapshot(value: Array) -> Array:
    """`value` as it is now, safe from whatever the user's code does to it later."""
    if type(value) is _NDARRAY:
        return value.copy("K")
    value = settle(value)
    return value._twin() if isinstance(value, Tracer) else backend_of(value).copy(value)
