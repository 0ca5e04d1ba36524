"""What there is to draw: a recorded program, with the engine's own value and gradient for each variable."""

from minigrad.backends import Array
from minigrad.backends.metadata import quietly
from minigrad.batches.batch import without_marks
from minigrad.core.tree import Tree
from minigrad.derivations.names import Names
from minigrad.derivations.recording import NamingTrace, Recording, record, trimmed
from minigrad.derivations.sweep import carry, scattered
from minigrad.derivatives import Argnums, Function, grad
from minigrad.errors import ArgumentError
from minigrad.numpy_api.convert import as_array, as_float
from minigrad.program.program import Atom, Var, shape_of
from minigrad.transforms.arguments import Chosen
from minigrad.transforms.linearize import one_like
from minigrad.transforms.selection import dense

_ACCENTS = ["bar", "hat", "tilde"]


class Run:
    """One order's program. Its inputs are the user's `arguments`, then the `earlier` orders' seeds."""

    def __init__(self, recording: Recording, names: Names, earlier: "Run | None" = None) -> None:
        self.recording, self.names, self.earlier = recording, names, earlier
        self.program = recording.program
        self.order: int = earlier.order + 1 if earlier else 1
        self.arguments = self.program.inputs[: len(self.program.inputs) + 1 - self.order]
        self.seed = one_like(as_float(recording.value))
        self.per_example = bool(self.seed.shape)
        self.values, self.gradients = self.sweep(recording.arrays, self.seed)

    def sweep(self, arrays: list[Array], seed: Array) -> tuple[dict[Var, Array], dict[Var, Array]]:
        """Every variable's value, and the gradient of each that has one."""
        with quietly():
            values, gradients, *_ = carry(self.program, arrays, [seed], reverse=True)
            return values, {var: dense(d) for var, d in gradients.items()}

    def is_adjoint(self, var: Var) -> bool:
        return self.order > 1 and self.names[var].rpartition("_")[2] in _ACCENTS

    def is_backward(self, atom: Atom) -> bool:
        """Whether a backward pass made this value, and not the user's function."""
        first = self
        while first.earlier:
            first = first.earlier
        return (
            self.order > 1
            and isinstance(atom, Var)
            and all(self.names[atom] != self.names[var] for var in first.values)
        )


def run_of(f: Function, args: tuple[Tree, ...], argnums: Argnums, order: int) -> Run:
    grad(f, argnums)(*args)  # Whatever has no gradient has no picture, and is refused in the same words.
    args, axes = without_marks(f, args)
    with quietly():
        recording, names = record(f, args, axes, Chosen(f, argnums, args).leaf_numbers())[0], Names()
        names.adopt(recording, "L")
        run = Run(recording, names)
        if order > 1 and run.per_example:
            raise ArgumentError(
                f"order={order} draws the derivatives of one number, but the function returned one for each "
                "example. Return their mean, or draw a single example."
            )
        while run.order < order:
            run = Run(_both_passes(run), names, run)
    return run


def _both_passes(run: Run) -> Recording:
    """The run's forward and backward pass together, as one program that ends in a number."""
    names, arrays, directions = run.names, [*run.recording.arrays, run.seed], []
    with NamingTrace() as trace:
        *inputs, seed = [trace.new(x) for x in arrays]
        values, gradients = run.sweep(inputs, seed)
        terms = [gradients.get(var, 0.0) for var in run.arguments]
        if len(terms) > 1 or run.arguments[0].shape:  # Many derivatives become one number, along a direction.
            directions = [scattered(values[var], n) for n, var in enumerate(run.arguments)]
            terms = [(d * u).sum() if u.shape else d * u for d, u in zip(terms, directions)]
        new = trimmed(trace.recording(as_array(sum(terms[1:], terms[0])), arrays, {}), len(arrays))
    new.words[id(seed.variable)] = "seed"  # Unless the result is a constant, it gets a better name below.
    if result := names[run.program.outputs[0]]:
        names.give(seed.variable, names.derived(result, _ACCENTS[run.order - 1]))
    # Addition hands its gradient on unchanged, so one value may have several names. The earliest is kept.
    for accent, known in [("", values), (_ACCENTS[run.order - 1], gradients)]:
        for var, x in known.items():
            if trace.owns(x):
                names.give(x.variable, names.derived(names[var], accent) if accent else names[var])
                if id(var) in run.recording.batch_axes:
                    new.batch_axes[id(x.variable)] = run.recording.batch_axes[id(var)]
    named = [(x, names[x]) for x in run.recording.constants]
    named += [(u, names.derived(names[var], "dot")) for u, var in zip(directions, run.arguments)]
    for x in new.constants:
        for other, name in named:
            if name and (new.originals.get(id(x)) == id(other) or _is_copy(x, other)):
                names.give(x, name)
    names.adopt(new, "G")
    return new


def _is_copy(x: Atom, other: Atom) -> bool:
    """Rules keep copies of the constant arrays that they read."""
    return bool(shape_of(x)) and shape_of(other) == x.shape and bool((other == x).all())
