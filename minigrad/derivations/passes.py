"""A whole pass over a program: its steps, the sums at its fan-outs, and the program of the next order."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from minigrad.backends import Array
from minigrad.backends.metadata import quietly
from minigrad.derivations.evaluate import Numbers, tolerance
from minigrad.derivations.findings import Finding, compared
from minigrad.derivations.names import Names
from minigrad.derivations.recording import NamingTrace, Recording, simplified
from minigrad.derivations.steps import Step
from minigrad.derivations.sweep import Sweep, carry, on_host
from minigrad.numpy_api.convert import as_array
from minigrad.ops.shape import zeros_like
from minigrad.program.program import Equation, Var
from minigrad.source import Line
from minigrad.transforms.selection import dense, value_of

NO_LINE = Line("", 0)
"""The line of an equation that a rule of the engine made, and not the user."""


@dataclass(eq=False)
class Pass:
    sweep: Sweep
    seeds: list[Array]
    steps: dict[Equation, Step]
    received: dict[Var, list[Finding]]
    """The contributions to each variable's derivative, in the order that they arrive."""
    miscounted: list[Var]
    """Variables for which the engine's derivative is not the sum of those contributions."""

    def total(self, var: Var) -> Numbers:
        """The derivative of `var`, with the room that rounding in its last steps and in their sum leaves."""
        findings = self.received.get(var, [])
        if not findings:
            return Numbers(on_host(self.sweep.derivatives.get(var, np.zeros(var.shape))), np.zeros(var.shape))
        slack = sum(np.nanmax(finding.expected.slack, initial=0) for finding in findings)
        slack += tolerance(var.dtype) * sum(abs(finding.actual) for finding in findings)
        return Numbers(np.sum([finding.actual for finding in findings], axis=0, dtype=float), slack)


def checked_pass(recording: Recording, seeds: list[Array], reverse: bool, names: Names, accent: str) -> Pass:
    sweep = Sweep(recording, reverse, accent, *carry(recording.program, recording.arrays, seeds, reverse))
    done = Pass(sweep, seeds, {}, defaultdict(list), [])
    for equation in recording.program.equations[:: -1 if reverse else 1]:
        if all(sweep.flow(equation)):
            done.steps[equation] = step = Step(sweep, equation, names)
            for finding in step._findings:
                done.received[finding.target].append(finding)
    done.miscounted = [
        var
        for var in done.received
        if compared(done.total(var), on_host(sweep.derivatives.get(var, 0.0)))[1].any()
    ]
    return done


def next_order(done: Pass, directions: list[Array] | None, names: Names) -> Recording:
    """The pass itself as a program. With `directions`, its output is the gradient's product with them."""
    old, reverse = done.sweep.recording, done.sweep.reverse
    program = old.program
    with NamingTrace() as trace, quietly():
        inputs = [trace.new(x) for x in old.arrays]
        values, derivatives, _ = carry(program, inputs, done.seeds, reverse)
        ends = program.inputs if reverse else program.outputs
        found = [dense(derivatives.get(var)) if isinstance(var, Var) else None for var in ends]
        if reverse and directions:
            found = [(d * u).sum() if u.shape else d * u for d, u in zip(found, directions) if d is not None]
        terms = [d for d in found if d is not None] or [
            zeros_like(old.value if not reverse else as_array(0.0))
        ]
        new = trace.recording(sum(terms[1:], terms[0]), old.arrays, {})
    new = simplified(new, len(inputs))
    lines = {var: equation.line for equation in program.equations for var in equation.outputs}
    new_lines = {}
    for var, x in values.items():
        if trace.owns(x):
            names.give(x.variable, names[var])
            new_lines[x.variable] = lines.get(var, NO_LINE)
    for known in (values, derivatives):  # A derivative has the axes of its value.
        for var, x in known.items():
            if id(var) in old.batch_axes and trace.owns(value_of(x)):
                new.batch_axes[id(value_of(x).variable)] = old.batch_axes[id(var)]
    # Addition hands its adjoint on unchanged, so one value may have several names. The earliest is kept.
    for var, d in derivatives.items():
        if trace.owns(d):
            names.give(d.variable, names.derived(names[var], done.sweep.accent))
    _name_constants(new, old, names, dict(zip(map(id, directions or ()), program.inputs)))
    new.program.equations[:] = [
        replace(e, line=new_lines.get(e.outputs[0], NO_LINE)) for e in new.program.equations
    ]
    return new


def _name_constants(new: Recording, old: Recording, names: Names, directions: dict[int, Var]) -> None:
    """A constant of the first program keeps its name in the second, though the rules have copied it."""
    known = [
        x
        for equation in old.program.equations
        for x in equation.inputs
        if not isinstance(x, Var) and names[x]
    ]
    for equation in new.program.equations:
        for x in equation.inputs:
            if isinstance(x, Var):
                continue
            if (original := new.originals.get(id(x), 0)) in directions:
                names.give(x, names.derived(names[directions[original]], "dot"))
            for other in known if getattr(x, "shape", ()) else ():
                if (
                    getattr(other, "shape", ()) == x.shape
                    and other.dtype == x.dtype
                    and bool((other == x).all())
                ):
                    names.give(x, names[other])
