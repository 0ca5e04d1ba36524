"""What each primitive computes, entry by entry, in index notation. Again there are no derivatives here."""

from collections.abc import Callable, Container, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from minigrad.derivations.definitions import ELEMENTWISE, ON_BOOLEANS
from minigrad.derivations.kinks import TIP, convention
from minigrad.derivations.notation import (
    Expr,
    Extreme,
    Indices,
    InOrder,
    Iverson,
    Range,
    Value,
    atoms_in,
    entry,
    name_in,
    summed,
)
from minigrad.ops.contract import terms

TOTAL = sp.Dummy("total", positive=True)


class Term(NamedTuple):
    """The sum of `body` over some indices, counting only the cases where each pair in `deltas` is equal."""

    body: Expr
    over: tuple[Range, ...] = ()
    deltas: tuple[tuple[Expr, Expr], ...] = ()


class Model:
    """The result's entry at the indices `at` is the sum of `terms`."""

    def __init__(self, y: Value, avoid: Container[str]) -> None:
        self.y = y
        self.indices = Indices(avoid)
        self.at: list[Expr] = []
        self.terms: list[Term] = []
        self.written: Expr | None = None
        """How people write it, if that is not as the terms."""
        self.shown: Expr | None = None
        """The same with its operands in the user's order, for the page only."""
        self.constants: list[Value] = []
        """Arrays that the terms read, besides the operands and the result."""
        self.total: Term | None = None
        """What `TOTAL` stands for in the terms: a sum that lies inside a function, as in softmax."""
        self.tidy: Callable[[Expr], Expr] = lambda slope: slope
        """Rewrites a derivative in terms of the result, with the definition, so that `TOTAL` drops out."""
        self.notes: list[tuple[str | Expr, ...]] = []
        self._readers: dict[str, list[Term]] = {}

    def terms_with(self, name: str) -> list[Term]:
        """The terms that read the operand `name`."""
        if not self._readers:  # Worked out once, since `np.stack` may have thousands of operands.
            for term in self.terms:
                for atom in atoms_in(term.body):
                    self._readers.setdefault(name_in(atom), []).append(term)
        return self._readers.get(name, [])

    def result_indices(self) -> list[Expr]:
        self.at = self.indices.of(self.y)
        return self.at

    def reduced(self, x: Value, axis: Sequence[int], keepdims: bool) -> tuple[Expr, list[Expr]]:
        """The entry of `x` that a reduction reads, and the indices that it runs over."""
        every = self.indices.of(x)
        self.at = [sp.S.Zero if n in axis else i for n, i in enumerate(every) if keepdims or n not in axis]
        return x.at(every), [every[n] for n in axis if every[n] != 0]


def model_of(name: str, y: Value, operands: list[Value], params: Any, avoid: Container[str]) -> Model | None:
    """The model of the primitive `name`, if there is one. Its indices keep clear of the names in `avoid`."""
    m = Model(y, avoid)
    name = ON_BOOLEANS.get(name, name) if y.array.dtype == bool else name
    if name in ELEMENTWISE:
        at = m.result_indices()
        m.terms = [Term(ELEMENTWISE[name](*[x.at(at) for x in operands]))]
        if sign := {"add": "+", "subtract": "-", "multiply": "*"}.get(name):
            m.shown = InOrder(sp.Symbol(sign), *[x.at(at) for x in operands])
        if note := convention(name, [x.array for x in operands]):
            m.notes.append((note,))
            if name == "hypot":
                _flat_at_the_tip(m)
        elif name in ("maximum", "minimum") and not np.isnan(y.array).any():
            m.tidy = lambda slope: slope.replace(sp.Heaviside, _as_comparison)
    elif name in BUILDERS:
        m.terms = list(BUILDERS[name](m, *operands, **params))
    return m if m.terms else None


def _as_comparison(difference: Expr, at_zero: Expr) -> Expr:
    """Away from a tie, SymPy's step function of a - b is just the bracket [a > b]."""
    a = sp.Add(*[term for term in sp.Add.make_args(difference) if not term.could_extract_minus_sign()])
    return Iverson(sp.Lt(a - difference, a) if a.is_Number else sp.Gt(a, a - difference))


def _flat_at_the_tip(m: Model) -> None:
    tidy = m.tidy
    m.tidy = lambda slope: tidy(slope) * Iverson(sp.Ne(m.y.at(m.at), 0))


def _contraction(m: Model, a: Value, b: Value, spec: str) -> Iterator[Term]:
    left, right, result = terms(spec)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = {t[x.batch_axis] for t, x in ((left, a), (right, b), (result, m.y)) if x.batch_axis is not None}
    # The user's own letters are kept, except that b is for the batch alone.
    order = sorted(sizes, key=lambda n: n not in "ijk")
    index = {n: m.indices.new(sizes[n], n in batch, n if n.isascii() and n != "b" else "") for n in order}
    m.at = [index[n] for n in result]
    factors = a.at([index[n] for n in left]), b.at([index[n] for n in right])
    over = m.indices.ranges([index[n] for n in sizes if n not in result])
    m.shown = summed(InOrder(sp.Symbol("*"), *factors), over)
    yield Term(sp.Mul(*factors), over)


