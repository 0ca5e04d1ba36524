"""What every backend offers: its library's functions, and a few more where the libraries differ."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from minigrad.errors import IndexingError, MinigradError


class Backend:
    """An array library. Definitions of primitives receive it as `xp` and use it like the NumPy module."""

    name: str
    on_host: bool
    """Whether looking at a value is free. On a device it would wait for all the work queued so far."""
    exact = False
    """Whether it computes without rounding, so that a rule need not take a detour to keep its digits."""

    def __init__(self, library: Any) -> None:
        self.library = library

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.library, name)
        setattr(self, name, attribute)
        return attribute

    def kernel(self, name: str, define: Callable[..., Any] | None) -> Callable[..., Any]:
        """The function that runs a primitive here: its definition, or else our function of that name."""
        return getattr(self, name) if define is None else partial(define, self)

    def number(self, value: float, dtype: Any) -> Any:
        """A constant that can meet this backend's arrays of type `dtype` without widening them."""
        return dtype.type(value)

    def outer_product(self, column: Any, row: Any) -> Any:
        """`column @ row`, where there is nothing to sum."""
        return self.multiply(column, row)

    def copy(self, x: Any) -> Any:
        try:
            return x.copy(order="K") if getattr(x, "shape", None) is not None else x
        except (TypeError, AttributeError):  # Another library's array, on its way to the user's own code.
            return copy.deepcopy(x)

    def ndtr(self, x: Any) -> Any:
        return self.special.ndtr(x)

    def astype(self, x: Any, dtype: Any) -> Any:
        return x.astype(dtype)

    def require(self, valid: Any, error: type[MinigradError], message: str) -> None:
        """Raise `error` unless every entry of `valid` is true. A GPU raises later: see `cuda_checks.py`."""
        if not valid.all():
            raise error(message)

    def require_within(self, values: Any, low: int, high: int, message: str) -> None:
        """The same for integers from `low` to `high`. One that is outside fills the `{}` in `message`."""
        if (outside := (values < low) | (values > high)).any():
            raise IndexingError(message.format(int(values[outside].ravel()[0])))

    def check_range(self, indices: tuple[Any, ...], shape: tuple[int, ...]) -> None:
        for index, size in zip(indices, shape, strict=False):
            message = f"Index {{}} is out of range for an axis of size {size}."
            self.require_within(index, -size, size - 1, message)


class Expressions:
    """An array of the SymPy backend: a NumPy array of `entries`, which stand for numbers of type `dtype`."""

    def __init__(self, backend: Backend, entries: Any, dtype: Any) -> None:
        self.backend = backend
        self.entries = entries
        self.shape: tuple[int, ...] = entries.shape
        self.dtype = dtype
