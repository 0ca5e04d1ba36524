"""Shapes, dtypes and function names, which every backend describes in NumPy's terms.

`quietly`, which holds back NumPy's floating-point warnings, is here too.
"""

import sys
from contextvars import Context
from functools import lru_cache
from typing import Any

import numpy as np

from minigrad.blocks import Block, holding
from minigrad.errors import ArgumentError

Shape = tuple[int, ...]
DType = Any

BOOL = np.dtype(bool)
INDEX = np.dtype(np.intp)
INT32 = np.dtype(np.int32)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

as_dtype = np.dtype
result_type = np.result_type
finfo = np.finfo


def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ArgumentError(
            f"Shapes {listed} do not broadcast: counted from the right, sizes must be equal or 1."
        ) from None


# NumPy keeps its handling of errors in a context variable. `np.errstate` may leave that set if Ctrl-C lands
# at the wrong moment, so we let it show us the variable and the value, and do the setting ourselves.
_quiet = Context()
_quiet.run(np.errstate(all="ignore").__enter__)
((_ERROR_HANDLING, _IGNORE_ALL),) = _quiet.items()


def quietly() -> Block:
    """A context without floating-point warnings, for rules: they also run on entries nobody selected."""
    return holding(_ERROR_HANDLING, _IGNORE_ALL)


@lru_cache(maxsize=1024)
def public_name(function: Any) -> str:
    """A function's name as the registry spells it: `sum`, `linalg.solve` or `scipy.special.erf`."""
    name: str = function.__name__
    if not isinstance(function, np.ufunc):
        return f"{function.__module__}.{name}".removeprefix("numpy.")
    if getattr(np, name, None) is function or name == "clip":  # ndarray.clip calls a hidden ufunc.
        return name
    if getattr(sys.modules.get("scipy.special"), name, None) is function:
        return f"scipy.special.{name}"
    return f"<ufunc {name}>"


def cupy_public_name(ufunc: Any) -> str:
    """The same for one of CuPy's ufuncs, which are called `cupy_true_divide` or `cupyx_scipy_special_erf`."""
    name: str = ufunc.name.removeprefix("cupy_").removeprefix("cupyx_scipy_").removeprefix("special_")
    name = "psi" if name == "digamma" else name  # SciPy has one ufunc under both names, and calls it this.
    return public_name(getattr(np, name)) if hasattr(np, name) else f"scipy.special.{name}"