def _sum(m: Model, x: Value, axis: Sequence[int], keepdims: bool) -> Iterator[Term]:
    body, over = m.reduced(x, axis, keepdims)
    yield Term(body, m.indices.ranges(over))


def _prod(m: Model, x: Value, axis: Sequence[int], keepdims: bool) -> Iterator[Term]:
    body, over = m.reduced(x, axis, keepdims)
    yield Term(sp.Product(body, *m.indices.ranges(over)) if over else body)


def _extreme(name: str, skips_nan: bool = False) -> Callable[..., Iterator[Term]]:
    def build(m: Model, x: Value, axis: tuple[int, ...], keepdims: bool) -> Iterator[Term]:
        # The extreme is the mean of the entries that reach it, and a small nudge does not change which do.
        reached = x.array == getattr(np, f"nan{name}" if skips_nan else name)(x.array, axis, keepdims=True)
        ties = reached.sum(axis, keepdims=True)
        share = Value(f"is_{name}" + "_" * (f"is_{name}" in m.indices.avoid), reached / ties)
        m.notes.append(
            (entry(share.name), f" is 1 at the entry that is the {name}imum, and 0 at the others.")
        )
        if (ties > 1).any():
            m.notes.append(("Some entries tie, which is a kink. By convention they share that 1 equally.",))
        body, over = m.reduced(x, axis, keepdims)
        m.constants.append(share)
        m.written = Extreme(sp.Symbol(name), body, *over) if over else body
        yield Term(share.at(getattr(body, "indices", ())) * body, m.indices.ranges(over))

    return build


def _logsumexp(m: Model, x: Value, axis: Sequence[int], keepdims: bool) -> Iterator[Term]:
    body, over = m.reduced(x, axis, keepdims)
    m.total = Term(sp.exp(body), m.indices.ranges(over))
    m.tidy = lambda slope: sp.powsimp(slope.xreplace({TOTAL: sp.exp(m.y.at(m.at))}))
    yield Term(sp.log(TOTAL))


def _norm(m: Model, x: Value, axis: Sequence[int], keepdims: bool) -> Iterator[Term]:
    body, over = m.reduced(x, axis, keepdims)
    m.total = Term(body**2, m.indices.ranges(over))
    m.tidy = lambda slope: slope.subs(sp.sqrt(TOTAL), m.y.at(m.at))
    if (m.y.array == 0).any():
        m.notes.append((TIP,))
        _flat_at_the_tip(m)
    yield Term(sp.sqrt(TOTAL))


def _softmax(logarithm: bool) -> Callable[..., Iterator[Term]]:
    def build(m: Model, x: Value, axis: Sequence[int]) -> Iterator[Term]:
        at = m.result_indices()
        others = [m.indices.new(x.shape[n]) if n in axis else i for n, i in enumerate(at)]
        m.total = Term(sp.exp(x.at(others)), m.indices.ranges([others[n] for n in axis]))
        solved = {
            x.at(i): sp.log(TOTAL) + (m.y.at(i) if logarithm else sp.log(m.y.at(i))) for i in (at, others)
        }
        m.tidy = lambda slope: sp.expand(slope.xreplace(solved))
        if logarithm:
            m.shown = InOrder(sp.Symbol("-"), x.at(at), sp.log(summed(*m.total[:2])))
        yield Term(x.at(at) - sp.log(TOTAL) if logarithm else sp.exp(x.at(at)) / TOTAL)

    return build


def _running(m: Model, x: Value, axis: int) -> tuple[Expr, Range]:
    at = m.result_indices()
    k = m.indices.new(max(x.shape[axis], 2))
    return x.at([*at[:axis], k, *at[axis + 1 :]]), (k, sp.S.Zero, at[axis])


def _cumsum(m: Model, x: Value, axis: int) -> Iterator[Term]:
    body, so_far = _running(m, x, axis)
    yield Term(body, (so_far,) if x.shape[axis] > 1 else ())


def _cumprod(m: Model, x: Value, axis: int) -> Iterator[Term]:
    body, so_far = _running(m, x, axis)
    yield Term(sp.Product(body, so_far) if x.shape[axis] > 1 else body)


def _broadcast_to(m: Model, x: Value, shape: Any) -> Iterator[Term]:
    yield Term(x.at(m.result_indices()))


def _transpose(m: Model, x: Value, axes: Sequence[int]) -> Iterator[Term]:
    at = m.result_indices()
    yield Term(x.at([at[axes.index(n)] for n in range(len(axes))]))


