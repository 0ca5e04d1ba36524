"""The NumPy backend. Where NumPy's usual way is slow, it takes a quicker one."""

import math
import operator
from functools import lru_cache
from typing import Any

import numpy as np

from minigrad.backends.base import Backend
from minigrad.errors import UnsupportedError

_LARGE = 1024
"""Entries. From here on, the time goes to the arithmetic and not to the call."""
SMALL_MATRIX = 16_384
"""Entries. Below this `a.dot(b)` is quicker than `a @ b`, since it has half the overhead."""
_BITS = {np.dtype(np.float32): np.int32, np.dtype(np.float64): np.int64}


class Host(Backend):
    name = "cpu"
    on_host = True

    # On scalars an operator is ten times as quick as the ufunc behind it.
    add = staticmethod(operator.add)
    subtract = staticmethod(operator.sub)
    multiply = staticmethod(operator.mul)
    divide = staticmethod(operator.truediv)
    negative = staticmethod(operator.neg)

    # np.sum and its kin spend a few microseconds in Python before they get here.
    sum = staticmethod(np.add.reduce)
    prod = staticmethod(np.multiply.reduce)
    max = staticmethod(np.maximum.reduce)
    min = staticmethod(np.minimum.reduce)
    any = staticmethod(np.logical_or.reduce)
    all = staticmethod(np.logical_and.reduce)

    @property
    def special(self) -> Any:
        try:
            import scipy.special
        except ImportError:
            raise UnsupportedError("This function needs SciPy. Install it with: pip install scipy") from None
        return scipy.special

    def ndtr(self, x: Any) -> Any:
        try:
            return self.special.ndtr(x)
        except TypeError:  # gelu needs this one, and must work without SciPy, which also lacks longdouble.
            erfc = np.vectorize(math.erfc, otypes=[float])
            return (erfc(np.divide(x, -math.sqrt(2), dtype=float)) / 2).astype(np.result_type(x, 0.0))

    def power(self, a: Any, b: Any) -> Any:
        # The C library's pow takes fifty times as long as two products, which may differ in the last bit.
        is_large = type(a) is np.ndarray and a.size >= _LARGE and a.dtype in _BITS
        if is_large and type(b) in (int, float, a.dtype.type) and b in (2, 3, 4):
            y = a * a
            if b > 2:
                y *= a if b == 3 else y
            return y
        return a**b

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        # np.where branches at each entry, and mispredicts. Its bits times 0 or 1 wipe a float, NaN included.
        is_large = type(a) is np.ndarray and a.size >= _LARGE and a.dtype in _BITS
        if is_large and type(b) is int and b == 0 and getattr(condition, "dtype", None) == np.bool:
            return (a.view(_BITS[a.dtype]) * condition).view(a.dtype)
        result = np.where(condition, a, b)
        return result if result.ndim else result[()]

    def broadcast_to(self, x: Any, shape: Any) -> Any:
        # The backward step of every sum. NumPy's own function takes three times as long.
        if type(x) is not np.ndarray or not x.flags.c_contiguous or not x.size:
            return np.broadcast_to(x, shape)
        strides = _stretched_strides(x.shape, x.strides, shape)
        if strides is None:
            return np.broadcast_to(x, shape)
        view = np.ndarray(shape, x.dtype, x, 0, strides)
        view.flags.writeable = False
        return view

    def matmul(self, a: Any, b: Any) -> Any:
        if a.ndim == 2 == b.ndim and a.size < SMALL_MATRIX and b.size < SMALL_MATRIX and len(b) > 1:
            return a.dot(b)
        # BLAS cannot read a broadcast matrix, and NumPy's own loop is far slower than a copy.
        if 0 in a.strides[-2:]:
            a = np.ascontiguousarray(a)
        if 0 in b.strides[-2:]:
            b = np.ascontiguousarray(b)
        return a @ b

    def outer_product(self, column: Any, row: Any) -> Any:
        if column.shape[-2] * row.shape[-1] < 256 or min(column.shape[-2], row.shape[-1]) < 4:
            return column * row
        # NumPy calls BLAS only if there is something to sum, so we add 0·0 to each product.
        column = np.concatenate([column, np.zeros_like(column)], axis=-1)
        return column @ np.concatenate([row, np.zeros_like(row)], axis=-2)

    def gather(self, x: Any, indices: tuple[Any, ...]) -> Any:
        try:
            # One index alone would give a view, and `jit` writes into what it takes for a new array.
            return x[indices] if indices[0].shape else x[indices].copy()
        except IndexError:
            self.check_range(indices, x.shape)
            raise

    def scatter(self, combine: str, target: Any, indices: tuple[Any, ...], values: Any) -> Any:
        """Combine `values` into `target[indices]`, in place, counting each repeated index."""
        try:
            getattr(np, combine).at(target, indices, values)
        except IndexError:
            self.check_range(indices, target.shape)
            raise
        return target


@lru_cache(maxsize=1024)
def _stretched_strides(shape: Any, strides: Any, onto: Any) -> Any:
    if len(shape) != len(onto) or any(size not in (1, other) for size, other in zip(shape, onto)):
        return None
    return tuple(0 if size == 1 else stride for size, stride in zip(shape, strides))


HOST = Host(np)

# A backward pass frees all of its arrays, and glibc hands that memory back to the system. The next call then
# pays for each page anew, which can cost ten times its arithmetic. But glibc keeps up to twice the largest
# block that it has seen freed, if that was under 32 MiB. This one is never touched, so it costs nothing.
np.empty(31 * 2**20, np.uint8)
