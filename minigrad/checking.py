"""`check_grads`: compares the engine's derivatives with finite differences.

Only first derivatives are ever compared. A second derivative is the first derivative of `jvp` or of `vjp`,
so those become the functions to check next. The comparing happens on the host, in flat float64 vectors.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from minigrad.backends import PYTHON_NUMBERS, Array, backend_of
from minigrad.backends.metadata import quietly
from minigrad.core.tracer import concrete, snapshot
from minigrad.core.tree import Tree, flatten
from minigrad.derivatives import jvp, vjp
from minigrad.devices import to_device
from minigrad.differences import Estimate, estimates
from minigrad.errors import (
    ArgumentError,
    GradientCheckError,
    LostDerivativeError,
    NotLinearError,
    UnsupportedError,
)
from minigrad.numpy_api.convert import as_array
from minigrad.ops.shape import zeros_like
from minigrad.source import name_of
from minigrad.transforms.wrapping import argument_names

_FEW = 12  # With at most this many numbers in its arguments, a function is checked one number at a time.
_GROUPS = 6  # Beyond order 1, a model's leaves are moved in at most this many groups.


def check_grads(
    f: Callable[..., Tree],
    args: Sequence[Tree],
    order: int = 2,
    modes: Sequence[str] = ("forward", "reverse"),
    *,
    argnums: int | Sequence[int] | None = None,
) -> None:
    """Compare the derivatives of `f` at `args` with finite differences, and raise if they disagree.

    Each leaf of each argument is moved in a random direction, in float64, and the upstreams are random too.
    The random numbers are the same on every call. Comparisons are relative, to about one part in a million.
    `GradientCheckError` names the order, the mode, the argument and both values. It is also raised if
    finite differences can confirm nothing, as on the very edge of the domain.

    - `args`: a tuple with the positional arguments of `f`. Each may be a tree.
    - `order`: the highest derivative to check. From 2 on, each of `modes` is checked over each of `modes`.
    - `modes`: `"forward"`, `"reverse"` or both. A mode that is not named is never run.
    - `argnums`: the arguments to check. The default is all. Integers and booleans are constants, unless
      there are no floats, or `argnums` names an argument that has none.

    >>> import numpy as np, minigrad as mg
    >>> mg.check_grads(lambda w, x: np.tanh(w @ x), (np.eye(2), np.array([0.5, 1.0])))
    >>> mg.check_grads(lambda x: x * mg.stop_gradient(x), (3.0,))
    Traceback (most recent call last):
    minigrad.errors.GradientCheckError: At order 1, in forward mode, `f` has a wrong derivative...
    """
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    if not modes or not set(modes) <= {"forward", "reverse"}:
        raise ArgumentError(f'modes must hold "forward", "reverse" or both, but it is {modes}.')
    if operator.index(order) < 1:
        raise ArgumentError(f"order must be at least 1, but it is {order}.")
    if not isinstance(args, tuple | list):
        raise UnsupportedError("check_grads takes a tuple of arguments for f: mg.check_grads(f, (x,)).")

    subjects = [_subject(f, tuple(args), argnums)]
    for reached in range(1, order + 1):
        for subject in subjects:
            try:
                subject.check(modes)
                if subject.within == ("reverse",):
                    subject.check_at_zero_upstream()
            except NotLinearError as error:
                raise GradientCheckError(
                    f"At order {reached}, a mode has no derivative. {error.args[0]}"
                ) from None
        if reached < order:
            subjects = [subject.derivative(mode) for subject in subjects for mode in modes]


def _subject(f: Callable[..., Tree], args: tuple[Tree, ...], argnums: Any) -> "_Subject":
    leaves, structure = flatten(args)
    paths = [arg.paths(name) for arg, name in zip(structure.children, argument_names(f, args))]
    owners = [position for position, own in enumerate(paths) for _ in own]
    groups = [range(len(leaves))] if argnums is None else _leaves_named(argnums, owners, len(args))
    chosen = []
    for group in groups:
        floats = [n for n in group if _kind(leaves[n]) == "f"]
        chosen += floats or [n for n in group if _kind(leaves[n]) in "iub"]
    if not chosen:
        raise ArgumentError(
            "check_grads found no numbers to differentiate by. Pass arrays or floats in args."
        )

    def run(xs: Sequence[Array]) -> Tree:
        replaced = dict(zip(chosen, xs))
        return f(*structure.build(replaced.get(n, leaf) for n, leaf in enumerate(leaves)))

    xs = [as_array(concrete(leaves[n], "check_grads")).astype(np.float64) for n in chosen]
    results, result_structure = flatten(run([snapshot(x) for x in xs]))
    if not any(_kind(y) in "fiubc" for y in results):
        raise UnsupportedError(f"`{name_of(f)}` returned no numbers to check. Is a `return` missing?")
    kept = [n for n, y in enumerate(results) if _kind(y) in "fiubc"]
    floats = [as_array(y).dtype for y in results if _kind(y) == "f"]

    def on_leaves(xs: Sequence[Array]) -> list[Array]:
        ys = flatten(run(xs))[0]
        return [as_array(ys[n]).astype(np.float64) for n in kept]

    names = [path for own in paths for path in own], result_structure.paths("the result")
    precision = max([float(np.finfo(dtype).eps) for dtype in [np.float64, *floats]])
    return _Subject(
        on_leaves, xs, [names[0][n] for n in chosen], [names[1][n] for n in kept], name_of(f), precision
    )


def _leaves_named(argnums: Any, owners: list[int], count: int) -> list[Any]:
    positions = [operator.index(n) for n in (argnums if isinstance(argnums, Sequence) else [argnums])]
    if not all(-count <= n < count for n in positions):
        raise ArgumentError(f"argnums={argnums}, but args holds {count} argument(s). Count from 0.")
    unique = dict.fromkeys(n % count for n in positions)
    return [[n for n, owner in enumerate(owners) if owner == position] for position in unique]


def _kind(leaf: Any) -> str:
    """The kind of a leaf's dtype, with "O" for anything that is not a number."""
    return getattr(getattr(as_array(leaf) if type(leaf) in PYTHON_NUMBERS else leaf, "dtype", 0), "kind", "O")