def _reshape(m: Model, x: Value, **params: Any) -> Iterator[Term]:
    """Entries keep their place in reading order. Axes that are split or merged make one delta a group."""
    if not x.array.size:
        return
    sizes, new = m.indices.sizes, [i for i in m.result_indices() if i != 0]
    old: list[Expr] = []
    ours: list[Expr] = []  # The indices of the present group: the result's, and the operand's.
    theirs: list[Expr] = []
    over, deltas = [], []
    for axis, size in enumerate(x.shape):
        if size > 1 and not theirs and sizes[new[0]] == size:
            old.append(new.pop(0))
            continue
        old.append(m.indices.new(size, axis == x.batch_axis))
        if size > 1:
            theirs.append(old[-1])
            while (have := _count(ours, sizes)) < (need := _count(theirs, sizes)):
                ours.append(new.pop(0))
            if have == need:
                deltas.append((_position(ours, sizes), _position(theirs, sizes)))
                over += theirs
                ours, theirs = [], []
    yield Term(x.at(old), m.indices.ranges(over), tuple(deltas))


def _count(indices: list[Expr], sizes: dict[Expr, int]) -> int:
    return prod([sizes[i] for i in indices])


def _position(indices: list[Expr], sizes: dict[Expr, int]) -> Expr:
    return sp.Add(*[i * _count(indices[n + 1 :], sizes) for n, i in enumerate(indices)])


def _picked(key: Sequence[Any], shape: Sequence[int], part: Sequence[Expr]) -> list[Expr]:
    """Where in an array of `shape` the entry `part` of `array[key]` lies."""
    found: list[Expr] = []
    remaining = iter(part)
    for item in key:
        if item is None:
            next(remaining)
        elif isinstance(item, slice):
            start, _, step = item.indices(shape[len(found)])
            found.append(start + step * next(remaining))
        else:
            found.append(sp.Integer(item % shape[len(found)]))
    return [*found, *remaining]


def _index(m: Model, x: Value, key: Sequence[Any]) -> Iterator[Term]:
    yield Term(x.at(_picked(key, x.shape, m.result_indices())))


def _embed(m: Model, *parts: Value, keys: Sequence[Any], shape: Sequence[int]) -> Iterator[Term]:
    at = m.result_indices()
    before = dict(m.indices.sizes)
    # Parts of different sizes get different letters, and those of one size share theirs.
    letters = {size: m.indices.of(part) for size, part in {part.shape: part for part in parts}.items()}
    for part, key in zip(parts, keys, strict=True):
        own = letters[part.shape]
        deltas = tuple(pair for pair in zip(at, _picked(key, shape, own), strict=True) if pair[0] in before)
        yield Term(part.at(own), m.indices.ranges(own), deltas)


def _concatenate(m: Model, *parts: Value, axis: int) -> Iterator[Term]:
    at, start = m.result_indices(), 0
    letters = {size: m.indices.new(size) for size in dict.fromkeys(part.shape[axis] for part in parts)}
    for part in parts:
        k = letters[part.shape[axis]]
        yield Term(part.at([*at[:axis], k, *at[axis + 1 :]]), m.indices.ranges([k]), ((at[axis], k + start),))
        start += part.shape[axis]


def _looked_up(m: Model, lists: Sequence[Value], shape: Sequence[int], at: Sequence[Expr]) -> list[Expr]:
    """The entries of the index arrays `lists` at `at`. One that merely counts along an axis is that index."""
    found = []
    for n, (given, size) in enumerate(zip(lists, shape, strict=False)):
        name = given.name if (given.array >= 0).all() or not given.name else f"{given.name}_wrapped{n}"
        positive = Value(name, given.array % max(size, 1))
        spot = positive.at(at)
        along = [i for i in getattr(spot, "indices", ()) if i != 0]
        counts = len(along) == 1 and np.array_equal(positive.array.ravel(), np.arange(positive.array.size))
        m.constants += [positive] if name else []
        found.append(along[0] if counts else spot)
    return found


def _gather(m: Model, x: Value, *lists: Value) -> Iterator[Term]:
    at = m.result_indices()
    picked = len(at) - len(x.shape) + len(lists)
    yield Term(x.at([*_looked_up(m, lists, x.shape, at[:picked]), *at[picked:]]))


def _scatter_add(m: Model, x: Value, *lists: Value, shape: Sequence[int]) -> Iterator[Term]:
    at = m.result_indices()
    own = [m.indices.new(size) for size in np.broadcast_shapes(*[given.shape for given in lists])]
    deltas = tuple(zip(at, _looked_up(m, lists, shape, own), strict=False))
    yield Term(x.at([*own, *at[len(lists) :]]), m.indices.ranges(own), deltas)


BUILDERS: dict[str, Callable[..., Iterator[Term]]] = {
    "matmul": _contraction,
    "einsum": _contraction,
    "sum": _sum,
    "prod": _prod,
    "max": _extreme("max"),
    "min": _extreme("min"),
    "nanmax": _extreme("max", skips_nan=True),
    "nanmin": _extreme("min", skips_nan=True),
    "norm": _norm,
    "logsumexp": _logsumexp,
    "softmax": _softmax(logarithm=False),
    "log_softmax": _softmax(logarithm=True),
    "cumsum": _cumsum,
    "cumprod": _cumprod,
    "broadcast_to": _broadcast_to,
    "transpose": _transpose,
    "reshape": _reshape,
    "expand_dims": _reshape,
    "squeeze": _reshape,
    "concatenate": _concatenate,
    "index": _index,
    "embed": _embed,
    "gather": _gather,
    "scatter_add": _scatter_add,
}
