"""SymPy's side of a step: the equation written out, its derivative, and that derivative's numbers.

Nothing here calls the engine's rules. It reads only a primitive's name, operands and parameters.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from minigrad.derivations import calculus
from minigrad.derivations.evaluate import Evaluator, Numbers, cost
from minigrad.derivations.models import Model, model_of
from minigrad.derivations.names import Names
from minigrad.derivations.notation import Expr, Formula, Indices, Link, Partial, Value, entry
from minigrad.derivations.sweep import Sweep, on_host
from minigrad.program.program import Atom, Equation, Var, read


class Given(NamedTuple):
    """An upstream or a tangent, and where it exists (`None` for everywhere)."""

    array: np.ndarray
    mask: np.ndarray | None


@dataclass
class Working:
    """The mathematics of one equation. This base has no model, and leaves each ∂y/∂x as it is."""

    operands: list[Value]
    results: list[Value]
    carried: dict[Var, str]
    """The name of each derivative that comes in or goes out."""
    indices: Indices
    definitions: list[tuple[Expr, Expr]] = field(default_factory=list)
    formulas: dict[Var, Formula] = field(default_factory=dict)
    modelled = False

    def cost(self, target: Var) -> int:
        return 1

    def numbers(self, target: Var, given: dict[Var, Given], entries: np.ndarray) -> Numbers:
        """The formula for `target` at some of its places, counted in reading order."""
        raise NotImplementedError


@dataclass
class IndexWorking(Working):
    constants: list[Value] = field(default_factory=list)
    terms: dict[Var, list[Expr]] = field(default_factory=dict)
    """The links of each formula. They are evaluated one by one, since the engine rounds each one."""
    modelled = True

    def evaluator(self, given: dict[Var, Given]) -> Evaluator:
        arrays = {x.name: x.array for x in self.operands + self.constants}
        arrays |= {self.carried[var]: d.array for var, d in given.items()}
        masks = {self.carried[var]: d.mask for var, d in given.items() if d.mask is not None}
        return Evaluator(arrays, masks, min((var.dtype for var in self.carried), key=lambda t: t.itemsize))

    def cost(self, target: Var) -> int:
        return sum(map(cost, self.terms[target])) or 1

    def numbers(self, target: Var, given: dict[Var, Given], entries: np.ndarray) -> Numbers:
        evaluate = self.evaluator(given)
        letters = getattr(self.formulas[target].target, "indices", ())
        places = np.unravel_index(entries, target.shape) if letters and entries.size else ()
        at = {i: place for i, place in zip(letters, places) if i != 0}
        value, slack = np.zeros((2, entries.size), np.longdouble)
        for term in self.terms[target] if entries.size else ():
            found = evaluate(term, at)
            value, slack = value + found.value, slack + found.slack
        return Numbers(value, slack)


def worked_out(sweep: Sweep, equation: Equation, names: Names, accent: str) -> Working:
    def value(atom: Atom) -> Value:
        axis = sweep.recording.batch_axes.get(atom) if isinstance(atom, Var) else None
        return Value(names[atom], on_host(read(sweep.values, atom)), axis)

    sources, targets = sweep.flow(equation)
    carried = (
        {var: names.derived(names[var], accent) for var in sources + targets} if sources and targets else {}
    )
    operands, results = [value(x) for x in equation.inputs], [value(y) for y in equation.outputs]
    # x * x has one operand in two places. The engine differentiates each place, and so do we.
    real: dict[Expr, Expr] = {}
    for n, x in enumerate(operands):
        if x.name and any(x.name == other.name for other in operands[:n]):
            operands[n] = Value(f"{x.name}#{n}", x.array, x.batch_axis)
            real[_base(operands[n])] = _base(x)
    model = model_of(equation.op.name, results[0], operands, equation.params, names)
    slots = [(x, var) for x, var in zip(operands, equation.inputs) if isinstance(var, Var) and var in carried]
    if model is None:
        working = Working(operands, results, carried, Indices(names))
        _without_model(working, equation, slots, sweep.reverse)
    else:
        working = IndexWorking(operands, results, carried, model.indices, constants=model.constants)
        _with_model(working, model, equation.outputs[0], slots, sweep.reverse)
    if real:
        working.definitions = [(y, e.xreplace(real)) for y, e in working.definitions]
        working.formulas = {var: _renamed(formula, real) for var, formula in working.formulas.items()}
    return working


def _with_model(w: IndexWorking, m: Model, y: Var, slots: list[tuple[Value, Var]], reverse: bool) -> None:
    w.definitions = [(m.y.at(m.at), calculus.definition(m))]
    links: dict[Var, list[Link]] = {}
    letters: dict[Var, list[Expr]] = {var: [] for _, var in slots} if reverse else {y: m.at}
    for x, var in slots:
        if reverse:
            links.setdefault(var, []).extend(calculus.adjoint_links(m, x, w.carried[y], letters[var]))
            letters[var] = letters[var] or m.indices.of(x)  # SymPy may have simplified `x` away, as in 0·x.
        else:
            links.setdefault(y, []).extend(calculus.tangent_links(m, x, w.carried[var]))
    for var, own in links.items():
        w.terms[var] = [link.expression for link in own]
        w.formulas[var] = Formula(entry(w.carried[var], letters[var]), sp.Add(*w.terms[var]), own)


def _without_model(w: Working, equation: Equation, slots: list[tuple[Value, Var]], reverse: bool) -> None:
    call = sp.Function(equation.op.name)(*[entry(x.name) if x.name else x.at(()) for x in w.operands])
    several = len(w.results) > 1
    w.definitions = [
        (sp.Tuple(*[entry(y.name) for y in w.results]) if several else entry(w.results[0].name), call)
    ]
    ins = {var: x for x, var in reversed(slots)}
    outs = {var: y for y, var in zip(w.results, equation.outputs, strict=True) if var in w.carried}
    sources, targets = (outs, ins) if reverse else (ins, outs)
    for target, own in targets.items():
        links, own_at = [], Indices(w.indices.avoid).of(own)
        for source, other in sources.items():
            indices = Indices(w.indices.avoid)
            indices.of(own)
            at = indices.of(other)
            y, x = (other.at(at), own.at(own_at))[:: 1 if reverse else -1]
            links.append(Link(indices.ranges(at), entry(w.carried[source], at), y, x, Partial(y, x)))
        total = sp.Add(*[link.expression for link in links])
        w.formulas[target] = Formula(entry(w.carried[target], own_at), total, links)


def _base(x: Value) -> Any:
    return sp.IndexedBase(x.name, real=True) if x.shape else entry(x.name)


def _renamed(formula: Formula, real: dict[Expr, Expr]) -> Formula:
    """The formula in the real names. Links that then differ only in their local derivative become one."""
    merged: dict[Link, Expr] = {}
    for link in formula.links:
        key = link._replace(x=link.x.xreplace(real), local=sp.S.Zero)
        merged[key] = merged.get(key, 0) + link.local.xreplace(real)
    links = [link._replace(local=local) for link, local in merged.items()]
    return Formula(formula.target, sp.Add(*[link.expression for link in links]), links)
