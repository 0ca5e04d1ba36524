"""`vmap`: run a function written for one example on all examples at once.

A tracer here hides the leading axis of its value. Each operation puts that axis back, and runs once.
"""

import operator
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from minigrad.backends import PYTHON_NUMBERS, Array
from minigrad.backends.metadata import Shape, broadcast_shapes
from minigrad.blocks import Block, Temporarily
from minigrad.core.primitive import Elementwise, Primitive
from minigrad.core.tracer import Trace, Tracer, layers, snapshot
from minigrad.core.tree import Tree, flatten
from minigrad.errors import ArgumentError, ExpiredValueError, LostDerivativeError
from minigrad.numpy_api.convert import beside
from minigrad.numpy_api.traced import TracedArray
from minigrad.ops.index import all_batched
from minigrad.ops.shape import broadcast_to, concatenate, move_axes, with_rank
from minigrad.source import name_of
from minigrad.transforms import nans
from minigrad.transforms.boundary import flat
from minigrad.transforms.wrapping import leaf_names, named_after

BATCHERS: dict[type, Callable[..., Any]] = {}
"""For the kinds of primitive that hold a function, and so have to map that function."""


running_maps: set["MapTrace"] = set()
"""The vmaps under way in any thread. While it is empty, no value can be mapped."""


class MappedTracer(TracedArray):
    def __init__(self, owner: Trace, value: Array) -> None:
        self.owner = owner
        self.value = value

    @property
    def shape(self) -> Shape:
        return self.value.shape[1:]


class MapTrace(Block, Trace):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self._successors: dict[int, MapTrace | None] = {}  # By thread.

    def _begin(self) -> None:
        running_maps.add(self)
        Trace.__enter__(self)

    def _finish(self, *error: Any) -> None:
        running_maps.discard(self)
        Trace.__exit__(self, *error)

    def succeeded_by(self, other: "MapTrace") -> Block:
        """Within the block, our escaped tracers count as `other`'s: the same examples, mapped again."""
        thread, successors = threading.get_ident(), self._successors
        before = {thread: successors.get(thread)}
        return Temporarily(lambda: successors.update({thread: other}), lambda: successors.update(before))

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        batched, values = [], []
        for x in args:
            batched.append(has := isinstance(x, Tracer) and x.owner is self)
            values.append(x.value if has else x)
        if type(op) in BATCHERS:
            y = BATCHERS[type(op)](self, op, values, batched, params)
        elif op.batch is not None:
            y = op.batch(values, batched, **params)
        elif isinstance(op, Elementwise) and len(args) == 1:
            y = op(*values, **params)
        elif isinstance(op, Elementwise):
            # Broadcasting lines axes up from the right, so ranks are padded to keep the batch axis in front.
            rank = 1 + max([len(x.shape) for x in args if type(x) not in PYTHON_NUMBERS])
            padded = [with_rank(x, rank, at=1) if has else x for x, has in zip(values, batched)]
            try:
                y = op(*padded, **params)
            except ValueError:  # Report the shapes of one example, which are all that the user sees.
                broadcast_shapes(*[x.shape for x in args if type(x) not in PYTHON_NUMBERS])
                raise
        else:
            y = op(*all_batched(values, batched), **self._shifted(params))
        y = tuple(MappedTracer(self, x) for x in y) if op.multiple else MappedTracer(self, y)
        if nans.watchers:
            nans.watch_value(op, args, y)
        return y

    def _shifted(self, params: dict[str, Any]) -> dict[str, Any]:
        params = dict(params)
        if "axis" in params:
            axis = params["axis"]
            params["axis"] = tuple(n + 1 for n in axis) if isinstance(axis, tuple) else axis + 1
        if "shape" in params:
            params["shape"] = (self.size, *params["shape"])
        return params

    def unwrap(self, y: Array) -> Array:
        """All the examples' values of `y`, along axis 0."""
        return y.value if self.owns(y) else broadcast_to(y, (self.size, *y.shape))

    def reveal(self, tracer: Tracer, use: str) -> NoReturn:
        raise LostDerivativeError(
            f"Under vmap this value differs from example to example, so Python cannot use it for {use}. "
            "Use np.where, mg.cond or mg.while_loop, and index a plain array with mg.at(a)[i].get()."
        )

    def surrender(self, tracer: Tracer, use: str, advice: str) -> NoReturn:
        raise LostDerivativeError(
            f"Under vmap this value stands for all the examples at once, so it cannot become a plain one "
            f"(by {use}). In place of\n{advice}"
        )

    def release(self, tracer: Tracer) -> Array:
        if successor := self._successors.get(threading.get_ident()):
            return MappedTracer(successor, tracer.value)
        raise ExpiredValueError(
            "This value escaped from vmap, where it stood for one example at a time. Outside, it stands for "
            "nothing. Return it from the mapped function in place of storing it."
        )


def is_mapped(x: Array) -> bool:
    """Whether `x` may differ from example to example."""
    return any(isinstance(trace, MapTrace) for trace in layers(x))


def is_unknown(x: Array) -> bool:
    """Whether `x` stands for more than one value: it is mapped, or is part of a recording for all values."""
    return any(isinstance(trace, MapTrace) or trace.stages for trace in layers(x))


