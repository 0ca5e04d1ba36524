"""The step of a custom function: its rule is checked against SymPy's derivative of its body."""

import numpy as np
import sympy as sp

from minigrad.derivations.by_index import IndexWorking
from minigrad.derivations.by_matrix import MatrixWorking
from minigrad.derivations.definitions import ELEMENTWISE, ON_BOOLEANS
from minigrad.derivations.evaluate import Numbers, tolerance
from minigrad.derivations.models import Model, Term
from minigrad.derivations.names import Names
from minigrad.derivations.notation import Expr, Value
from minigrad.derivations.recording import Recording
from minigrad.derivations.sweep import Sweep, on_host
from minigrad.derivations.working import Given, Working
from minigrad.program.program import Atom, Equation, Program, Var, read
from minigrad.program.record import RecordTrace
from minigrad.transforms.attach import custom_call
from minigrad.transforms.opaque import opaque

_LONGEST_FORMULA = 24  # Operations. A longer body is derived one operation at a time.
_LONGEST_BODY = 200
_MOST_WORK = 20_000_000


def body_of(sweep: Sweep, equation: Equation) -> tuple[Program, dict[Var, np.ndarray]] | None:
    """What a custom function computes, with no rule in it, and the values. `None` if it cannot be seen."""
    if equation.op is not custom_call:
        return None
    arrays = [read(sweep.values, x) for x in equation.inputs]
    with RecordTrace() as trace:
        whole = trace.program(equation.op(*map(trace.new, arrays), **equation.params))
    plain: dict[Var, Atom] = {}  # The result of each custom call, this one included, stands for its body's.
    equations = []
    for e in whole.equations:
        inputs = [plain.get(x, x) if isinstance(x, Var) else x for x in e.inputs]
        if e.op is custom_call:
            plain.update(zip(e.outputs, inputs))
        else:
            equations.append(Equation(e.op, inputs, e.params, e.outputs, e.line, e.called))
    body = Program(
        whole.inputs, equations, [plain.get(y, y) if isinstance(y, Var) else y for y in whole.outputs]
    ).pruned()
    if len(body.equations) > _LONGEST_BODY or any(e.op is opaque for e in body.equations):
        return None
    return body, body.values(arrays)


def _for_a_users_rule(found: Numbers, w: Working, given: dict[Var, Given]) -> Numbers:
    """A rule such as 1 - y² loses digits in the tails. It passes while two of them are left."""
    sizes = [
        np.max(abs(x), initial=1, where=np.isfinite(x))
        for x in [w.results[0].array * 1.0, *[d.array for d in given.values()]]
    ]
    rounding = 16 * max(np.finfo(var.dtype).eps for var in w.carried) * sizes[0] * max(sizes[1:])
    return Numbers(found.value, found.slack + np.minimum(rounding, 0.01 * abs(found.value)))


class FormulaWorking(IndexWorking):
    """A short body of elementwise operations, written as one formula."""

    may_be_blind = True

    def find_model(self) -> Model | None:
        found = body_of(self.sweep, self.equation)
        if found is None or len(self.results) > 1:
            return None
        body, values = found
        ops = [
            ON_BOOLEANS.get(e.op.name, e.op.name) if e.outputs[0].dtype == bool else e.op.name
            for e in body.equations
        ]
        if len(ops) > _LONGEST_FORMULA or not set(ops) <= set(ELEMENTWISE):
            return None
        m = Model(self.results[0], self.names)
        at = m.result_indices()
        # An operand that the body ignores need not broadcast against its result.
        used = {x for e in body.equations for x in e.inputs if isinstance(x, Var)} | {
            y for y in body.outputs if isinstance(y, Var)
        }
        known = {var: x.at(at) for var, x in zip(body.inputs, self.operands, strict=True) if var in used}

        def written(atom: Atom, as_number: bool = True) -> Expr:
            if isinstance(atom, Var):
                is_condition = not isinstance(known[atom], sp.Expr)
                return (
                    sp.Piecewise((1, known[atom]), (0, True)) if is_condition and as_number else known[atom]
                )
            array = on_host(atom)
            name = self.names.fresh("c", numbered=True) if array.shape or not np.isfinite(array) else ""
            m.constants.append(Value(name, array))
            return m.constants[-1].at(at)

        for op, e in zip(ops, body.equations, strict=True):
            conditions = 1 if op == "where" else len(e.inputs) * op.startswith("logical")
            known[e.outputs[0]] = ELEMENTWISE[op](
                *[written(x, n >= conditions) for n, x in enumerate(e.inputs)]
            )
            if sp.count_ops(known[e.outputs[0]]) > 2 * _LONGEST_FORMULA:
                return None
        m.terms = [Term(written(body.outputs[0]))]
        m.notes.append(("SymPy differentiated the body. The engine's number comes from your rule.",))
        return m

    def numbers(self, target: Var, given: dict[Var, Given], entries: np.ndarray) -> Numbers:
        return _for_a_users_rule(super().numbers(target, given, entries), self, given)


