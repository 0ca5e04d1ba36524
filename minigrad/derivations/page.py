"""Lays a derivation out: the forward pass, each step with its verdict, and the result.

A long one is folded. Steps that are not right are never folded away.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from minigrad.backends import Array
from minigrad.derivations.findings import Verdict
from minigrad.derivations.names import Names
from minigrad.derivations.notation import Expr, Partial, entry
from minigrad.derivations.passes import NO_LINE, Pass
from minigrad.derivations.printing import Style
from minigrad.derivations.steps import Step, worked_out
from minigrad.derivations.sweep import on_host
from minigrad.derivations.wording import equation_of, factor, step_lines
from minigrad.program.program import Atom, Var

_SHORT = 12  # Up to this many steps are all in plain view.
_LONG = 30  # Beyond this many (twice as many, if they fold), those that repeat earlier ones are left out.
_ORDINALS = ["first", "second", "third", "fourth"]


@dataclass
class Story:
    """All that a page tells."""

    name: str
    paths: list[str]
    """How the user's code would spell each input."""
    names: Names
    passes: list[Pass]
    directions: list[Array] | None
    """A vector for each input. `None` if the input is one number, and so has only one direction."""
    faults: list[str]
    """What is wrong beyond the steps themselves."""


def page(s: Style, story: Story) -> str:
    blocks, first = [_headline(s, story)], 1
    for done in story.passes:
        blocks += _PassPage(s, story, done, first).blocks()
        first += len(done.steps)
    return "\n\n".join(block if "\n" in block or block[0] == " " else s.prose(block) for block in blocks)


def _headline(s: Style, story: Story) -> str:
    steps = [step for done in story.passes for step in done.steps.values()]
    order, mode = len(story.passes), "reverse" if story.passes[0].sweep.reverse else "forward"
    what = f"{_ORDINALS[order - 1]} derivative" if order > 1 else "derivative"
    wrong = [n for n, step in enumerate(steps, 1) if step._verdict >= Verdict.WRONG_ON_PROBE]
    unchecked = [n for n, step in enumerate(steps, 1) if step._verdict == Verdict.UNCHECKED]
    nudged = [n for n, step in enumerate(steps, 1) if step.checked_by == "finite differences"]
    found = [f"{s.sign(False)} " + s.strong(f"The rule is wrong in {_listed(wrong)}.")] if wrong else []
    found += [s.strong(f"{_listed(unchecked).capitalize()} could not be checked.")] if unchecked else []
    found += [f"{s.sign(False)} {s.strong(fault)}" for fault in story.faults]
    if not found and len(nudged) < len(steps):
        count = {1: "The one step agrees", 2: "Both steps agree"}.get(
            len(steps), f"All {len(steps):,} steps agree"
        )
        found = [
            f"{s.sign(True)} {count} with SymPy"
            + f" or, in {_listed(nudged)}, with finite differences" * bool(nudged)
            + "."
        ]
    elif not found and steps:
        found = [f"{s.sign(True)} Checked by finite differences, for want of a formula."]
    return " ".join([s.strong(f"The {what} of {s.code(story.name)}, in {mode} mode."), *found])


def _shortened(code: str, width: int) -> str:
    return code if len(code) <= width else code[: width - 1] + "…"


def _listed(numbers: list[int]) -> str:
    if len(numbers) <= 1:
        return f"step {numbers[0]}" if numbers else ""
    rest = numbers[-1] if len(numbers) <= 6 else f"{len(numbers) - 5:,} more"
    return f"steps {', '.join(map(str, numbers[:-1][:5]))} and {rest}"


