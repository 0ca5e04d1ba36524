"""`x[key]` and `mg.at`. `test_indexing.py` adds random keys."""

import numpy as np

import minigrad as mg

from .case import Case, booleans, constant, integers


def _set(a, key, values):
    a = a.copy()
    a[key] = values
    return a


def _add(a, key, values):
    a = a.copy()
    np.add.at(a, key, values)
    return a


def _updates(name, key, *inputs, vmap=True):
    """Rows for `set` and `add`. The inputs are the array, the values, and what `key` takes."""
    return [
        Case(
            lambda a, values, *i, method=method: getattr(mg.at(a)[key(*i)], method)(values),
            *inputs,
            reference=lambda a, values, *i, update=update: update(a, key(*i), values),
            vmap=vmap,
            name=f"mg.at(a)[{name}].{method}",
        )
        for method, update in (("set", _set), ("add", _add))
    ]


def _distinct(stop, count):
    return lambda rng: rng.permutation(stop)[:count]


CASES = [
    Case(lambda x: (x[1], x[-1, 2], x[np.int64(0)], x[()], x[...]), (2, 3)),
    Case(lambda x: (x[1:], x[::-2], x[4:1:-1], x[3:3], x[-9:9]), (5,)),
    Case(lambda x: (x[None], x[:, None, 1], x[..., 0], x[0, ..., None], x[1:, ..., ::2]), (2, 2, 3)),
    Case(lambda x: (x[()], x[...], x[None]), ()),
    Case(lambda x: [row * x[0] for row in x], (3, 2)),
    Case(lambda x: (x[[0, 0, -1]], x[:, [2, 0]], x[[0, 1], [2, 2]], x[[]], x[range(2)]), (2, 3)),
    Case(lambda x: (x[True], x[False], x[[True, False]], x[0, True]), (2, 3)),
    Case(lambda x, i: x[i], (4, 2), integers(4, 2, 3, start=-4)),
    Case(lambda x, i: (x[i], x[:, i], x[i, i]), (3, 3), integers(3)),
    Case(lambda x, i, j: x[i, j], (3, 4), integers(3, 2, 1), integers(4, 3)),
    Case(lambda x, i, j: x[:, i, j], (2, 3, 4), integers(3, 5), integers(4)),
    Case(lambda x, i, j: x[i, :, j], (2, 3, 4), integers(2, 5), integers(4, 5)),
    Case(lambda x, i: (x[1, :, i], x[:, 1, i], x[None, ..., i], x[1:, i, None]), (2, 3, 4), integers(3, 2)),
    Case(lambda x, i: x[np.arange(3), i], (3, 4), integers(4, 3)),
    Case(lambda x, i: x[i] * x[i[::-1]] + x[:3] * x[0], (4,), integers(4, 3)),
    Case(lambda x: x[np.argmax(x[:, 0])], (3, 2)),
    Case(lambda x, m: x[m], (2, 3, 2), booleans(2, 3), vmap=(0,)),
    Case(lambda x, m: (x[:, m], x[1, m], x[[0, 1], m]), (2, 4), booleans(4), vmap=(0,)),
    Case(lambda x: (x[x > 0], x[np.nonzero(x > 0)], x.nonzero()), (2, 3), vmap=False),
    Case(lambda a, i: mg.at(a)[i].get(), constant((4, 2)), integers(4, 3), reference=lambda a, i: a[i]),
    *_updates("1", lambda: 1, (3, 2), (2,)),
    *_updates("1:, ::-2", lambda: np.s_[1:, ::-2], (3, 3), ()),
    *_updates("...", lambda: ..., (2, 3), (3,)),
    *_updates("i", lambda i: i, (3, 2), (5, 2), integers(3, 5, start=-3)),
    *_updates("distinct", lambda i: i, constant((4,)), (3,), _distinct(4, 3)),
    *_updates("i, :, j", lambda i, j: np.s_[i, :, j], (2, 2, 2), (3, 1), integers(2, 3), integers(2)),
    *_updates("mask", lambda m: m, (2, 3), (3,), booleans(2, 3), vmap=(0, 1)),
]
