"""Scopes: blocks of the user's code in which a value from outside is swapped for another as it is used.

A Python function can read values that were never passed to it: Variables, and traced values that it closes
over. A tape uses a scope to track each Variable that is read. Custom functions, `checkpoint` and control flow
use one to find out what a function reads, and to run it again on other values.
"""

import threading
from typing import Any

from minigrad.blocks import Block, Temporarily

capturing: list["Scope"] = []
"""The open scopes, of any thread, that swap traced values. While it is empty, dispatch has nothing to ask."""


class _Open(threading.local):
    scopes: tuple["Scope", ...] = ()


_open = _Open()


class Scope:
    swaps_tracers = False
    """If false, the scope is asked about Variables only."""
    compiles = False
    """True while `jit` or `save` records a function, whose Python will not run again."""

    def swap(self, original: Any, value: Any) -> Any:
        """What to use for `original`, given that the scopes around this one would use `value`."""
        raise NotImplementedError

    def overhear(self, original: Any) -> None:
        """Told that `original` is used where no scope is open, which may be in another thread."""

    def open(self) -> None:
        _open.scopes += (self,)
        if self.swaps_tracers:
            capturing.append(self)

    def close(self) -> None:
        _open.scopes = tuple(scope for scope in _open.scopes if scope is not self)
        if self in capturing:
            capturing.remove(self)

    def opened(self) -> Block:
        return Temporarily(self.open, self.close)


def open_scopes() -> tuple[Scope, ...]:
    """This thread's scopes, outermost first."""
    return _open.scopes


def compiling() -> bool:
    return any(scope.compiles for scope in _open.scopes)


def without_scopes() -> Block:
    scopes = _open.scopes
    return Temporarily(lambda: setattr(_open, "scopes", ()), lambda: setattr(_open, "scopes", scopes))


def swapped(original: Any, value: Any, is_variable: bool = False) -> Any:
    """What the open scopes, from the outermost inwards, make of `original`, whose own value is `value`."""
    if not (scopes := _open.scopes):
        for scope in tuple(capturing):
            scope.overhear(original)
        return value
    try:
        _open.scopes = ()  # A scope's own work is not swapped.
        for scope in scopes:
            if is_variable or scope.swaps_tracers:
                value = scope.swap(original, value)
        _open.scopes = scopes  # Not in a `finally`, which Ctrl-C could cut short.
    except BaseException:
        _open.scopes = scopes
        raise
    return value
