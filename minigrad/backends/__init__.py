"""What an array is. The only part of minigrad that knows how NumPy, CuPy and SymPy differ.

The backend follows the data: `backend_of` looks at the operands, so there is no global switch.
`base.py` says what a backend offers, and `host.py`, `cuda.py` and `symbolic/` are the three.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigrad.backends.base import Backend, Expressions
from minigrad.backends.foreign import from_foreign
from minigrad.backends.host import HOST
from minigrad.errors import UnsupportedError

Array = Any
"""An array or scalar of any backend, or a traced value that stands for one."""

PYTHON_NUMBERS = frozenset({bool, int, float})
_NUMPY_TYPES = {np.ndarray} | {np.dtype(code).type for code in "?bhilqBHILQefdg"}
HOST_TYPES = PYTHON_NUMBERS | _NUMPY_TYPES

symbol_reader: ContextVar[Callable[[Any], Array] | None] = ContextVar("symbol_reader", default=None)
"""While `mg.symbolic` runs, the function that turns SymPy's objects into arrays."""


def backend_of(*values: Array) -> Backend:
    """The backend that holds these plain values. Scalars go along with any backend."""
    for value in values:
        if type(value) in HOST_TYPES:
            continue
        if isinstance(value, Expressions):
            return value.backend
        if _is_cupy(value):
            from minigrad.backends.cuda import cuda_backend

            return cuda_backend()
    return HOST


def device_in_use() -> bool:
    """Whether this process may hold any array that is not on the host."""
    return sys.modules.get("cupy") is not None


def _is_cupy(value: object) -> bool:
    # Whoever holds a CuPy array has imported CuPy, so we never have to.
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def plain_array(value: Any) -> Array:
    """`value` as a real array or NumPy scalar, without a copy where it is one already."""
    if type(value) not in _NUMPY_TYPES and not _is_cupy(value):
        value = _convert(value)
    if value.dtype.kind not in "fiub":
        if (read := symbol_reader.get()) and (found := read(value)) is not value:
            return found
        if any(type(entry).__module__.startswith("sympy.") for entry in value.flat[:1]):
            raise UnsupportedError(
                "This value is SymPy's. To work on symbols, write mg.symbolic(mg.grad(f))(x)."
            )
        if value.dtype.kind == "c":
            raise UnsupportedError(
                "minigrad differentiates real numbers only, but this value is complex. "
                "Carry the real and imaginary parts as two real arrays."
            )
        raise UnsupportedError(
            f"Expected numbers, but got {_describe(value)}. Use arrays and numbers, or lists, tuples "
            "and dicts of them; pass anything else in an argument that is not differentiated or mapped."
            + (" If it does hold numbers, convert it with .astype(float)." if value.ndim else "")
        )
    # NumPy's own results are in the machine's byte order, and would not equal this dtype.
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def _convert(value: Any) -> Array:
    if isinstance(value, Expressions):
        return value
    if type(value) is int and not -(2**63) <= value < 2**63:
        value = float(value)
    array = np.asarray(value) if type(value) in PYTHON_NUMBERS else from_foreign(value)
    return array[()] if array.ndim == 0 and array.dtype.kind in "fiub" else array


def _describe(array: Array) -> str:
    if array.ndim:
        return f"an array of dtype {array.dtype}"
    return "None" if array.item() is None else f"an object of type {type(array.item()).__name__}"