def vmap(
    f: Callable[..., Tree], in_axes: Tree = 0, out_axes: Tree = 0, chunk_size: int | None = None
) -> Callable[..., Tree]:
    """Turn `f`, written for one example, into a function of many, without a Python loop.

    - `in_axes`: the axis that holds the examples. Give one for all positional arguments, or a tuple with an
      entry for each; an entry may be a tree that matches its argument. `None` passes the whole argument to
      every example, as happens with keyword arguments.
    - `out_axes`: where the results get that axis. `None` is for a result that is the same for all examples.
    - `chunk_size`: work on at most this many examples at a time, to bound memory. `f` runs once a chunk.

    >>> import numpy as np, minigrad as mg
    >>> mg.vmap(mg.grad(lambda w, x: (w * x) ** 2), in_axes=(None, 0))(1.0, np.array([1.0, 2.0, 3.0]))
    array([ 2.,  8., 18.])
    """
    if chunk_size is not None and operator.index(chunk_size) < 1:
        raise ArgumentError(f"chunk_size must be at least 1, or None for no chunks, but it is {chunk_size}.")

    @named_after(f)
    def mapped(*args: Tree, **keywords: Any) -> Tree:
        leaves, structure = flatten(args)
        moved = _examples_first(f, args, in_axes)
        size = next(iter(moved.values())).shape[0]

        def run(arrays: dict[int, Array], size: int) -> tuple[list[Array], Any, list[int | None]]:
            with MapTrace(size) as trace:
                inputs = [
                    MappedTracer(trace, snapshot(arrays[n])) if n in arrays else x
                    for n, x in enumerate(leaves)
                ]
                result = f(*structure.build(inputs), **keywords)
                outputs, axes = flat(result, "the result"), _axes_for(result, out_axes, "out_axes")
                if any(axis is None and trace.owns(y) for y, axis in zip(outputs.arrays, axes, strict=True)):
                    raise ArgumentError(
                        f"out_axes is None for a result of `{name_of(f)}` that differs between examples. "
                        "Give it an axis."
                    )
                pairs = zip(outputs.arrays, axes, strict=True)
                home = next(iter(arrays.values()))
                ys = [y if axis is None else trace.unwrap(beside(y, home)) for y, axis in pairs]
                return ys, outputs.structure, axes

        if chunk_size is None or size <= chunk_size:
            ys, result_structure, axes = run(moved, size)
        else:
            chunks = []
            for start in range(0, size, chunk_size):
                chunk = {n: x[start : start + chunk_size] for n, x in moved.items()}
                chunks.append(run(chunk, min(chunk_size, size - start)))
            _, result_structure, axes = chunks[0]
            columns = zip(axes, *[chunk[0] for chunk in chunks], strict=True)
            ys = [parts[0] if axis is None else concatenate(*parts, axis=0) for axis, *parts in columns]
        placed = [
            y if axis is None else move_axes(y, [0], [_in_range(axis, y.ndim, "out_axes", "a result")])
            for y, axis in zip(ys, axes, strict=True)
        ]
        return result_structure.build(map(snapshot, placed))

    return mapped


def _examples_first(f: Callable[..., Tree], args: tuple[Tree, ...], in_axes: Tree) -> dict[int, Array]:
    """The mapped leaves of the arguments, by position, each with its examples along axis 0."""
    leaves, structure = flatten(args)
    names = leaf_names(f, structure)
    moved = {}
    for n, axis in enumerate(_axes_for(args, in_axes, "in_axes")):
        if axis is not None:
            (x,) = flat(leaves[n], names[n]).arrays
            moved[n] = move_axes(x, [_in_range(axis, x.ndim, "in_axes", names[n])], [0])
    if not moved:
        raise ArgumentError(
            "vmap has nothing to map over. Pass an array as a positional argument, and give its axis."
        )
    if len({x.shape[0] for x in moved.values()}) > 1:
        sizes = ", ".join(f"{names[n]} has {x.shape[0]}" for n, x in moved.items())
        raise ArgumentError(
            f"The arguments of vmap disagree on the number of examples: {sizes}. "
            "Use in_axes=None for an argument that all examples share."
        )
    return moved


def _axes_for(tree: Tree, axes: Tree, name: str) -> list[int | None]:
    """An axis for each leaf of `tree`. One axis may stand for a whole branch."""
    if not isinstance(axes, list | tuple | dict):
        return [None if axes is None else operator.index(axes)] * len(flatten(tree)[0])
    if isinstance(axes, dict) and isinstance(tree, dict) and axes.keys() == tree.keys():
        return [axis for key in tree for axis in _axes_for(tree[key], axes[key], f"{name}[{key!r}]")]
    if not isinstance(axes, dict) and isinstance(tree, list | tuple) and len(axes) == len(tree):
        return [axis for n, branch in enumerate(tree) for axis in _axes_for(branch, axes[n], f"{name}[{n}]")]
    raise ArgumentError(
        f"{name} is {axes!r}, which does not match what it describes: {flatten(tree)[1].describe()}. "
        "Give one axis for everything, or one entry for each part."
    )


def _in_range(axis: int, ndim: int, option: str, what: str) -> int:
    if not -ndim <= axis < ndim:
        raise ArgumentError(
            f"{option} asks for axis {axis} of {what}, which has {ndim} axes. Choose one of those, "
            "or None for a value that all examples share. (A list is a tree of values, not an array.)"
        )
    return axis % ndim
