"""Functions of one scalar whose derivatives depend on a custom rule or on control flow, for jit and save."""

import math

import numpy as np

import minigrad as mg


@mg.custom_gradient
def straight_through(x):
    return np.round(x), lambda upstream: upstream


@mg.custom_gradient
def cube(x):
    slope = 3 * x**2
    return x**3, lambda upstream: upstream * slope


@mg.custom_gradient
def nested_cube(x):
    slope = 3 * x**2

    @mg.custom_gradient
    def first(x):
        return mg.stop_gradient(slope), lambda upstream: upstream * 6 * x

    return x**3, lambda upstream: upstream * first(x)


@mg.custom_gradient
def twice_as_steep(x):
    """Its rule is not its body's derivative, so any order that loses the rule shows."""
    return np.exp(x), lambda upstream: 2 * upstream * twice_as_steep(x)


@mg.custom_gradient
def sine(x):
    return np.sin(mg.stop_gradient(x)), lambda upstream: upstream * cosine(x)


@mg.custom_gradient
def cosine(x):
    return np.cos(mg.stop_gradient(x)), lambda upstream: -upstream * sine(x)


def bisect(x):
    def halve(ends):
        middle = (ends[0] + ends[1]) / 2
        return np.where(middle**3 < x, middle, ends[0]), np.where(middle**3 < x, ends[1], middle)

    return mg.while_loop(lambda ends: ends[1] - ends[0] > 1e-14, halve, (0.0, 4.0))[0]


@mg.custom_gradient
def cube_root(x):
    return bisect(x), lambda upstream, output: upstream / (3 * output**2)


@mg.primitive
def opaque_sine(x, quarter_turns=0):
    return math.sin(x + quarter_turns * math.pi / 2)


@opaque_sine.defvjp
def _(upstream, y, x, quarter_turns=0):
    return upstream * opaque_sine(x, quarter_turns=quarter_turns + 1)


def closes_over_an_argument(x):
    frozen = mg.stop_gradient(x)

    @mg.custom_gradient
    def f(t):
        return t * frozen, lambda upstream: upstream * frozen * x

    return f(x)


def cos_by_cond(x):
    return mg.cond(x > 1, np.cos, lambda y: np.cos(-x), x)


def cos_by_switch(x):
    branches = [np.cos, lambda y: 1 - 2 * np.sin(x / 2) ** 2, cos_by_cond]
    return mg.switch(np.clip(x + 0.5, 0, 2).astype(int), branches, x)


def grows_past_ten(x):
    return mg.while_loop(lambda y: y < 10, lambda y: y * (x + 1), 1)


def by_scan(x):
    last, ys = mg.scan(lambda y, k: (mg.cond(k < x, lambda: y * x, lambda: y + x), y), 1.0, np.arange(3))
    return last * ys[1]


def cross_entropy(x):
    return np.sum(mg.nn.cross_entropy(mg.array([[x, 1, -x], [x * x, 0, 2]]), np.array([0, 2])) ** 2)


FUNCTIONS = {
    "straight through": lambda x: np.sin(straight_through(x)),
    "saved slope": lambda x: cube(x) ** 2,
    "nested rule": lambda x: nested_cube(x) ** 2,
    "rule calls its own function": lambda x: np.log(1 + twice_as_steep(x)),
    "rules call each other": lambda x: sine(x) * x,
    "implicit": cube_root,
    "primitive": lambda x: opaque_sine(x * x),
    "closure": closes_over_an_argument,
    "rule in a branch not taken": lambda x: np.where(x > 1, cube(np.sqrt(np.maximum(x - 1, 0))), x**5),
    "mapped rule": lambda x: np.sum(
        mg.vmap(lambda t: twice_as_steep(t * x) + opaque_sine(t * x))(np.arange(2.0))
    ),
    "rule in a loop": lambda x: mg.scan(lambda y, _: (twice_as_steep(y / 4), None), x, None, length=2)[0],
    "gradient of a rule": mg.grad(lambda x: twice_as_steep(x) * x),
    "cross entropy": cross_entropy,
    "cond": cos_by_cond,
    "switch": cos_by_switch,
    "while_loop": grows_past_ten,
    "scan": by_scan,
    "gradient of a loop": mg.grad(grows_past_ten),
    "tangent of a mapped branch": lambda x: mg.jvp(mg.vmap(cos_by_cond), (x * np.arange(3),), (np.ones(3),))[
        1
    ][1],
    "checkpoint": lambda x: mg.checkpoint(lambda y: np.sin(y * x) * cube(y))(x + 1) ** 2,
}
POINTS = (0.7, 1.9)
"""They lie on different sides of every branch, and the loops take different numbers of steps."""