class _PassPage:
    def __init__(self, s: Style, story: Story, done: Pass, first: int) -> None:
        self.s, self.story, self.done, self.names = s, story, done, story.names
        self.sweep, self.program = done.sweep, done.sweep.recording.program
        self.order = story.passes.index(done) + 1
        self.numbers = {step: n for n, step in enumerate(done.steps.values(), first)}
        self.senders = {id(finding): n for step, n in self.numbers.items() for finding in step._findings}
        self.shared = {var for var, findings in done.received.items() if len(findings) > 1}
        self.makers = {var: equation for equation in self.program.equations for var in equation.outputs}
        self.said: set[str] = set()

    def blocks(self) -> Iterator[str]:
        (output,) = self.program.outputs
        yield from self._program()
        if self.done.steps or (isinstance(output, Var) and output in self.program.inputs):
            yield self._seed(output)
            yield from self._steps()
            yield self._result(output)
        else:
            yield f"{self.s.strong('Result.')} No derivative flows from the input to the output, so it is 0."

    def _symbol(self, atom: Atom) -> str:
        return self.s.doprint(entry(self.names[atom]))

    def _carried(self, var: Var) -> str:
        return self.s.doprint(entry(self.names.derived(self.names[var], self.sweep.accent)))

    def _described(self, symbol: str, x: np.ndarray) -> str:
        """A small array with its numbers, and any other with its shape."""
        written = self.s.array(x)
        return self.s.math(symbol, written) if written else f"{self.s.math(symbol)} of shape {x.shape}"

    def _program(self) -> Iterator[str]:
        s, equations = self.s, self.program.equations
        if self.order == 1:
            yield f"{s.strong('Forward pass' if self.sweep.reverse else 'Values')}{self._inputs()}"
        else:
            earlier = "backward" if self.sweep.reverse else "tangent"
            yield f"{s.strong(f'The {earlier} pass is a program too,')} so it can be differentiated.{self._goal()}"
        rows = []
        for equation, previous in zip(equations[:_LONG], [None, *equations]):
            step = self.done.steps.get(equation)
            working = step._working if step else worked_out(self.sweep, equation, self.names)
            y = on_host(self.sweep.values[equation.outputs[0]])
            code = (
                s.code(_shortened(equation.line.text, 60))
                if equation.line.text and not (previous and previous.line == equation.line)
                else ""
            )
            rows.append(
                [equation_of(s, working), f"shape {y.shape}" if y.shape else s.figure(float(y)), code]
            )
        if len(equations) > _LONG:
            rows.append([f"… and {len(equations) - _LONG:,} more", "", ""])
        heads = ["Operation", "Value", "Code"][: 2 + any(row[2] for row in rows)]
        table = [s.table(heads, [row[: len(heads)] for row in rows])] if rows else []
        # The steps repeat the equations. So the table is worth its room only if it has numbers to add.
        if len(equations) <= 8 and not (s.can_fold and any(var.shape for var in self.makers)):
            yield from table
        elif s.can_fold:
            yield s.folded(f"The {len(equations):,} operations, with their shapes and values", table)

    def _inputs(self) -> str:
        s, parts = self.s, []
        for var, path in list(zip(self.program.inputs, self.story.paths))[:8]:
            origin = f" ({s.code(path)})" if path != self.names[var] else ""
            parts.append(self._described(self._symbol(var), on_host(self.sweep.values[var])) + origin)
        constants = {
            self.names[x]: x for e in self.program.equations for x in e.inputs if not isinstance(x, Var)
        }
        given = [x for name, x in constants.items() if name and id(x) in self.sweep.recording.words]
        parts += ["…"] * (len(self.program.inputs) > 8)
        others = ", ".join(self._described(self._symbol(x), on_host(x)) for x in given[:6])
        return f", at {', '.join(parts)}" + f", with {others} held fixed" * bool(others) + "."

    def _goal(self) -> str:
        s, (output,) = self.s, self.program.outputs
        if not isinstance(output, Var):
            return ""
        if not self.sweep.reverse or self.story.directions is None:
            return f" Its output is {s.math(self._symbol(output))}."
        return (
            f" A pass starts from one number, so we take {s.math(self._symbol(output))}, the inner product of the"
            f" gradient with a direction: {self._directions()}."
        )

    def _directions(self) -> str:
        pairs = list(zip(self.program.inputs, self.story.directions or ()))
        symbols = [self.s.doprint(entry(self.names.derived(self.names[var], "dot"))) for var, _ in pairs]
        parts = [self._described(symbol, on_host(u)) for symbol, (_, u) in zip(symbols, pairs)]
        return ", ".join(parts[:4] + ["…"] * (len(parts) > 4))

    def _seed(self, output: Var) -> str:
        s, mark = self.s, self.s.marked("v", self.sweep.accent)
        nth = f"{_ORDINALS[self.order - 1].capitalize()} " * (self.order > 1)
        if self.sweep.reverse:
            meaning = s.math(mark, s.quotient(self._symbol(output), "v", flat=True))
            start = self._described(self._carried(output), on_host(self.done.seeds[0]))
            rule = "Each step multiplies its upstream by its local derivative."
            return (
                f"{s.strong(nth + 'backward pass.' if nth else 'Backward pass.')} Write {meaning}, and start from {start}."
                + f" {rule}" * (self.order == 1)
            )
        title = s.strong(nth + "tangent pass." if nth else "Tangent pass.")
        if self.story.directions is None:
            (x,) = self.program.inputs
            return f"{title} Write {s.math(mark, s.quotient('v', self._symbol(x), flat=True))}, and start from {s.math(self._carried(x), '1')}."
        return (
            f"{title} Write {s.math(mark)} for the rate at which {s.math('v')} changes as the input moves in one"
            f" direction. We take {self._directions()}."
        )

    def _shown(self) -> set[Step]:
        steps = list(self.numbers)
        most = 2 * _LONG if self.s.can_fold else _LONG
        if len(steps) <= most:
            return set(steps)
        seen: Counter[object] = Counter()
        fresh = []
        for step in steps:
            seen[step.line, step.op] += 1
            fresh += [step] * (seen[step.line, step.op] <= 2)
        return {*fresh[: most - 1], steps[-1], *[step for step in steps if not step.ok][:_SHORT]}

    def _steps(self) -> Iterator[str]:
        s, shown = self.s, self._shown()
        runs = groupby(self.numbers, key=lambda step: step.line if step in shown else None)
        for n, (line, run) in enumerate(runs):
            steps = list(run)
            ends = list(dict.fromkeys([self.numbers[steps[0]], self.numbers[steps[-1]]]))
            span, bad = (
                f"Step{'s' * (len(ends) > 1)} {' to '.join(map(str, ends))}",
                sum(not step.ok for step in steps),
            )
            if line is None:
                outcome = f"{bad:,} of them not right" if bad else "checked and right"
                yield s.aside(
                    f"{span}: {outcome}, and left out here. Display {s.code(f'.steps[{ends[0] - 1}]')} to see one."
                )
                continue
            code = s.code(_shortened(line.text, 80)) if line.text else f"line {line.number}"
            source = "from the engine's rules" if line == NO_LINE else code
            if s.can_fold and len(self.numbers) > _SHORT:
                summary = f"{s.sign(not bad)} {span}: {source}"
                yield s.folded(summary, [self._step(step) for step in steps], is_open=bool(bad) or n == 0)
            else:
                origin = f"line {line.number}: {source}" if line.text else source
                yield from (self._step(step, origin * (step is steps[0])) for step in steps)

    def _step(self, step: Step, origin: str = "") -> str:
        s = self.s
        lines = step_lines(s, step._working, step._findings, self.shared, self.said)
        lines[0] += "".join(self._introductions(step))
        equation = step._working.equation
        asides = [origin] if origin else []
        if step._working.may_be_blind and not step.forward.atoms(AppliedUndef):
            asides.append(f"the body of {s.code(step.op)}")
        elif equation.called != step.op and equation.called in step.line.text:
            asides.append(f"part of {s.code(equation.called)}")
        lines[0] += s.gap + s.aside(", ".join(asides)) if asides else ""
        for finding in step._findings:
            if finding.target in self.shared and finding is self.done.received[finding.target][-1]:
                lines += [self._fan_out(finding.target)] * (len(lines) < _SHORT)
        return s.paragraph(lines, label=f"{self.numbers[step]}.")

    def _introductions(self, step: Step) -> Iterator[str]:
        """What the operands are that no step defines: masks, and constants that the user did not name."""
        s, joint = self.s, ", with"
        written = {x.name for x in step.forward.atoms(sp.Symbol)}
        for x in step._working.equation.inputs:
            name, maker = self.names[x], self.makers.get(x) if isinstance(x, Var) else None
            if name not in written or name in self.said:
                continue
            if maker is not None and maker not in self.done.steps:
                yield f"{joint} {equation_of(s, worked_out(self.sweep, maker, self.names))} held fixed"
            elif not isinstance(x, Var) and id(x) not in self.sweep.recording.words and self.order == 1:
                yield f"{joint} the constant {self._described(self._symbol(x), on_host(x))}"
            else:
                continue
            self.said.add(name)
            joint = " and"

    def _fan_out(self, var: Var) -> str:
        s, findings = self.s, self.done.received[var]
        words = (
            f"{s.math(self._symbol(var))} was used in {_listed([self.senders[id(x)] for x in findings])}, so"
        )
        if var.shape:
            return f"{words} {s.math(self._carried(var))} is the {s.strong('sum of their contributions')}."
        terms = [factor(s, float(finding.actual)) for finding in findings]
        terms = terms if len(terms) <= 5 else [*terms[:3], s.dots, terms[-1]]
        total = s.number(float(self.done.total(var).value))
        return f"{words} the {s.strong('contributions add')}: {s.math(self._carried(var), ' + '.join(terms), total)}."

    def _result(self, output: Var) -> str:
        s, reverse, parts = self.s, self.sweep.reverse, []
        loss = self.story.passes[0].sweep.recording.program.outputs[0]
        whole = self._in_closed_form()
        for var in (self.program.inputs if reverse else [output])[:8]:
            symbol, value = self._carried(var), self.done.total(var).value
            if self.story.directions is None:
                sides = [
                    s.quotient(self._symbol(loss), self._symbol(self.program.inputs[0]), self.order),
                    symbol,
                ]
                parts.append(s.math(*sides, *whole.get(var, []), s.number(float(value))))
            elif not var.shape and reverse and self.order == 1:
                sides = [s.quotient(self._symbol(loss), self._symbol(var)), symbol, *whole.get(var, [])]
                parts.append(s.math(*sides, s.number(float(value))))
            else:
                parts.append(self._described(symbol, value))
        text = (
            f"{s.strong('Result.')} {', '.join(parts + ['…'] * (reverse and len(self.program.inputs) > 8))}."
        )
        if self.story.directions is not None and (self.order > 1 or not reverse):
            what = (
                ["gradient", "Hessian"][self.order - 1]
                if self.order <= 2
                else f"{_ORDINALS[self.order - 1]} derivative"
            )
            text += (
                f" This is the {what} applied to that direction; {s.code('.result')} holds the whole of it."
            )
        elif any(var.shape and not s.array(on_host(self.sweep.values[var])) for var in self.program.inputs):
            text += f" The numbers are in {s.code('.result')}."
        if self.story.passes[0].sweep.recording.value.shape and reverse:
            text += (
                f" That is for the total over the examples. {s.code('.result')} keeps them apart: it is what"
                " you get by leaving out each sum over the batch."
            )
        if not all(step.ok for step in self.numbers):
            text += " These are the engine's numbers: do not trust them until every step is right."
        return text

    def _in_closed_form(self) -> dict[Var, list[str]]:
        """For a short program of scalars: each derivative with all the steps substituted into it."""
        steps, equations = list(self.numbers), self.program.equations
        if len(equations) > _SHORT or len(steps) < len(equations) or not all(step.ok for step in steps):
            return {}
        if any(
            isinstance(x, sp.Indexed | sp.MatrixSymbol | Partial)
            for step in steps
            for x in sp.preorder_traversal(step.derivative)
        ):
            return {}
        known: dict[Expr, Expr] = {}
        for equation in equations:
            y, definition = self.done.steps[equation]._working.definition
            known[y] = definition.xreplace(known)
        (start, *_) = self.program.outputs if self.sweep.reverse else self.program.inputs
        known[entry(self.names.derived(self.names[start], self.sweep.accent))] = sp.S.One
        totals: dict[Var, Expr] = {}
        for finding in (finding for step in steps for finding in step._findings):
            totals[finding.target] = totals.get(finding.target, 0) + finding.formula.expression.xreplace(
                known
            )
            known[finding.formula.target] = totals[finding.target]
        ends = self.program.inputs if self.sweep.reverse else self.program.outputs
        short = [
            var
            for var in ends
            if var in totals and not totals[var].is_Number and sp.count_ops(totals[var]) <= 16
        ]
        return {var: [self.s.doprint(totals[var])] for var in short}
