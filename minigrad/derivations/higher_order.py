"""Records a pass as a program of its own, so that the next pass can differentiate it."""

from dataclasses import replace

from minigrad.backends import Array
from minigrad.derivations.names import Names
from minigrad.derivations.passes import Pass
from minigrad.derivations.recording import NamingTrace, Recording, trimmed
from minigrad.derivations.sweep import carry
from minigrad.numpy_api.convert import as_array
from minigrad.program.program import Var, shape_of
from minigrad.source import NOWHERE
from minigrad.transforms.selection import dense, value_of


def next_order(done: Pass, directions: list[Array] | None, names: Names) -> Recording:
    """The pass as a program. In reverse mode, its output is the gradient's product with any `directions`."""
    old, reverse = done.sweep.recording, done.sweep.reverse
    with NamingTrace() as trace:
        values, derivatives, _ = carry(old.program, [trace.new(x) for x in old.arrays], done.seeds, reverse)
        ends = old.program.inputs if reverse else old.program.outputs
        found = [dense(derivatives.get(var)) if isinstance(var, Var) else None for var in ends]
        if reverse and directions:
            found = [(d * u).sum() if u.shape else d * u for d, u in zip(found, directions) if d is not None]
        first, *others = [d for d in found if d is not None] or [as_array(0.0)]
        new = trimmed(trace.recording(sum(others, first), old.arrays, {}), len(old.arrays))

    # Each value that was there before keeps its name, its line and its batch axis.
    lines = {var: equation.line for equation in old.program.equations for var in equation.outputs}
    same = {x.variable: var for var, x in values.items() if trace.owns(x)}
    for var, earlier in same.items():
        names.give(var, names[earlier])
    # Addition hands its adjoint on unchanged, so one value may have several names. The earliest is kept.
    for var, d in derivatives.items():
        if trace.owns(d):
            names.give(d.variable, names.derived(names[var], done.sweep.accent))
    for var, d in [*values.items(), *derivatives.items()]:
        if id(var) in old.batch_axes and trace.owns(x := value_of(d)):
            new.batch_axes[id(x.variable)] = old.batch_axes[id(var)]
    for n, equation in enumerate(new.program.equations):
        line = lines.get(same[y], NOWHERE) if (y := equation.outputs[0]) in same else NOWHERE
        new.program.equations[n] = replace(equation, line=line)
    _name_constants(new, old, directions or [], names)
    return new


def _name_constants(new: Recording, old: Recording, directions: list[Array], names: Names) -> None:
    """The rules make copies of the arrays that they read, so those are known again by their numbers."""
    known = {names[x]: x for x in old.constants if shape_of(x)}
    known |= {
        names.derived(names[var], "dot"): u for var, u in zip(old.program.inputs, directions) if u.shape
    }
    for x in new.constants:
        for name, other in known.items():
            if shape_of(x) == other.shape and x.dtype == other.dtype and bool((x == other).all()):
                names.give(x, name)
