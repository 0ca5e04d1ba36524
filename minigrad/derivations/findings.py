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


@dataclass(eq=False)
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
    spoiled: bool
    """Whether the real upstream was not finite, so that the sample is from the probe."""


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
    entries, expected, nudged = _expectations(sweep, working, target, trials, actual[1])
    if not sweep.reverse and not all(np.isfinite(x).all() for x in (actual[1], expected[1].value)):
        # Tangents are also carried through entries that nothing will use, such as sqrt(-1) under a `where`.
        known = np.isfinite(actual[1].ravel()[entries]) & np.isfinite(expected[1].value)
        matters = known | ~sweep.unused(target).ravel()[entries]
        entries, expected = entries[matters], [Numbers(x.value[matters], x.slack[matters]) for x in expected]
    seen = [x.ravel()[entries] for x in actual]
    (right, wrong), (right_on_probe, wrong_on_probe) = map(compared, expected, seen)
    # A NaN or an infinity that came from the step before is not this step's doing. The probe decides then.
    spoiled = not all(np.isfinite(d.array).all() for d in trials[0].values())
    if wrong.any() and not spoiled:
        verdict, trial, suspects = Verdict.WRONG, 0, wrong
    elif wrong_on_probe.any():
        verdict, trial, suspects = Verdict.WRONG_ON_PROBE, 1, wrong_on_probe
    else:
        suspects = ~right_on_probe if spoiled else ~(right & right_on_probe)
        verdict, trial = Verdict.UNCHECKED if suspects.any() else Verdict.RIGHT, int(spoiled)
    sample = _telling(entries, expected[trial].value, seen[trial], suspects) if entries.size else None
    incoming = {var: float(d.array) for var, d in trials[trial].items() if not var.shape}
    formula = working.formulas[target]
    return Finding(
        target, formula, verdict, nudged, entries, expected[0], actual[0], sample, incoming, spoiled
    )


def _expectations(
    sweep: Sweep, working: Working, target: Var, trials: list[dict[Var, Given]], probed: np.ndarray
) -> tuple[np.ndarray, list[Numbers], bool]:
    """The entries to compare, what to expect of them in each trial, and whether that took finite differences."""
    entries = _sample(probed, _MOST_DIFFERENCES)
    if working.has_numbers:
        places = _sample(probed, max(_WORK // working.cost(target), _FEWEST_ENTRIES))
        expected = [working.numbers(target, given, places) for given in trials]
        # Where a formula has no value, as for det at a singular matrix, the derivative may still have one.
        gaps = ~np.isfinite(expected[1].value) & np.isfinite(probed.ravel()[places])
        if gaps.any() and not sweep.reverse:
            gaps &= ~sweep.unused(target).ravel()[places]
        disputed = np.flatnonzero(compared(expected[1], probed.ravel()[places])[1])[:_FEWEST_ENTRIES]
        if working.may_be_blind and disputed.size:
            # Before the rule is blamed, see that the function really moves as its formula says.
            (moves,) = by_differences(sweep, working.equation, target, trials[1:], places[disputed])
            gaps[disputed] |= compared(moves, expected[1].value[disputed])[1]
        if not gaps.any():
            return places, expected, False
        entries = np.union1d(entries, places[gaps][:_MOST_DIFFERENCES])
    return entries, by_differences(sweep, working.equation, target, trials, entries), True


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
