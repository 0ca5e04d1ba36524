"""What enters and leaves a transform: trees of the user's values become flat lists of arrays, and back."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from minigrad.backends import HOST, Array
from minigrad.core.tracer import Trace, Tracer, library, settle, snapshot
from minigrad.core.tree import Structure, Tree, flatten, tree_map
from minigrad.errors import ArgumentError, DeviceError, UnsupportedError
from minigrad.numpy_api.convert import as_array, as_float, beside
from minigrad.ops.elementwise import cast
from minigrad.ops.shape import zeros_like


class Flat(NamedTuple):
    """A tree of numbers, taken apart."""

    arrays: list[Array]
    structure: Structure
    leaves: list[Any]
    """The leaves as they were given."""


def flat(tree: Tree, name: str | list[str], to_float: bool = False) -> Flat:
    """`name` is what an error calls the tree. A tuple of arguments may have a name for each."""
    leaves, structure = flatten(tree)
    arrays = []
    for n, leaf in enumerate(leaves):
        try:
            arrays.append(as_float(leaf) if to_float else as_array(leaf))
        except UnsupportedError as error:
            parts = [(structure, name)] if isinstance(name, str) else zip(structure.children, name)
            paths = [path for part, root in parts for path in part.paths(root)]
            raise UnsupportedError(f"In {paths[n]}: {error.args[0]}") from None
    return Flat(arrays, structure, leaves)


def standing_for(leaf: Any, tracer: Tracer) -> Tracer:
    """`tracer`, told what NumPy would make of the scalar that it replaces."""
    if isinstance(leaf, Tracer):
        tracer.weak = leaf.weak
    elif type(leaf) in (float, int, bool):
        tracer.weak = True
    elif isinstance(leaf, HOST.ndarray) and not leaf.shape:
        tracer.views = [weakref.ref(tracer)]  # Unlike a scalar, a 0-d array is changed in place by `+=`.
    return tracer


def as_number(y: Array) -> Array:
    """A result for which plain Python would have given a Python number. As float64 it would widen float32.

    Unlike an operator's `as_python_number`, it converts integers too, and leaves a GPU's scalar where it is.
    """
    if isinstance(y, Tracer):
        y.weak = True
        return y
    return y.item() if library(y).on_host and not library(y).exact else y


def as_results(ys: Sequence[Array], weak: Sequence[bool]) -> list[Array]:
    """The caller's own copies of a routine's results. The first few are Python numbers where `weak` says."""
    numbers = {n for n, is_number in enumerate(weak) if is_number}
    return [as_number(snapshot(y)) if n in numbers and not y.shape else snapshot(y) for n, y in enumerate(ys)]


def matching(tree: Tree, like: Flat, name: str, of: str) -> list[Array | None]:
    """The tangents or upstreams in `tree`, one for each of `like`'s arrays. Nothing is broadcast to fit."""
    found: list[Array | None] = []
    for n, (leaf, x) in enumerate(zip(like.structure.leaves_of(tree, name), like.arrays, strict=True)):
        if leaf is None or x.dtype.kind != "f":
            found.append(None)
            continue
        d = beside(as_array(leaf), x)
        if d.shape != x.shape:
            raise ArgumentError(
                f"{like.structure.paths(name)[n]} has shape {d.shape}, but {of} has shape {x.shape}. "
                "Give one number for each entry: nothing is broadcast or summed to fit."
            )
        if x.shape and library(d).name != library(x).name:
            raise DeviceError(
                f'{like.structure.paths(name)[n]} is on "{library(d).name}", but {of} is on '
                f'"{library(x).name}". Move one of them with mg.to_device.'
            )
        found.append(snapshot(cast(d, x.dtype)))
    return found


def unwrapped(trace: Trace, tree: Tree) -> Tree:
    """Auxiliary results, without `trace`'s layer. Leaves that are not numbers pass through."""

    def unwrap(leaf: Any) -> Any:
        leaf = settle(leaf)
        return snapshot(leaf.value) if trace.owns(leaf) else leaf

    return tree_map(unwrap, tree)


def or_zeros(found: Sequence[Array | None], like: Sequence[Array]) -> list[Array]:
    return [zeros_like(x) if d is None else d for d, x in zip(found, like, strict=True)]


def fresh(results: Iterable[Array | None], like: Sequence[Array]) -> list[Array]:
    """Results that the user may change in place: none shares memory with another. `None` becomes zeros."""
    seen: set[int] = set()
    arrays = []
    for x, model in zip(results, like, strict=True):
        if x is None:
            x = zeros_like(model)
        elif isinstance(x, HOST.ndarray) and not x.shape:
            x = x[()]
        else:
            memory = x if isinstance(x, Tracer) or x.base is None else x.base
            whole = not isinstance(x, Tracer) and memory.size == x.size and 0 not in x.strides
            if id(memory) in seen or not (whole and _writeable(x)):
                x = snapshot(x)
            else:
                seen.add(id(memory))
        arrays.append(x)
    return arrays


def _writeable(x: Array) -> bool:
    return getattr(x.flags, "writeable", True)
