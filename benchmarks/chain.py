"""The engine's overhead: `grad` of a chain of 1,200 small operations, beside HIPS autograd."""

from functools import partial
from time import process_time

import autograd
import autograd.numpy
import numpy as np

import minigrad as mg
from _timing import best_times, describe_machine

LINKS = 200  # Of six operations each.
TARGET = 0.5


def chain(xp):
    def f(x):
        y = x
        for _ in range(LINKS):
            y = 0.5 * xp.sin(y) + xp.tanh(y * x) - 0.25
        return xp.sum(y)

    return f


def main():
    print(describe_machine("autograd"))
    print(f"{'input':<16}{'minigrad':>12}{'autograd':>12}{'ratio':>8}   (target: at most {TARGET})")
    ours, theirs = mg.grad(chain(np)), autograd.grad(chain(autograd.numpy))
    for name, x in {"a Python float": 0.9, "16 float64": np.linspace(0.5, 1.5, 16)}.items():
        np.testing.assert_allclose(ours(x), theirs(x), rtol=1e-10)
        times = best_times({"minigrad": partial(ours, x), "autograd": partial(theirs, x)}, clock=process_time)
        cells = "".join(f"{seconds * 1e3:>9.2f} ms" for seconds in times.values())
        print(f"{name:<16}{cells}{times['minigrad'] / times['autograd']:>8.2f}")


if __name__ == "__main__":
    main()
