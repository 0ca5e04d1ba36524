"""The custom functions that a random program may call. Each rule is right, at every order."""

import numpy as np

import minigrad as mg


@mg.custom_gradient
def cube(x):
    slope = 3 * x**2
    return x**3, lambda upstream: upstream * slope


@mg.custom_gradient
def rotate(x, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    return (x * cos, x * sin), lambda u, v: (u * cos + v * sin, x * (v * cos - u * sin))


@mg.custom_gradient
def root(x):
    """Of 1 + x², with a rule that reads the result."""
    return np.sqrt(1 + x * x), lambda upstream, output: upstream * x / output


@mg.primitive(elementwise=True)
def bump(x):
    return np.exp(-np.square(np.asarray(x)))


@bump.defvjp
def _(upstream, y, x):
    return -2 * x * y * upstream


@mg.primitive
def total_and_sine(x):
    return np.sum(np.asarray(x)), np.sin(np.asarray(x))


@total_and_sine.defjvp
def _(tangents, y, x):
    return np.sum(tangents[0]), tangents[0] * np.cos(x)


PRIMITIVES = [bump, total_and_sine]
