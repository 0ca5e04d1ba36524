"""The NumPy backend."""

import math
import operator
from typing import Any

import numpy as np

from minigrad.backends.base import Backend
from minigrad.errors import UnsupportedError


class Host(Backend):
    name = "cpu"
    on_host = True

    # On scalars an operator is ten times as quick as the ufunc behind it.
    add = staticmethod(operator.add)
    subtract = staticmethod(operator.sub)
    multiply = staticmethod(operator.mul)
    divide = staticmethod(operator.truediv)
    negative = staticmethod(operator.neg)
    power = staticmethod(operator.pow)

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

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        result = np.where(condition, a, b)
        return result if result.ndim else result[()]

    def broadcast_to(self, x: Any, shape: Any) -> Any:
        # The backward step of every total. NumPy's own function takes five times as long over one number.
        if type(x) is not np.ndarray or x.size != 1 or x.ndim != len(shape):
            return np.broadcast_to(x, shape)
        view = np.ndarray(shape, x.dtype, x.copy(), 0, (0,) * x.ndim)
        view.flags.writeable = False
        return view

    def matmul(self, a: Any, b: Any) -> Any:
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


HOST = Host(np)
