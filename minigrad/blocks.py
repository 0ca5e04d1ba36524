"""`with` blocks that clean up after themselves wherever Ctrl-C lands.

Python may raise KeyboardInterrupt between any two steps: halfway through `__enter__`, or on the way into
`__exit__`, whose work then never happens. A tape would go on watching for the rest of the notebook's life.

But a `with` statement fetches `__exit__` before anything else, and lets go of it however the block is left.
So we hand it a new object each time, and finish the block ourselves if that object goes before it is done.
"""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, Self


class _WatchedExit:
    def __get__(self, block: "Block | None", owner: type["Block"]) -> Callable[..., None]:
        if block is None:  # `contextlib.ExitStack` asks the class.
            return owner._exit
        leave = partial(owner._exit, block)
        if not block._running:
            block._watch = weakref.ref(leave, block._abandoned)
        return leave


class Block:
    """A context manager in two steps. `_finish` must be safe after part of `_begin`, or part of itself."""

    _running = False
    _watch: object = None

    def _begin(self) -> None:
        raise NotImplementedError

    def _finish(self, *error: Any) -> None:
        """`error` is what `__exit__` would be given."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._running = True
        self._begin()
        return self

    __exit__ = _WatchedExit()

    def _exit(self, *error: Any) -> None:
        self._finish(*error)
        self._running, self._watch = False, None

    def _abandoned(self, reference: object) -> None:
        if self._running:
            self._exit(None, None, None)


class Temporarily(Block):
    """`with Temporarily(do, undo):`, for a block that needs no class of its own."""

    def __init__(self, do: Callable[[], object], undo: Callable[[], object]) -> None:
        self._do, self._undo = do, undo

    def _begin(self) -> None:
        self._do()

    def _finish(self, *error: Any) -> None:
        self._undo()


class holding(Block):
    """Within the block, this context variable has this value."""

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self._value, self._before = variable, value, variable.get()

    def _begin(self) -> None:
        self._variable.set(self._value)

    def _finish(self, *error: Any) -> None:
        self._variable.set(self._before)
