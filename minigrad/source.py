"""What messages say of the user's own code: the line that led to the present call, and a function's name."""

import contextlib
import functools
import linecache
import opcode
import os
import sys
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

GENERATED = "<minigrad.jit>"
"""The file name of the code that `jit` writes."""

_BESIDE_NUMPY = os.path.dirname(np.__path__[0])
_LIBRARIES = (
    os.path.dirname(__file__) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    *[os.path.join(_BESIDE_NUMPY, name, "") for name in ("scipy", "cupy", "pandas")],
    contextlib.__file__,  # These two stand between frames of our own.
    functools.__file__,
    GENERATED,
)
"""A file whose name begins with one of these is not the user's."""


class Line(NamedTuple):
    """A place in the user's code. `text` is read on demand, and works for notebook cells too."""

    file: str
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    @property
    def in_cell(self) -> bool:
        """Whether it was typed into a notebook, where the file has a made-up name that would mean nothing."""
        return "ipykernel_" in self.file or self.file.startswith("<ipython-input")

    def __str__(self) -> str:
        place = f"line {self.number} of a cell" if self.in_cell else f"{self.file}, line {self.number}"
        return f"{place}: {self.text}" if self.text else place


def is_users(frame: FrameType) -> bool:
    if (file := frame.f_code.co_filename) == "<dynamic-code>":  # cloudpickle sent it, and it may be ours.
        return not frame.f_globals.get("__name__", "").startswith("minigrad.")
    return not file.startswith(_LIBRARIES)


def is_assigning(frame: FrameType) -> bool:
    """Whether `frame` is in the middle of `a[i] = x`."""
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]] in ("STORE_SUBSCR", "STORE_SLICE")


def replay(equation: Any, operands: list[Any]) -> Any:
    """Run a recorded equation. Whatever happens in it is put down to the line that it was recorded from."""
    return equation.op(*operands, **equation.params)


NOWHERE = Line("", 0)
"""For a recorded step that came from no line of the recorded function, as those of a backward pass do."""


def user_frame() -> FrameType:
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and not is_users(frame):
        frame = frame.f_back
    return frame


def user_line() -> Line:
    """The innermost line on the call stack that is neither minigrad's nor NumPy's."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and not is_users(frame):
        if frame.f_code is replay.__code__ and (line := frame.f_locals["equation"].line).number:
            return line
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def name_of(function: object) -> str:
    """What to call the user's function in a message."""
    name = getattr(function, "__name__", "<lambda>")
    return "f" if name == "<lambda>" else name
