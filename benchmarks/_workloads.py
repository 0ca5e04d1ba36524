"""The workloads of `peers.py`. Each is written once, against whichever array library `xp` is."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    name: str
    loss: Callable
    """`loss(xp, params, *data)`, to be differentiated by `params`."""
    params: object
    data: tuple = ()
    kind: str = "grad"
    """Or `"hessian"`; or `"per example"`, where `loss` gives one number for each row of the data."""


def chain(xp, x, links=200):
    y = x
    for _ in range(links):  # Six operations each.
        y = 0.5 * xp.sin(y) + xp.tanh(y * x) - 0.25
    return y


def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def mlp_losses(xp, params, X, one_hot):
    *hidden, (W, b) = params
    for V, c in hidden:
        X = xp.tanh(X @ V + c)
    logits = X @ W + b
    return xp.log(xp.sum(xp.exp(logits), axis=-1)) - xp.sum(logits * one_hot, axis=-1)


def mlp(xp, params, X, one_hot):
    return xp.mean(mlp_losses(xp, params, X, one_hot))


def rnn(xp, params, xs, h):
    W, U, b = params
    for t in range(len(xs)):
        h = xp.tanh(h @ W + xs[t] @ U + b)
    return xp.sum(h * h)


def attention(xp, qkv):
    q, k, v = qkv
    scores = q @ xp.swapaxes(k, 1, 2) / 8
    weights = xp.exp(scores - xp.amax(scores, axis=-1, keepdims=True))
    return xp.sum((weights / xp.sum(weights, axis=-1, keepdims=True) @ v) ** 2)


def gelu(xp, x):
    return xp.sum(0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x**3))))


def logistic(xp, w, X, signs):
    return xp.mean(xp.log1p(xp.exp(-signs * (X @ w))))


def workloads():
    rng = np.random.default_rng(0)

    def normal(*shape, scale=1.0):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    def network(batch, *sizes):
        params = [(normal(m, n, scale=m**-0.5), normal(n, scale=0.1)) for m, n in pairwise(sizes)]
        one_hot = np.eye(sizes[-1], dtype=np.float32)[rng.integers(0, sizes[-1], batch)]
        return params, (normal(batch, sizes[0]), one_hot)

    cell = (normal(32, 32, scale=0.2), normal(32, 32, scale=0.1), normal(32, scale=0.1))
    table = (rng.standard_normal((500, 100)), rng.choice([-1.0, 1.0], 500))
    return [
        Workload("Chain of 1,200 scalar operations", chain, np.float64(0.9)),
        Workload("Rosenbrock, n = 1,000", rosenbrock, rng.uniform(-1, 1, 1000)),
        Workload("MLP 64-128-10, batch 32", mlp, *network(32, 64, 128, 10)),
        Workload("MLP 784-512-512-10, batch 256", mlp, *network(256, 784, 512, 512, 10)),
        Workload("RNN, 100 steps, width 32, batch 8", rnn, cell, (normal(100, 8, 32), normal(8, 32))),
        Workload("Attention, (16, 128, 64)", attention, tuple(normal(16, 128, 64) for _ in range(3))),
        Workload("GELU, 10⁶ floats", gelu, normal(10**6)),
        Workload(
            "Logistic Hessian, 100×100, 500 rows", logistic, rng.normal(size=100) / 10, table, "hessian"
        ),
        Workload(
            "Per-example, MLP 64-128-10, batch 128", mlp_losses, *network(128, 64, 128, 10), "per example"
        ),
    ]
