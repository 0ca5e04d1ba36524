"""Checks on values. Inside a primitive a check sees plain arrays, so it runs under `vmap` too."""

from minigrad.backends import Array, Backend
from minigrad.core.primitive import Elementwise
from minigrad.errors import ArgumentError


def _check_labels(xp: Backend, labels: Array, classes: int) -> Array:
    message = (
        f"Label {{}} is out of range: {classes} classes are numbered from 0 to {classes - 1}. "
        "To leave an example out, give it any class and mask its loss with np.where."
    )
    xp.require_within(labels, 0, classes - 1, message)
    return xp.copy(labels)


check_labels = Elementwise("check_labels", define=_check_labels)


def _checked(xp: Backend, x: Array, valid: Array, message: str) -> Array:
    xp.require(valid, ArgumentError, message)
    return xp.where(valid, x, x)  # A copy, with any axis that vmap has given to `valid` alone.


# `x` itself, once every entry of `valid`, which has its shape, has proved true.
checked = Elementwise("checked", 1, None, define=_checked)
