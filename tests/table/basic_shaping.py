"""Reshaping, reordering axes, and joining."""

import numpy as np

import minigrad as mg

from .case import Case, constant, integers

CASES = [
    Case(lambda x: x * np.shape(x)[1] + np.ndim(x) * np.size(x) - np.size(x, 0) * len(x), (2, 3)),
    Case(lambda x: (np.copy(x), x.copy()), (2, 3)),
    Case(lambda x: (np.reshape(x, (3, -1)), x.reshape(6), x.reshape(1, 3, 2)), (2, 3)),
    Case(lambda x: (x.reshape((4, 3), order="F"), np.ravel(x, "F")), (2, 3, 2)),
    Case(lambda x: (np.ravel(x), x.ravel(), x.flatten(), x.T.ravel()), (2, 3)),
    Case(lambda x: (x.reshape(1, 1), x.ravel(), x.reshape(1).reshape(()), x.T), ()),
    Case(lambda x: (x.reshape(0, 5), x.T), (3, 0)),
    Case(lambda x: (x.T, np.transpose(x, (1, -1, 0)), x.transpose(2, 0, 1), x.transpose()), (2, 3, 4)),
    Case(lambda x: (np.swapaxes(x, 0, -1), x.swapaxes(1, 1), x.mT), (2, 3, 2)),
    Case(lambda x: (np.matrix_transpose(x), np.linalg.matrix_transpose(x)), (2, 2, 3)),
    Case(lambda x: (np.moveaxis(x, 0, -1), np.moveaxis(x, (0, 1), (2, 0))), (2, 3, 4)),
    Case(lambda x: (np.expand_dims(x, 1), np.expand_dims(x, (-1, 0))), (2, 3)),
    Case(lambda x: (np.squeeze(x), x.squeeze(0), np.squeeze(x, (-1, 0))), (1, 3, 1)),
    Case(lambda x: (np.broadcast_to(x, (2, 3, 2)), np.broadcast_to(x, (3, 1))), (3, 1)),
    Case(lambda x: np.broadcast_to(x, (2, 2)), ()),
    Case(lambda a, b: np.concatenate([a, b, a]), (2, 3), (1, 3)),
    Case(lambda a, b, c: np.concatenate((a, b, c), axis=-1), (2, 1), constant((2, 2)), (2, 0)),
    Case(lambda a, b: np.concatenate([a, b], axis=None), (2, 2), (3,)),
    Case(lambda x, i: np.concatenate([x, i]), (2,), integers(5, 3)),
    Case(lambda x: (np.concatenate(x), np.stack(x, 1), np.stack(list(x))), (2, 3, 2)),
    Case(lambda a, b: (np.stack([a, b]), np.stack([a, b, a], axis=-1)), (2, 3), (2, 3)),
    Case(
        lambda x: mg.array([[x[0], x[1] * x[2]], x[:2]]),
        (3,),
        reference=lambda x: np.array([[x[0], x[1] * x[2]], x[:2]]),
    ),
    Case(mg.stop_gradient, (2, 3), reference=np.copy, order=0),
]
