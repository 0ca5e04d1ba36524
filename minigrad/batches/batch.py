"""`mg.Batch`, and the recorded run of a function whose arguments are marked with it."""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NoReturn

from minigrad.backends import Array
from minigrad.batches.follow import Flow
from minigrad.batches.routes import Place
from minigrad.core.primitive import Primitive
from minigrad.core.tracer import Tracer
from minigrad.core.tree import Tree, flatten, holds, tree_map
from minigrad.errors import ArgumentError, IndexingError, LostDerivativeError, UnsupportedError
from minigrad.numpy_api.convert import as_array, as_float
from minigrad.program.program import Var
from minigrad.program.record import RecordedTracer, RecordTrace
from minigrad.transforms.boundary import flat, standing_for, unwrapped
from minigrad.transforms.linearize import split_aux
from minigrad.transforms.wrapping import leaf_names


class Batch:
    """Marks `axis` of an argument as a **batch index**: along it, the entries are independent examples.

    `x` is an array, or a tree of arrays that all hold the examples along that axis. The function is ordinary
    batched code, and sees `x` itself. `grad`, `value_and_grad`, `jacobian` and `hessian` then follow one law:

    - if the output carries the batch index, the result is B + the output's true axes + the input's true axes;
    - if not, it is the output's axes + the input's axes.

    >>> import numpy as np, minigrad as mg
    >>> mg.grad(lambda w, x: w * (w * x))(3.0, mg.Batch(np.array([1.0, 2.0])))
    array([ 6., 12.])
    """

    def __init__(self, x: Tree, axis: int = 0) -> None:
        self.value = x
        self.axis = operator.index(axis)

    def __repr__(self) -> str:
        return f"Batch({self.value!r}, axis={self.axis})"

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(
            "mg.Batch is a mark, not an array. Put it on a positional argument of grad, value_and_grad, "
            "jacobian, hessian or a report such as mg.indices. Everywhere else, pass the array itself."
        )


class Relayed(Batch):
    """A mark that one transform passes to another inside it. That one marks its results in return."""


def has_batch(args: Sequence[Tree]) -> bool:
    return holds(args, Batch)


def without_marks(f: Callable[..., Any], args: Sequence[Tree]) -> tuple[tuple[Tree, ...], list[int | None]]:
    """The arguments with arrays in place of the marks, and each leaf's batch axis, or `None`."""
    leaves, structure = flatten(tuple(args))
    names = leaf_names(f, structure)
    axes: list[int | None] = []
    sizes = {}
    for n, (leaf, name) in enumerate(zip(leaves, names)):
        if not isinstance(leaf, Batch):
            axes.append(None)
            continue
        marked = flat(_numbers_as_array(leaf.value), name)
        for x, path in zip(marked.arrays, marked.structure.paths(name)):
            if not -x.ndim <= leaf.axis < x.ndim:
                raise IndexingError(
                    f"`{path}` has shape {x.shape}, so it has no axis {leaf.axis} for mg.Batch to mark. "
                    "Name the axis that holds the examples, or pass a shared value without mg.Batch."
                )
            axes.append(leaf.axis % x.ndim)
            sizes[path] = x.shape[leaf.axis]
        leaves[n] = marked.structure.build(marked.arrays)
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"`{path}` has {size}" for path, size in sizes.items())
        raise ArgumentError(
            f"The batch sizes disagree: {listed}. Check the data, and the axis of each mg.Batch."
        )
    if 0 in sizes.values():
        raise ArgumentError(f"`{next(iter(sizes))}` is a batch of no examples. Pass at least one.")
    return structure.build(leaves), axes


def _numbers_as_array(value: Tree) -> Tree:
    """A number has no axis to mark, so a list of numbers can only mean one array."""
    leaves = flatten(value)[0]
    if isinstance(value, list | tuple) and leaves and all(isinstance(leaf, int | float) for leaf in leaves):
        return as_array(value)
    return value


class _BatchTrace(RecordTrace):
    """Also keeps the values, for the analysis to read indices from, and knows which come from the batch."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[Var, Array] = {}
        self.from_batch: set[Var] = set()

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        y = super().process(op, args, params)
        results = y if op.multiple else [y]
        self.values.update({x.variable: x.value for x in results})
        if any(self.owns(x) and x.variable in self.from_batch for x in args):
            self.from_batch.update(x.variable for x in results)
        return y

    def reads_batch(self, tracer: Tracer) -> bool:
        return isinstance(tracer, RecordedTracer) and tracer.variable in self.from_batch

    def surrender(self, tracer: Tracer, use: str, advice: str) -> Array:
        if self.reads_batch(tracer):
            raise LostDerivativeError(
                f"This would turn a value that comes from mg.Batch into a plain one (by {use}), "
                f"and the batch index could not be followed any further. In place of\n{advice}"
            )
        return super().surrender(tracer, use, advice)


class Recording:
    """One run of `f`, written down, with the batch index followed through it.

    `axes` has an entry for each leaf of `args`. The marked leaves and the `chosen` ones become the inputs.
    """

    def __init__(
        self,
        f: Callable[..., Tree],
        args: tuple[Tree, ...],
        axes: Iterable[int | None],
        chosen: Collection[int],
        has_aux: bool = False,
    ) -> None:
        leaves, structure = flatten(args)
        self.variables: dict[int, Var] = {}  # By the number of the leaf.
        places: dict[Var, Place] = {}
        relays = getattr(f, "_takes_batches", False)
        with _BatchTrace() as trace:
            for n, (leaf, axis) in enumerate(zip(leaves, axes)):
                if axis is None and n not in chosen:
                    continue
                tracer = trace.new(as_float(leaf) if n in chosen else as_array(leaf))
                self.variables[n] = var = tracer.variable
                trace.values[var] = tracer.value
                leaves[n] = standing_for(leaf, tracer)
                if axis is not None:
                    places[var] = Place(axis)
                    trace.from_batch.add(var)
                    leaves[n] = Relayed(tracer, axis) if relays else tracer
            result, aux = split_aux(f(*structure.build(leaves)), has_aux)
            declared = [y.axis if isinstance(y, Batch) else None for y in flatten(result)[0]]
            outputs = flat(tree_map(lambda y: y.value if isinstance(y, Batch) else y, result), "the result")
            self.program = trace.program(outputs.arrays).pruned()
            self.result = unwrapped(trace, outputs.structure.build(outputs.arrays))
            self.aux = unwrapped(trace, aux)
        self.flow = Flow(self.program, places, trace.values)
        self._declared = declared if relays and places else None

    def output_axes(self, strict: bool = True) -> list[int | None]:
        """The batch axis of each output, or `None`. If `strict`, one with mixed examples raises."""
        if self._declared is None:
            return [self.flow.axis_of(atom, strict) for atom in self.program.outputs]
        for atom, axis in zip(self.program.outputs, self._declared):
            if axis is not None and strict:
                self.flow.require_separate(atom, axis, "The derivative that is being differentiated")
        return self._declared
