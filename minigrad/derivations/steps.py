"""One step of a derivation: SymPy's formula for it, and the check of the engine's rule against that formula.

A step is checked by itself, with the upstream that the engine really handed it. So a wrong rule spoils
its own step and no other. It is then checked again with a probe in the upstream's place, because an
upstream of 1 hides a rule that forgets it, and an upstream of 0 hides everything.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from minigrad.derivations.differences import rate_of_change
from minigrad.derivations.evaluate import Numbers, tolerance
from minigrad.derivations.formulas import Given, Working, worked_out
from minigrad.derivations.names import Names
from minigrad.derivations.notation import Formula
from minigrad.derivations.sweep import Sweep, beside, mask_on_host, on_host, probe
from minigrad.program.program import Equation, Var
from minigrad.source import Line

_WORK = 1_000_000  # What one formula's check may cost, in the units of `evaluate.cost`.
_FEWEST_ENTRIES = 4
_MOST_DIFFERENCES = 16


class Verdict(IntEnum):
    """From best to worst."""

    RIGHT = 0
    UNCHECKED = 1
    WRONG_ON_PROBE = 2
    WRONG = 3


@dataclass
class Finding:
    """The outcome for one target of a step."""

    target: Var
    formula: Formula
    verdict: Verdict
    by_differences: bool
    entries: np.ndarray
    """The places, in reading order, that were compared."""
    expected: Numbers
    actual: np.ndarray
    """The whole of the engine's contribution, with the real upstream."""
    sample: tuple[int, float, float]
    """One place with both numbers, to show: the worst if any is wrong."""


@dataclass(repr=False, eq=False)
class Step:
    """One operation of a derivation. `mg.explain` describes the attributes."""

    op: str
    line: Line
    _working: Working
    _findings: list[Finding] = field(default_factory=list)

    @property
    def forward(self) -> sp.Basic:
        return _one_or_all([sp.Eq(*sides, evaluate=False) for sides in self._working.definitions])

    @property
    def derivative(self) -> sp.Basic:
        return _one_or_all([finding.formula.expression for finding in self._findings])

    @property
    def expected(self) -> Any:
        return _flat([finding.expected.value for finding in self._findings])

    @property
    def actual(self) -> Any:
        return _flat([finding.actual.ravel()[finding.entries] for finding in self._findings])

    @property
    def ok(self) -> bool:
        return self._verdict == Verdict.RIGHT

    @property
    def checked_by(self) -> str | None:
        if self._verdict == Verdict.UNCHECKED:
            return None
        return "finite differences" if any(finding.by_differences for finding in self._findings) else "SymPy"

    @property
    def _verdict(self) -> Verdict:
        return max(finding.verdict for finding in self._findings)

    def __repr__(self) -> str:
        return f"<Step {self.op}, line {self.line.number}: {'ok' if self.ok else 'not ok'}>"


def _one_or_all(items: list[sp.Basic]) -> sp.Basic:
    return items[0] if len(items) == 1 else sp.Tuple(*items)


def _flat(arrays: list[np.ndarray]) -> Any:
    numbers = np.concatenate(arrays).astype(float)
    return float(numbers[0]) if numbers.size == 1 else numbers


def checked_step(sweep: Sweep, equation: Equation, names: Names, accent: str) -> Step:
    sources, targets = sweep.flow(equation)
    working = worked_out(sweep, equation, names, accent)
    real = {var: sweep.derivatives[var] for var in sources}
    trials = [real, {var: probe(d, n) for n, (var, d) in enumerate(real.items())}]
    actuals = [sweep.apply_rule(equation, trial) for trial in trials]
    givens = [{var: Given(on_host(d), mask_on_host(d)) for var, d in trial.items()} for trial in trials]
    differences = partial(_by_differences, sweep, equation)
    step = Step(equation.op.name, equation.line, working)
    for target, *actual in zip(targets, *actuals, strict=True):
        step._findings.append(_finding(working, target, actual, givens, differences))
    return step


