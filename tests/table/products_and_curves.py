"""The other products; differences, integrals, interpolation and polynomials."""

import numpy as np

from .case import Case, integers, positive, uniform

_SHAPES = [((), (3,)), ((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 3)), ((2, 2, 3), (2, 3, 3))]
_MODES = ("full", "same", "valid")


def knots(rng):
    return np.cumsum(rng.uniform(0.5, 1.0, 4))


CASES = [
    *[Case(f, a, b, name=f"{f.__name__} {a} {b}") for f in (np.dot, np.inner, np.kron) for a, b in _SHAPES],
    Case(lambda a, b: (a.dot(b), np.vdot(a, b), np.outer(a, b)), (2, 3), (3, 2)),
    Case(lambda a: (np.kron(a, a), np.dot(a, a), np.tensordot(a, a, 0), np.outer(a, a)), ()),
    Case(lambda a, b: (np.tensordot(a, b), np.tensordot(a, b, ([2, 0], [1, 2]))), (2, 3, 2), (3, 2, 2)),
    Case(
        lambda a, b: (np.tensordot(a, b, 0), np.tensordot(a, b, 1), np.tensordot(a, b, (0, -1))),
        (2, 3),
        (3, 2),
    ),
    Case(lambda a, b: (np.vecdot(a, b), np.vecdot(a, b, axis=-2, keepdims=True)), (2, 2, 3), (2, 3)),
    *[
        Case(f, (3,), (3,), name=f"linalg.{f.__name__}")
        for f in (np.linalg.cross, np.linalg.outer, np.linalg.vecdot)
    ],
    Case(lambda a, b: np.linalg.tensordot(a, b, axes=1), (2, 3), (3, 2)),
    Case(lambda a, v: (np.matvec(a, v), np.vecmat(v, a)), (2, 1, 3, 3), (2, 3)),
    Case(lambda a, b: (np.cross(a, b), np.cross(a[0], b[0]), np.cross(a.T, b.T, axis=0)), (2, 3), (1, 3)),
    Case(lambda a, b: np.cross(a, b, axisa=0, axisc=0), (3, 2), (2, 3)),
    Case(lambda i, j: (np.dot(i, j), np.outer(i, j), np.convolve(i, j)), integers(9, 3), integers(9, 3)),
    *[
        Case(
            lambda a, v, f=f, m=m: (f(a, v, m), f(v, a, m), f(a, v[:3], m), f(v, v, m), f(a, v[:1], m)),
            (5,),
            (4,),
        )
        for f in (np.convolve, np.correlate)
        for m in _MODES
    ],
    Case(lambda a, v: np.convolve(np.tile(a, 400), v)[::97], (3,), (4,), name="convolve a long signal"),
    Case(lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x, 0), np.diff(x, 5)), (3, 4)),
    Case(lambda x, a, b: np.diff(x, prepend=a, append=b), (2, 3), (), (2, 2)),
    Case(lambda x: (np.cumulative_sum(x, axis=-1, include_initial=True), np.cumulative_sum(x[0])), (2, 3)),
    Case(lambda x: np.cumulative_prod(x, axis=0, include_initial=True), (2, 3)),
    *[
        Case(lambda f, h, x, k=k: np.gradient(f, h, x, edge_order=k), (3, 4), positive(), knots)
        for k in (1, 2)
    ],
    Case(
        lambda f, x: (np.gradient(f), np.gradient(f, 0.5, axis=0), np.gradient(f.T, x, axis=0)), (2, 4), knots
    ),
    Case(lambda y, h: (np.trapezoid(y), np.trapezoid(y, dx=0.5, axis=0), np.trapezoid(y, dx=h)), (2, 4), ()),
    Case(
        lambda y, x: (np.trapezoid(y, x), np.trapezoid(y, x[:, 0], axis=0), np.trapezoid(y, x[0])),
        (2, 4),
        (2, 4),
    ),
    Case(np.interp, uniform(0, 4, 2, 5), knots, (4,), float32=False),
    Case(lambda x, xp, fp: np.interp(x, xp, fp, fp[1], 2.0), uniform(-1, 5, 9), knots, (4,), float32=False),
    Case(lambda x, xp, fp: np.interp(x, xp, fp, period=2), uniform(-4, 4, 5), knots, (4,), float32=False),
    Case(
        lambda x, xp, fp: (np.interp(x, xp[:1], fp[:1]), np.interp(1.5, xp, fp)),
        (),
        knots,
        (4,),
        float32=False,
    ),
    Case(
        np.interp,
        np.array([np.nan, -np.inf, 0, 0.5, 1, 1.5, 2, 2.5, 3, np.inf]),
        np.array([0.0, 1, 1, 2, 3]),
        np.array([1.0, 2, 4, 3, np.nan]),
        order=0,
        float32=False,
        name="interp on knots, jumps and NaNs",
    ),
    Case(
        lambda p, x: (np.polyval(p, x), np.polyval(p, 2.0), np.polyval(p[:1], x)), (4,), (2, 3), float32=False
    ),
    Case(np.polyval, (3,), (2,)),
    Case(
        lambda x: (np.vander(x), np.vander(x, 4, increasing=True)), np.array([0.0, -1.5, 2.0]), float32=False
    ),
]