def _vector(arrays: Sequence[Array]) -> np.ndarray:
    return np.concatenate(
        [np.ravel(x) for x in to_device([concrete(x, "check_grads") for x in arrays], "cpu")]
    )


def _shaped(vector: np.ndarray, like: Sequence[Array]) -> list[Array]:
    """The reverse of `_vector`: arrays with the shapes and devices of `like`."""
    parts = np.split(vector, np.cumsum([x.size for x in like[:-1]], dtype=int))
    return [backend_of(x).array(part.reshape(x.shape))[()] for part, x in zip(parts, like)]


class _Mismatch(NamedTuple):
    """The engine's value of `upstream · Jacobian · direction`, and what finite differences make of it."""

    upstream: np.ndarray
    direction: np.ndarray
    claimed: float
    slope: float
    allowed: float


class _Subject:
    """A function from a list of float64 arrays to another, at the point `xs`.

    `inputs` and `outputs` name the arrays. `within` lists the modes that made it out of the user's function.
    """

    def __init__(
        self,
        f: Callable[[Sequence[Array]], list[Array]],
        xs: list[Array],
        inputs: list[str],
        outputs: list[str],
        name: str,
        precision: float,
        within: tuple[str, ...] = (),
    ) -> None:
        self.f, self.xs, self.inputs, self.outputs = f, xs, inputs, outputs
        self.name, self.precision, self.within = name, precision, within
        self.tolerance = max(1e-6, 100 * precision)
        self.rng = np.random.default_rng(len(within))
        self.ys = f([snapshot(x) for x in xs])
        self.point, self.centre = _vector(xs), _vector(self.ys)

    def random(self, size: int) -> np.ndarray:
        """Numbers that are never near 0, which would hide an entry, nor 1, which would hide a factor."""
        return self.rng.uniform(0.3, 0.9, size) * self.rng.choice([-1, 1], size)

    def derivative(self, mode: str) -> "_Subject":
        """`jvp` or `vjp`, as a function of the point and also of the tangent or upstream."""
        count = len(self.xs)

        def differentiated(both: Sequence[Array]) -> list[Array]:
            xs, seeds = list(both[:count]), list(both[count:])
            return jvp(self.f, (xs,), (seeds,))[1] if mode == "forward" else vjp(self.f, xs)[1](seeds)[0]

        if mode == "forward":
            like, seeds = self.xs, [f"the tangent of {name}" for name in self.inputs]
            outputs = [f"the tangent of {name}" for name in self.outputs]
        else:
            like, seeds = self.ys, [f"the upstream of {name}" for name in self.outputs]
            outputs = [f"the gradient in {name}" for name in self.inputs]
        xs = self.xs + _shaped(self.random(sum(x.size for x in like)), like)
        return _Subject(
            differentiated, xs, self.inputs + seeds, outputs, self.name, self.precision, (mode, *self.within)
        )

    def check(self, modes: Sequence[str]) -> None:
        for direction in self.directions(modes) if self.centre.size else ():
            line = _Line(self, direction)
            for mode in modes:
                if mismatch := line.compare(mode):
                    raise GradientCheckError(self.describe(mode, self.narrowed(mode, mismatch)))

    def check_at_zero_upstream(self) -> None:
        """A pullback is linear, so its slope is the same at a zero upstream, where a rule may cut corners."""
        count, probe = len(self.ys), _shaped(self.random(self.centre.size), self.ys)
        at_zero = vjp(self.f, self.xs[:count] + [zeros_like(x) for x in self.xs[count:]])[1]
        claimed, checked = (_vector(pullback(probe)[0][count:]) for pullback in (at_zero, self.pullback))
        wrong = np.abs(claimed - checked) > self.tolerance * np.abs(checked).max(initial=0)
        if wrong.any():
            at = int(wrong.argmax())
            by = _entry(np.arange(wrong.size) == at, self.xs[count:], self.inputs[count:])[0]
            raise GradientCheckError(
                "At order 2, in reverse over reverse mode, "
                f"`{self.name}` has a wrong derivative with respect to {by}: "
                f"{claimed[at]:.9g} where the upstream is zero, but {checked[at]:.9g} elsewhere.\n"
                "Does a rule test its upstream for zero? A term whose value is zero still has a slope."
            )

    def directions(self, modes: Sequence[str]) -> Iterator[np.ndarray]:
        """Random directions that between them move every entry: one for each leaf, as a rule."""
        sizes = np.maximum(1, np.abs(np.nan_to_num(self.point, posinf=0, neginf=0)))
        direction = self.random(sizes.size) * sizes
        groups = np.repeat(np.arange(len(self.xs)), [x.size for x in self.xs])
        if sizes.size <= _FEW:
            groups = np.arange(sizes.size)
        elif self.within and "reverse" in modes:
            # Leaves can move together here: each has its own entries in the gradient, where its errors show.
            groups = groups * _GROUPS // len(self.xs)
        return (direction * (groups == group) for group in np.unique(groups))

    @cached_property
    def pullback(self) -> Callable[..., Any]:
        return vjp(self.f, self.xs)[1]

    def narrowed(self, mode: str, mismatch: _Mismatch) -> _Mismatch:
        """Halve the direction while a half still fails, so that the message can name one entry."""
        while failing := [m for v in _halves(mismatch.direction) if (m := _Line(self, v).compare(mode))]:
            mismatch = failing[0]
        return mismatch

    def describe(self, mode: str, mismatch: _Mismatch) -> str:
        of, upstream = _entry(mismatch.upstream, self.ys, self.outputs)
        by, direction = _entry(mismatch.direction, self.xs, self.inputs)
        claimed, slope, allowed = (value / (upstream * direction) + 0.0 for value in mismatch[2:])
        where = f"At order {len(self.within) + 1}, in {' over '.join((mode, *self.within))} mode"
        if np.isfinite(claimed) and not abs(claimed - slope) > abs(allowed):
            verdict = f"finite differences cannot confirm the derivative of `{self.name}`"
            advice = (
                "Here the function has a kink, an edge of its domain, a NaN, randomness, or a value so large "
                "that rounding hides its slope. Check at another point, or without the offset."
            )
        else:
            verdict = f"`{self.name}` has a wrong derivative"
            advice = (
                "Look at the custom rules and the uses of stop_gradient between these two, "
                "and for kinks that cancel at this very point, as those of abs and maximum can."
            )
            if self.within:
                advice += " The lower orders are right: does a rule treat a value that varies as a constant?"
        return (
            f"{where}, {verdict}.\n"
            f"  derivative of        {of}\n"
            f"  with respect to      {by}\n"
            f"  minigrad             {claimed:.9g}\n"
            f"  finite differences   {slope:.9g} ± {abs(allowed):.1g}\n{advice}"
        )