def _finding(
    working: Working, target: Var, actual: list[np.ndarray], givens: list[dict[Var, Given]], differences: Any
) -> Finding:
    expected: list[Numbers] = []
    if working.modelled:
        entries = _sample(actual[1], max(_WORK // working.cost(target), _FEWEST_ENTRIES))
        expected = [working.numbers(target, given, entries) for given in givens]
    # Where SymPy's formula has no value, as at the tip of a cone, the engine may still have a right answer.
    by_differences = (
        not expected or (np.isnan(expected[1].value) & np.isfinite(actual[1].ravel()[entries])).any()
    )
    if by_differences:
        gaps = entries[np.isnan(expected[1].value)] if expected else ()
        entries = np.union1d(_sample(actual[1], _MOST_DIFFERENCES), gaps[:_MOST_DIFFERENCES]).astype(int)
        expected = differences(target, givens, entries)
    seen = [x.ravel()[entries] for x in actual]
    (real_right, real_wrong), (probe_right, probe_wrong) = map(compared, expected, seen)
    verdict = Verdict.RIGHT if probe_right.all() else Verdict.UNCHECKED
    trial, wrong = 0, real_wrong
    if real_wrong.any():
        verdict = Verdict.WRONG
    elif probe_wrong.any():
        verdict, trial, wrong = Verdict.WRONG_ON_PROBE, 1, probe_wrong
    sample = (0, 0.0, 0.0)
    if entries.size:
        value = expected[trial].value
        interest = (
            np.where(wrong, np.nan_to_num(abs(value - seen[trial]), nan=np.inf), -1)
            if wrong.any()
            else abs(value)
        )
        n = int(np.argmax(interest))
        sample = (int(entries[n]), float(value[n]), float(seen[trial][n]))
    return Finding(
        target, working.formulas[target], verdict, by_differences, entries, expected[0], actual[0], sample
    )


def compared(expected: Numbers, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which entries are right, and which are wrong. Where nothing is known to expect, they are neither."""
    close = np.isfinite(expected.value) & (abs(expected.value - actual) <= expected.slack)
    right = close | (expected.value.astype(actual.dtype) == actual)
    return right, ~right & ~np.isnan(expected.value)


def _sample(actual: np.ndarray, most: int) -> np.ndarray:
    """Every place, or some: half at random, and half from those that the engine sent something to."""
    if actual.size <= most:
        return np.arange(actual.size)
    rng, reached = np.random.default_rng(0), np.flatnonzero(actual)
    chosen = rng.choice(reached, min(most // 2, reached.size), replace=False)
    others = rng.choice(actual.size, most, replace=False)
    return np.union1d(chosen, others[~np.isin(others, chosen)][: most - chosen.size])


def _by_differences(
    sweep: Sweep, equation: Equation, target: Var, givens: list[dict[Var, Given]], entries: np.ndarray
) -> list[Numbers]:
    sources = list(givens[0])
    moved, watched = ([target], sources) if sweep.reverse else (sources, [target])
    point = [on_host(sweep.values[var]).astype(float) for var in moved]

    def f(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        changed = {
            var: beside(np.asarray(x), sweep.values[var]) for var, x in zip(moved, arrays, strict=True)
        }
        return [on_host(y) for y in sweep.run(equation, changed, watched)]

    found = []
    if sweep.reverse:
        units = [(np.arange(point[0].size) == place).reshape(target.shape) * 1.0 for place in entries]
        columns = [rate_of_change(f, point, [unit]) for unit in units]
        for given in givens:
            rows = [_weighted(column, list(given.values())) for column in columns]
            found.append(Numbers(*np.reshape(rows, (-1, 2)).T))
    else:
        for given in givens:
            (rate,) = rate_of_change(f, point, [given[var].array.astype(float) for var in sources])
            found.append(Numbers(*[np.ravel(x)[entries] for x in rate]))
    return [_if_conclusive(numbers, target.dtype) for numbers in found]


def _weighted(rates: list[Numbers], upstreams: list[Given]) -> tuple[float, float]:
    value = slack = 0.0
    for rate, (upstream, mask) in zip(rates, upstreams, strict=True):
        counts = True if mask is None else mask
        value += np.sum(rate.value * upstream, where=counts)
        slack += np.sum(
            (rate.slack + tolerance(upstream.dtype) * abs(rate.value)) * abs(upstream), where=counts
        )
    return value, slack


def _if_conclusive(numbers: Numbers, dtype: Any) -> Numbers:
    """An estimate so vague that a wrong rule would pass is no estimate."""
    scale = np.max(abs(numbers.value), initial=0, where=np.isfinite(numbers.value))
    vague = ~(numbers.slack <= max(1e-3, 30 * tolerance(dtype)) * scale + 1e-8)
    return Numbers(np.where(vague, np.nan, numbers.value), numbers.slack + tolerance(dtype) * scale)
