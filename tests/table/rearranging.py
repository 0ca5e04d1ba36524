"""Joining, splitting, repeating, padding and picking; diagonals and triangles."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .case import Case, booleans, integers

_STACKS = (np.hstack, np.vstack, np.dstack, np.column_stack)
_LIFTS = (np.atleast_1d, np.atleast_2d, np.atleast_3d)
_PADDINGS = ("constant", "edge", "reflect", "symmetric", "wrap")

CASES = [
    *[Case(lambda a, b, c, f=f: (f(a), f(a, b, c), f(c[None])), (), (2,), (2, 3)) for f in _LIFTS],
    *[
        Case(lambda a, b, f=f: (f([a, b]), f((a[0], b[1])), f([a[0, 0], b[0, 0]])), (2, 3), (2, 3))
        for f in _STACKS
    ],
    Case(lambda a, b: np.broadcast_arrays(a, b), (2, 1), (3,)),
    Case(lambda a, b: (np.append(a, b), np.append(a, b, axis=0)), (2, 3), (1, 3)),
    Case(
        lambda a, b, c: (np.block([[a, b], [c]]), np.block([c, c[0]]), np.block([[[a]]])),
        (2, 2),
        (2, 1),
        (3,),
    ),
    Case(lambda x: (np.split(x, 2), np.split(x, [1, -1, 9], axis=-1), np.array_split(x, 3, 1)), (2, 5)),
    Case(lambda x: (np.hsplit(x, [1]), np.vsplit(x, 2), np.dsplit(x, 2), np.hsplit(x[0, 0], 2)), (2, 3, 2)),
    Case(lambda x: (np.unstack(x), np.unstack(x, axis=-1)), (2, 3)),
    Case(lambda x: (np.flip(x), np.flip(x, -1), np.flip(x, (0, 2)), np.fliplr(x), np.flipud(x)), (2, 3, 2)),
    Case(lambda x: [np.rot90(x, k) for k in range(-1, 3)] + [np.rot90(x, 1, (2, 0))], (2, 3, 2)),
    Case(lambda x: (np.roll(x, 2), np.roll(x, -4, 1), np.roll(x, (1, 2), (0, 1)), np.roll(x, 0, 0)), (2, 3)),
    Case(lambda x: (np.roll(x, 1, (0, 1)), np.roll(x, (1, 1), 1), np.roll(x[:0], 1, 0)), (2, 3)),
    Case(lambda x, k: np.roll(x, k, 1), (2, 5), integers(9, start=-9)),
    Case(lambda x: (np.tile(x, 2), np.tile(x, (2, 1)), np.tile(x, (2, 1, 2)), np.tile(x, 0)), (2, 3)),
    Case(lambda x: (np.repeat(x, 2), x.repeat(2, 0), np.repeat(x, [2, 0, 1], -1), x.repeat([2], 1)), (2, 3)),
    Case(lambda x: (np.tile(x, 2), np.repeat(x, 3), np.roll(x, 1), np.flip(x), np.pad(x, 1)), ()),
    *[Case(lambda x, m=m: (np.pad(x, 1, m), np.pad(x, ((0, 0), (4, 2)), mode=m)), (2, 3)) for m in _PADDINGS],
    Case(lambda x: (np.pad(x, (1, 2), constant_values=((1, 2), (3, 4))), np.pad(x, [[1], [0]])), (2, 3)),
    Case(lambda x: np.pad(x, 1, constant_values=x[0, 1]), (2, 3)),
    # Picking
    Case(
        lambda x, i: (np.take(x, i), x.take(i, 1), np.take(x, -1, 0), np.take(x, [], 1)),
        (2, 3),
        integers(3, 2, 2),
    ),
    Case(
        lambda x, i: (np.take(x, i, mode="wrap"), np.take(x, i, mode="clip")), (3,), integers(7, 5, start=-7)
    ),
    Case(
        lambda x, i: (np.take_along_axis(x, i, 1), np.take_along_axis(x, i[:1], -1)),
        (2, 3),
        integers(3, 2, 4),
    ),
    Case(
        lambda x, i: (np.take_along_axis(x, i, 0), np.take_along_axis(x, i[0], None)),
        (3, 1),
        integers(3, 2, 4),
    ),
    Case(
        lambda x, m: (np.compress(m, x, 1), x.compress(m), np.extract(m, x)), (2, 4), booleans(4), vmap=(0,)
    ),
    Case(
        lambda x: (np.delete(x, 1), np.delete(x, [0, -1], 1), np.delete(x, slice(None, None, 2), 1)), (2, 4)
    ),
    Case(lambda x: (np.delete(x, [True, False], 0), np.delete(x, [], 1)), (2, 4)),
    Case(lambda x, v: (np.insert(x, 1, v, 1), np.insert(x, [1], v, 1), np.insert(x, 2, v)), (2, 3), (2,)),
    Case(
        lambda x, v: (np.insert(x, [3, 0], v, 1), np.insert(x, slice(2), v), np.insert(x, -1, 5, 0)),
        (2, 3),
        (2,),
    ),
    Case(lambda x: (sliding_window_view(x, (2, 2)), sliding_window_view(x, (2, 2), (1, -1))), (3, 4)),
    Case(lambda x: np.apply_along_axis(lambda row, k: row[:, None] * row**k, 1, x, 2), (2, 3, 2)),
    # Diagonals and triangles
    Case(
        lambda x: (np.diagonal(x), x.diagonal(1, 2, 1), np.diagonal(x, -1, -2, 0), x.diagonal(5)), (2, 3, 4)
    ),
    Case(lambda x: (np.linalg.diagonal(x, offset=1), np.linalg.trace(x)), (2, 3, 4)),
    Case(lambda x: (np.trace(x), x.trace(1, 1, 2), np.trace(x[0], -1)), (2, 3, 4)),
    Case(lambda x: (np.diag(x), np.diag(x, 1), np.diag(x[0]), np.diag(x[0], -2), np.diagflat(x, 1)), (2, 3)),
    *[Case(lambda x, f=f: (f(x), f(x, 1), f(x[0], -1), f(x[0, 0])), (2, 3, 4)) for f in (np.tril, np.triu)],
    Case(lambda m: (np.tril(m), np.diag(m[0]), np.trace(m), np.pad(m, 1), np.diff(m)), booleans(3, 3)),
]
