"""Makes the methods behind Python's operators on a traced array: `-x`, `x + y`, `x < y` and `x += y`.

A *weak* value stands for a Python number. It stays weak for as long as it meets only others like it.
"""

import sys
from collections.abc import Callable
from typing import Any

from minigrad.backends import HOST, PYTHON_NUMBERS, Array
from minigrad.backends.metadata import INDEX
from minigrad.core.primitive import Primitive
from minigrad.core.scope import capturing
from minigrad.core.tracer import Tracer, settle
from minigrad.errors import ArgumentError
from minigrad.numpy_api import views
from minigrad.numpy_api.convert import is_weak, operands
from minigrad.ops import elementwise as ops
from minigrad.source import is_users

_NDARRAY = HOST.ndarray

Method = Callable[..., Any]


def as_python_number(y: Array) -> Array:
    """Python's arithmetic on Python numbers gives a Python number. As float64, `y` would widen float32."""
    if isinstance(y, Tracer):
        y.weak = True
        return y
    return y.item() if y.dtype.kind == "f" else y


def unary(op: Primitive) -> Method:
    return lambda self: as_python_number(op(self)) if self.weak else op(self)


def binary(op: Primitive, reflected: bool = False) -> Method:
    def method(self: Tracer, other: Any) -> Array:
        kind, trace, weak = type(other), self.owner, self.weak
        if weak and op is ops.add and self.dtype.kind == "b":  # A recorded Python bool. True + True is 2.
            return as_python_number(ops.cast(self, INDEX)) + other
        # This runs for every operator in the user's code. Nearly always there is nothing to convert, and only
        # one trace that could take the operation.
        if not (trace.closed or capturing) and (
            kind is float
            or kind is int
            or (kind is type(self) and other.owner is trace and other.weak is weak)
            or (kind is _NDARRAY and other.dtype is self.dtype and not weak)
        ):
            y = trace.process(op, (other, self) if reflected else (self, other), {})
        elif has_escaped(self) and not isinstance(other, Tracer | list | tuple):
            return getattr(HOST, op.name)(*((other, settle(self)) if reflected else (settle(self), other)))
        else:
            a, b = operands(self, other)
            y = op(b, a) if reflected else op(a, b)
            weak = weak and (kind in PYTHON_NUMBERS or (isinstance(other, Tracer) and other.weak))
        return as_python_number(y) if weak else y

    return method


def has_escaped(x: Tracer) -> bool:
    """Whether `x` has outlived all of its traces, and so acts as the plain array that it holds."""
    return x.owner.closed and not isinstance(settle(x), Tracer)


def comparison(op: Primitive, with_non_number: bool | None = None) -> Method:
    """`with_non_number` is the answer of `==` or `!=` when the other side is `None` or a string."""
    compare = binary(op)

    def method(self: Tracer, other: Any) -> Array:
        if with_non_number is not None and (other is None or isinstance(other, str)):
            return with_non_number
        y = compare(self, other)
        # Python numbers compare to Python's bool. With NumPy's, `(x > 0) + (x > 1)` would be True and not 2.
        if self.weak and type(y) is HOST.bool and is_weak(other) and is_users(sys._getframe(1)):
            return bool(y)
        return y

    return method


def in_place(operate: Method) -> Method:
    """`x += y` makes a new value. `views.py` catches the code that expects the old one to have changed."""

    def method(self: Tracer, other: Any) -> Array:
        y = operate(self, other)
        if not views.is_mutable(self):
            return y
        if y.shape != self.shape or (y.dtype.kind == "f") != (self.dtype.kind == "f"):
            raise ArgumentError(
                f"An in-place operator cannot put a {y.dtype} result of shape {y.shape} into a {self.dtype} "
                f"array of shape {self.shape}. Write `y = y + ...` if you want a new array."
            )
        y = ops.cast(y, self.dtype)
        if has_escaped(self) and not isinstance(y, Tracer):
            self.value = y
        else:
            views.overwrite(self)
        return y

    return method


def arithmetic(op: Primitive) -> tuple[Method, Method, Method]:
    """The methods behind `x + other`, `other + x` and `x += other`."""
    return binary(op), binary(op, reflected=True), in_place(binary(op))
