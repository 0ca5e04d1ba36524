"""Finds the line of the user's own code that led to the present call."""

import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

import numpy as np

_LIBRARIES = (os.path.dirname(__file__) + os.sep, os.path.dirname(np.__file__) + os.sep)


class Line(NamedTuple):
    """A place in the user's code. `text` is read on demand, and works for notebook cells too."""

    file: str
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        place = f"{self.file}, line {self.number}"
        return f"{place}: {self.text}" if self.text else place


def is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARIES)


def user_line() -> Line:
    """The innermost line on the call stack that is neither minigrad's nor NumPy's."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def name_of(function: object) -> str:
    """What to call the user's function in a message."""
    name = getattr(function, "__name__", "<lambda>")
    return "f" if name == "<lambda>" else name
