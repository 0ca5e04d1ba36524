"""minigrad's errors. Each says what happened, where, and what to do instead.

Only the classes that `minigrad` exports are public. Catch the others as `MinigradError`, or as the
built-in that they derive from.
"""

import threading
from collections.abc import Callable
from typing import Any

from minigrad.source import Line, user_line


class MinigradError(Exception):
    """The base of all of minigrad's errors. The message ends with the line of your code that caused it."""

    def __init__(self, message: str, line: Line | None = None) -> None:
        super().__init__(message)
        self._line = line or user_line()

    def __str__(self) -> str:
        return f"{self.args[0]}\nAt {self._line}"


class SilentSumError(MinigradError, TypeError, ValueError):
    """The answer would be several derivatives added together, and nobody asked for their sum."""


class GradientCheckError(MinigradError, AssertionError):
    """A derivative disagrees with finite differences."""


class BatchMixingError(MinigradError, ValueError):
    """A derivative for each example was asked for, but the examples depend on each other."""


class CapturedValueError(MinigradError, TypeError, ValueError):
    """A custom function reads a value that is being differentiated, and its rule does not answer for it."""


class LostDerivativeError(MinigradError, TypeError):
    """A traced value was about to turn into a plain one."""


class UndefinedDerivativeError(MinigradError, ValueError):
    """The function jumps at this point, as the eigenvectors of a repeated eigenvalue do."""


class OpaqueRuleError(LostDerivativeError):
    """A custom rule works on plain arrays only, and a transform handed it traced ones."""


class NotLinearError(MinigradError, TypeError, ValueError):
    """A custom rule, such as clipping, is not linear, so it cannot serve the other mode."""


class UnsupportedError(MinigradError, TypeError):
    """A function, a keyword or a kind of value that minigrad has no rule for."""


class UnsupportedAttributeError(UnsupportedError, AttributeError):
    """An ndarray method or attribute that traced values lack."""


class ArgumentError(MinigradError, ValueError):
    """An argument of the right type with a wrong value: a shape, an axis, a tree's structure."""


class IndexingError(ArgumentError, IndexError):
    """An index, an axis or a label that does not fit its array."""


class ExpiredValueError(MinigradError, ValueError):
    """A traced value that no longer stands for anything: it escaped `vmap`, or `+=` replaced it."""


class NeedsValuesError(MinigradError, TypeError):
    """A function cannot be recorded for all values, though it can be run. `jit` then runs it as it is."""


class FileError(MinigradError, ValueError):
    """`load` was given a file that it cannot read, or `save` a function that it cannot write."""


class DeviceError(MinigradError, TypeError, ValueError):
    """Host and device data were mixed, or there is no device."""


class TooLargeError(MinigradError, MemoryError):
    """The result that was asked for cannot fit into memory."""


class NaNError(MinigradError, FloatingPointError, ValueError):
    """`debug_nans` saw a NaN being made."""


def hidden_in(error: BaseException) -> MinigradError | None:
    """Our error, if compiled code has reported it in words of its own and kept ours only as the cause.

    NumPy does so for `plain[0] = traced`, and SciPy's root finders when a callback returns a traced value.
    """
    cause: BaseException | None = error
    while isinstance(cause, SystemError) or (cause is error and "an array element" in str(error)):
        cause = cause.__cause__
    return cause if cause is not error and isinstance(cause, MinigradError) else None


class _Latest(threading.local):
    refusal: tuple[str, Line] | None = None
    """The message and line of the last refusal to hand a traced value to `float()`."""


_latest = _Latest()


def note_refusal(error: MinigradError) -> None:
    _latest.refusal = (error.args[0], error._line)


def unmasking_refusals(f: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call `f`. Compiled code may overlook that `float()` failed, go on, and end in any error of its own."""
    before = _latest.refusal
    try:
        return f(*args, **keywords)
    except Exception as error:
        if isinstance(error, MinigradError) or _latest.refusal is None or _latest.refusal is before:
            raise
        raise LostDerivativeError(*_latest.refusal) from None
