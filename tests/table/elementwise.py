"""Operators and the basic ufuncs."""

import operator

import numpy as np

from .case import Case, booleans, constant, integers, positive, uniform

_ANYWHERE = """
    negative positive square cbrt exp exp2 expm1 sin cos arctan sinh cosh tanh arcsinh absolute
    sign signbit floor ceil rint trunc logical_not
"""
_BINARY = """
    add subtract multiply logaddexp arctan2 hypot maximum minimum
    less less_equal greater greater_equal logical_and logical_or logical_xor
"""
_DIVISIONS = [np.divide, np.remainder, np.floor_divide, np.divmod, operator.truediv, operator.mod, divmod]
_BITS = [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift]
_SPECIAL = np.array([1.0, np.nan, np.inf, -np.inf])

CASES = [
    *[Case(getattr(np, name), (2, 3)) for name in _ANYWHERE.split()],
    *[Case(f, positive(2, 3)) for f in (np.sqrt, np.log, np.log2, np.log10, np.log1p)],
    *[Case(f, uniform(-0.8, 0.8, 2, 3)) for f in (np.tan, np.arcsin, np.arccos, np.arctanh)],
    Case(np.arccosh, uniform(1.2, 3, 2, 3)),
    *[Case(f, _SPECIAL, order=0) for f in (np.isnan, np.isinf, np.isfinite)],
    *[Case(getattr(np, name), (2, 1, 3), (4, 1)) for name in _BINARY.split()],
    *[Case(f, uniform(-5, 5, 2, 3), positive(3)) for f in _DIVISIONS],
    *[Case(f, integers(3, 2, 3), integers(3, 3)) for f in (np.equal, np.not_equal, *_BITS)],
    Case(np.invert, integers(9, 3)),
    Case(
        lambda i, j: (i & j, i | j, i ^ j, i << j, i >> j, ~i, i // 2, i % 2), integers(9, 3), integers(3, 3)
    ),
    Case(lambda i: (6 & i, 6 | i, 6 ^ i, 1 << i, 64 >> i, i / 2, i**2), integers(5, 3)),
    # Operators, with a number on either side
    Case(lambda x: (x + 2, 2 + x, x - 2.5, 2.5 - x, 3 * x, x * 0.5, x / 4, -x, +x, abs(x)), (3,)),
    Case(lambda x: (3 / x, 7 % x, x % 0.3, 7 // x, x // 0.3, *divmod(7, x)), positive(3)),
    Case(lambda a, b: (a < b, a <= b, a > b, a >= b, a == b, a != b, a > 0, 0 > a), (3,), (3,)),  # noqa: SIM300
    Case(lambda a, b: a * b + a / b - b, (), positive()),
    Case(lambda x, c: c * x + c / x - (c - x), positive(2, 3), constant((3,))),
    Case(lambda x, i, m: x * m + (m - x) * i, (2, 3), integers(4, 3), booleans(2, 1)),
    Case(lambda a, b: a + b, (4, 0), (4, 1)),
    Case(lambda a, b: np.add(a, b, dtype=np.float64), (3,), (3,)),
    # Powers
    Case(np.power, positive(2, 3), (3,)),
    Case(lambda x: (x**0, x**1, x**2, x**3, x**2.0), (2, 3)),
    Case(lambda x: (x**0.5, x**-1, x**-2.5, 2**x, 0.5**x, x**x), positive(3)),
    Case(lambda x, n: x**n, (2, 3), integers(4, 3)),
    # Choices
    Case(np.where, booleans(2, 1), (2, 3), (3,)),
    Case(lambda x: (np.where(x > 0, x**2, 0), np.where(x > 0, 1.5, x)), (2, 3)),
    Case(lambda x: np.where(x > 0), (2, 3), vmap=False),
    Case(lambda x: (np.maximum(x, 0), np.minimum(0.2, x)), (2, 3)),
    Case(np.clip, (3, 4), uniform(-1, 0, 4), uniform(0, 1, 3, 1)),
    Case(lambda x: (np.clip(x, -0.5, 0.5), np.clip(x, 0, None), x.clip(max=0.3)), (3, 4)),
    # Precision
    Case(lambda x: (x.astype(np.float64) ** 2, np.astype(x, np.float64)), (3,)),
    Case(lambda x: (x.astype(int), x.astype(bool)), uniform(-4, 4, 5)),
    Case(lambda x: x.astype(np.float32), (3,), order=0),
]