class ChainWorking(Working):
    """Any other body. The upstream is carried through SymPy's formula for each of its operations."""

    has_numbers = may_be_blind = True

    def derive(self) -> bool:
        found = body_of(self.sweep, self.equation)
        if found is None:
            return False
        self.body, values = found
        self.inputs = [
            (own, var)
            for own, var in zip(self.body.inputs, self.equation.inputs)
            if isinstance(var, Var) and var in self.carried
        ]
        self.outputs = [
            (own, var) for own, var in zip(self.body.outputs, self.equation.outputs) if isinstance(own, Var)
        ]
        smooth = {own for own, _ in self.inputs}
        for e in self.body.equations:
            if e.op.differentiable and any(isinstance(x, Var) and x in smooth for x in e.inputs):
                smooth.update(
                    e.outputs[-1:]
                )  # Only slogdet has two that SymPy can follow, and its sign is flat.
        names, recording = Names(), Recording(self.body, [], None, {id(var): "x" for var in self.body.inputs})
        names.adopt(recording)
        inner = Sweep(recording, self.reverse, "bar", values, dict.fromkeys(smooth), smooth)
        self.chain: list[Working] = []
        for e in self.body.equations[:: -1 if self.reverse else 1]:
            if all(inner.flow(e)):
                workings = (kind(inner, e, names) for kind in (IndexWorking, MatrixWorking))
                self.chain += [next((w for w in workings if w.derive()), None) or Working(inner, e, names)]
        work = sum(w.cost(var) * int(np.prod(var.shape)) for w in self.chain for var in w.formulas)
        if work > _MOST_WORK or not all(w.has_numbers for w in self.chain):
            return False
        count = len(self.chain)
        self.notes.append(
            (
                f"SymPy went through the body's {count} operation{'s' * (count != 1)}. The engine's number comes from your rule.",
            )
        )
        return super().derive()

    def numbers(self, target: Var, given: dict[Var, Given], entries: np.ndarray) -> Numbers:
        starts, ends = (self.outputs, self.inputs) if self.reverse else (self.inputs, self.outputs)
        totals: dict[Var, np.ndarray] = {}
        slack: dict[Var, float] = {}
        for own, var in starts:
            totals[own] = totals.get(own, 0) + (given[var].array if var in given else np.zeros(own.shape))
        for w in self.chain:
            sources = w.sweep.flow(w.equation)[0]
            incoming = {
                var: Given(np.asarray(totals.get(var, np.zeros(var.shape)), float), None) for var in sources
            }
            for var in w.formulas:
                found = w.numbers(var, incoming, np.arange(np.prod(var.shape, dtype=int)))
                totals[var] = totals.get(var, 0) + found.value.reshape(var.shape)
                slack[var] = slack.get(var, 0) + np.nanmax(found.slack, initial=0)
        own = [own for own, var in ends if var is target]
        value = np.ravel(sum((totals.get(var, 0) for var in own), np.zeros(target.shape)))[entries]
        room = sum(slack.get(var, 0) for var in own) + tolerance(target.dtype) * abs(value)
        return _for_a_users_rule(Numbers(value, room), self, given)
