"""Checks the engine's rule for one operation against SymPy's formula for it.

A step is checked by itself, with the upstream that the engine really handed it. So a wrong rule spoils
its own step and no other. It is then checked again with a probe in the upstream's place, because an
upstream of 1 hides a rule that forgets it, and an upstream of 0 hides everything.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from minigrad.derivations.differences import by_differences
from minigrad.derivations.evaluate import Numbers
from minigrad.derivations.notation import Formula
from minigrad.derivations.sweep import Sweep, mask_on_host, on_host, probe
from minigrad.derivations.working import Given, Working
from minigrad.program.program import Var

_WORK = 400_000  # What one formula's check may cost, in the units of `evaluate.cost`.
_FEWEST_ENTRIES = 8
_MOST_DIFFERENCES = 32


class Verdict(IntEnum):
    """From best to worst."""

    RIGHT = 0
    UNCHECKED = 1
    WRONG_ON_PROBE = 2
    WRONG = 3


class Sample(NamedTuple):
    """One entry to show: the worst if any is wrong, and otherwise the largest."""

    place: int
    expected: float
    actual: float


@dataclass
class Finding:
    """The outcome for one `target` that a step sends a derivative to."""

    target: Var
    formula: Formula
    verdict: Verdict
    by_differences: bool
    entries: np.ndarray
    """The places, in reading order, that were compared."""
    expected: Numbers
    actual: np.ndarray
    """The whole of the engine's contribution, with the real upstream."""
    sample: Sample | None
    incoming: dict[Var, float]
    """Each upstream that is a single number, as it was for the sample."""


def findings_for(sweep: Sweep, working: Working) -> list[Finding]:
    sources, targets = sweep.flow(working.equation)
    real = {var: sweep.derivatives[var] for var in sources}
    trials = [real, {var: probe(d, n) for n, (var, d) in enumerate(real.items())}]
    givens = [{var: Given(on_host(d), mask_on_host(d)) for var, d in trial.items()} for trial in trials]
    actuals = [sweep.apply_rule(working.equation, trial) for trial in trials]
    return [_finding(sweep, working, target, givens, both) for target, *both in zip(targets, *actuals)]


def _finding(
    sweep: Sweep, working: Working, target: Var, trials: list[dict[Var, Given]], actual: list[np.ndarray]
) -> Finding:
    nudged, gaps = not working.has_numbers, np.arange(0)
    if working.has_numbers:
        entries = _sample(actual[1], max(_WORK // working.cost(target), _FEWEST_ENTRIES))
        expected = [working.numbers(target, given, entries) for given in trials]
        # Where a formula has no value, as for det at a singular matrix, the derivative may still have one.
        gaps = entries[np.isnan(expected[1].value) & np.isfinite(actual[1].ravel()[entries])]
        nudged = gaps.size > 0
    if nudged:
        entries = np.union1d(_sample(actual[1], _MOST_DIFFERENCES), gaps[:_MOST_DIFFERENCES])
        expected = by_differences(sweep, working.equation, target, trials, entries)
    seen = [x.ravel()[entries] for x in actual]
    (_, wrong), (right_on_probe, wrong_on_probe) = map(compared, expected, seen)
    if wrong.any():
        verdict, trial, suspects = Verdict.WRONG, 0, wrong
    elif wrong_on_probe.any():
        verdict, trial, suspects = Verdict.WRONG_ON_PROBE, 1, wrong_on_probe
    else:
        verdict, trial, suspects = (
            Verdict.RIGHT if right_on_probe.all() else Verdict.UNCHECKED,
            0,
            ~right_on_probe,
        )
    sample = _telling(entries, expected[trial].value, seen[trial], suspects) if entries.size else None
    incoming = {var: float(d.array) for var, d in trials[trial].items() if not var.shape}
    formula = working.formulas[target]
    return Finding(target, formula, verdict, nudged, entries, expected[0], actual[0], sample, incoming)


def compared(expected: Numbers, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which entries are right, and which are wrong. Where nothing is known to expect, they are neither."""
    close = np.isfinite(expected.value) & (abs(expected.value - actual) <= expected.slack)
    right = close | (expected.value.astype(actual.dtype) == actual)
    return right, ~right & ~np.isnan(expected.value)


def _sample(actual: np.ndarray, most: int) -> np.ndarray:
    """Every place, or some: half from those that the engine sent something to, and half from anywhere."""
    if actual.size <= most:
        return np.arange(actual.size)
    rng, reached = np.random.default_rng(0), np.flatnonzero(actual)
    chosen = rng.choice(reached, min(most // 2, reached.size), replace=False)
    others = rng.choice(actual.size, most, replace=False)
    return np.union1d(chosen, others[~np.isin(others, chosen)][: most - chosen.size])


def _telling(entries: np.ndarray, expected: np.ndarray, actual: np.ndarray, suspects: np.ndarray) -> Sample:
    gap = np.where(suspects, np.nan_to_num(abs(expected - actual), nan=np.inf), -1)
    n = np.argmax(gap if suspects.any() else abs(expected))
    return Sample(int(entries[n]), float(expected[n]), float(actual[n]))
