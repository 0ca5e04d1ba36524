"""Finite differences: the referee for a step that SymPy has no formula for."""

from collections.abc import Callable, Sequence

import numpy as np

from minigrad.derivations.evaluate import Numbers

_Arrays = Sequence[np.ndarray]


def rate_of_change(f: Callable[[_Arrays], _Arrays], point: _Arrays, direction: _Arrays) -> list[Numbers]:
    """How fast each result of `f` changes as `point` moves along `direction`.

    No one step suits every function: a long one meets curvature, and a short one rounding. So we try
    several, and keep for each entry the estimate that changed least when the step was halved.
    """
    speed = max(np.max(abs(d), initial=0) for d in direction) or 1
    size = max(np.max(abs(x), initial=0, where=(d != 0) & np.isfinite(x)) for x, d in zip(point, direction))
    steps = {scale * 10.0**-power / speed for scale in (size or 1, 1) for power in (2, 4, 6)}
    best: list[Numbers] = []
    for step in sorted(steps, reverse=True):
        wide, half, quarter = (_central(f, point, direction, step / parts) for parts in (1, 2, 4))
        found = [_extrapolated(*three) for three in zip(wide, half, quarter, strict=True)]
        best = [_better(old, new) for old, new in zip(best or found, found, strict=True)]
    return best


def _central(f: Callable[[_Arrays], _Arrays], point: _Arrays, direction: _Arrays, h: float) -> list[Numbers]:
    after, before = (f([x + s * h * d for x, d in zip(point, direction, strict=True)]) for s in (1, -1))
    return [
        Numbers((a - b) / (2 * h), np.finfo(a.dtype).eps * 4 * (abs(a) + abs(b)) / h)
        for a, b in zip(after, before, strict=True)
    ]


def _extrapolated(wide: Numbers, half: Numbers, quarter: Numbers) -> Numbers:
    """The error of a central difference falls with the square of the step, so two of them can cancel it."""
    coarse, fine = (4 * half.value - wide.value) / 3, (4 * quarter.value - half.value) / 3
    return Numbers(fine, 4 * abs(fine - coarse) + 2 * quarter.slack)


def _better(old: Numbers, new: Numbers) -> Numbers:
    keep = (old.slack <= new.slack) | np.isnan(new.slack)
    return Numbers(np.where(keep, old.value, new.value), np.where(keep, old.slack, new.slack))