class _Line:
    """A subject along one direction. Both modes share its finite differences."""

    def __init__(self, subject: _Subject, direction: np.ndarray) -> None:
        self.subject, self.direction = subject, direction
        self.tangents = [v if v.any() else None for v in _shaped(direction, subject.xs)]
        # A tiny entry may be that close to the edge of a domain, so the ladder has to reach below it.
        sizes = np.abs(subject.point[direction != 0])
        shortest = min(1e3 * subject.precision, 1e-5 * sizes.min(initial=1, where=sizes > 1e-300))
        self._found: list[Estimate] = []
        self._pending = estimates(self.moved, subject.centre, shortest, subject.precision)

    def moved(self, step: float) -> np.ndarray:
        xs = [snapshot(x) if v is None else x + step * v for x, v in zip(self.subject.xs, self.tangents)]
        with suppress(ArithmeticError, AssertionError, RuntimeError, ValueError):
            if (y := _vector(self.subject.f(xs))).shape == self.subject.centre.shape:
                return y
        return np.full_like(self.subject.centre, np.nan)  # The step left the domain. A shorter one may not.

    def estimates(self) -> Iterator[Estimate]:
        yield from self._found
        for estimate in self._pending:
            self._found.append(estimate)
            yield estimate

    @cached_property
    def pushed(self) -> np.ndarray:
        f, xs = self.subject.f, self.subject.xs
        try:
            return _vector(jvp(f, ([snapshot(x) for x in xs],), (self.tangents,))[1])
        except LostDerivativeError:  # Code such as `w.dot(x)` needs the inputs that stay put traced as well.
            return _vector(jvp(f, (xs,), (_shaped(self.direction, xs),))[1])

    def compare(self, mode: str) -> _Mismatch | None:
        """The worst disagreement that is left when finite differences have done their best."""
        subject = self.subject
        with quietly():
            for estimate in self.estimates():
                largest = np.abs(estimate.slope).max(initial=0, where=estimate.resolved)
                sizes = np.maximum(np.abs(estimate.slope), 1e-2 * largest)
                is_sharp = largest and (estimate.error <= 10 * subject.tolerance * sizes).all()
                if is_sharp and not self.judge(mode, estimate, floor=1e-9 * largest):
                    return None
            # Where terms cancel, rounding leaves a residue that has nothing to do with the size of f.
            return self.judge(mode, estimate, floor=1e5 * subject.precision * max(largest, 1))

    def judge(self, mode: str, estimate: Estimate, floor: float) -> _Mismatch | None:
        slope, error = estimate
        noise = max(floor, 10 * error.max(initial=0, where=estimate.resolved))
        allowed = self.subject.tolerance * np.abs(slope) + 10 * error + np.where(estimate.resolved, 0, noise)
        if mode == "reverse":
            # Weighted so that each entry counts alike, or the large ones would drown those in a tail.
            weights = np.where(np.isfinite(allowed), allowed.min() / allowed, 1)
            return self.judge_pulled(self.subject.random(slope.size) * weights, slope, allowed)
        wrong = self.is_wrong(self.pushed, slope, allowed)
        if not wrong.any():
            return None
        at = int(wrong.argmax())
        return _Mismatch(np.arange(slope.size) == at, self.direction, self.pushed[at], slope[at], allowed[at])

    def judge_pulled(self, upstream: np.ndarray, slope: np.ndarray, allowed: np.ndarray) -> _Mismatch | None:
        subject, used, moved = self.subject, upstream != 0, self.direction != 0
        gradient = _vector(subject.pullback(_shaped(upstream, subject.ys))[0])
        spread = np.abs(upstream * allowed)[used]
        # The signs are random, so the entries' errors partly cancel.
        in_all = min(spread.sum(), 2 * spread.max(initial=0) * np.sqrt(spread.size))
        values = gradient[moved] @ self.direction[moved], upstream[used] @ slope[used], in_all
        if not self.is_wrong(*values):
            return None
        halves = (self.judge_pulled(half, slope, allowed) for half in _halves(upstream))
        return next(filter(None, halves), _Mismatch(upstream, self.direction, *values))

    def is_wrong(self, claimed: Any, slope: Any, allowed: Any) -> Any:
        gap = np.abs(claimed - slope)
        # A wide allowance would pass anything, so a sizeable first derivative needs a narrow one.
        unconfirmed = (not self.subject.within) & (np.abs(claimed) > 1e-3) & (allowed > 0.1 * np.abs(claimed))
        agrees = (gap <= allowed) & np.isfinite(allowed) & ~unconfirmed
        return ~(agrees | (gap < self.subject.tolerance * np.abs(slope)))


def _halves(vector: np.ndarray) -> list[np.ndarray]:
    """`vector` as a sum of two, each with half of its entries that are not zero. None, if it has just one."""
    used = np.flatnonzero(vector)
    if used.size < 2:
        return []
    early = np.arange(vector.size) < used[used.size // 2]
    return [vector * early, vector * ~early]


def _entry(vector: np.ndarray, arrays: Sequence[Array], names: Sequence[str]) -> tuple[str, float]:
    """What `vector` picks out of `arrays`, in words, and its weight if that is a single entry."""
    parts = np.split(vector, np.cumsum([x.size for x in arrays[:-1]], dtype=int))
    touched = [(name, part.reshape(x.shape)) for name, part, x in zip(names, parts, arrays) if part.any()]
    if np.count_nonzero(vector) > 1:
        return f"a random combination of the entries of {', '.join(name for name, _ in touched)}", 1.0
    ((name, part),) = touched
    place = np.argwhere(part)[0].tolist()
    return f"{name}, entry {place}" if place else name, float(part.sum())
