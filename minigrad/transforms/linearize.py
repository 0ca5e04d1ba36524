"""Runs a function under forward or reverse mode, and builds Jacobians out of either."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from minigrad.backends import Array, device_in_use
from minigrad.core.sparse import Selected
from minigrad.core.tracer import library, snapshot
from minigrad.core.tree import Tree
from minigrad.errors import ArgumentError
from minigrad.ops.elementwise import cast
from minigrad.ops.shape import filled, move_axes, reshape, zeros_like
from minigrad.ops.undefined import collecting_reasons, refuse_undefined
from minigrad.transforms.boundary import Flat, flat, standing_for, unwrapped
from minigrad.transforms.forward import ForwardTrace
from minigrad.transforms.reverse import ReverseTrace
from minigrad.transforms.selection import Derivative, dense
from minigrad.transforms.vmap import map_leading

Function = Callable[[Tree], Tree]


def _split_aux(result: Tree, has_aux: bool) -> tuple[Tree, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ArgumentError("With has_aux=True the function must return a pair: (value, anything else).")
    return result[0], result[1]


class Reverse:
    """One run of `f` in reverse mode: its outputs, and the means to pull upstreams back to its inputs."""

    def __init__(self, f: Function, inputs: Flat, has_aux: bool = False) -> None:
        with ReverseTrace() as trace:
            # The copy keeps the derivative right if the caller's array is changed before the backward pass.
            pairs = zip(inputs.leaves, inputs.arrays, strict=True)
            tracers = [standing_for(leaf, trace.new(snapshot(x))) for leaf, x in pairs]
            result, aux = _split_aux(f(inputs.structure.build(tracers)), has_aux)
            outputs = flat(result, "the result")
            self.aux = unwrapped(trace, aux)
        self._trace = trace
        self._inputs = range(len(tracers))
        self._nodes = [y.node if trace.owns(y) else None for y in outputs.arrays]
        values = [y.value if trace.owns(y) else y for y in outputs.arrays]
        self.outputs = Flat(values, outputs.structure, values)

    def pull(self, upstreams: Sequence[Derivative | None], last_time: bool = False) -> list[Array | None]:
        pairs = zip(self._nodes, upstreams, strict=True)
        seeds = [(node, upstream) for node, upstream in pairs if node is not None and upstream is not None]
        return self._trace.backward(seeds, self._inputs, last_time)


def forward(
    f: Function, inputs: Flat, tangents: Sequence[Derivative | None]
) -> tuple[Flat, list[Array | None]]:
    """One run of `f` in forward mode: its outputs, and their tangents."""
    with ForwardTrace() as trace, collecting_reasons() as reasons:
        tracers = [
            x if tangent is None else standing_for(leaf, trace.new(snapshot(x), tangent))
            for leaf, x, tangent in zip(inputs.leaves, inputs.arrays, tangents, strict=True)
        ]
        outputs = flat(f(inputs.structure.build(tracers)), "the result")
    values = [y.value if trace.owns(y) else snapshot(y) for y in outputs.arrays]
    found = [dense(y.tangent) if trace.owns(y) else None for y in outputs.arrays]
    refuse_undefined(reasons, found)
    return Flat(values, outputs.structure, values), found


def _on_basis(
    linear: Callable[[list[Selected]], Sequence[Array]], arrays: Sequence[Array], *near: Array
) -> list[list[Array]]:
    """Apply `linear` to each unit vector of the space of `arrays`, all at once.

    `result[j][i]` is `linear`'s j-th result, with the axes of `arrays[i]` in front. A unit vector *selects*
    its entry, so an infinite slope in one place leaves the Jacobian's other entries alone.
    """
    xp = library(*arrays, *near)
    starts = [0, *accumulate(x.size for x in arrays)]
    rows = xp.arange(starts[-1])[:, None]
    masks = [
        (rows == xp.arange(start, start + x.size)).reshape((starts[-1], *x.shape))
        for start, x in zip(starts, arrays, strict=False)
    ]

    def on_one(*masks: Array) -> Sequence[Array]:
        return linear(
            [Selected(cast(mask, x.dtype), mask, True) for mask, x in zip(masks, arrays, strict=True)]
        )

    def block(y: Array, start: int, x: Array) -> Array:
        return reshape(y[start : start + x.size], shape=x.shape + y.shape[1:])

    return [
        [block(y, *pair) for pair in zip(starts, arrays, strict=False)] for y in map_leading(on_one, *masks)
    ]


def _or_zeros(found: Sequence[Array | None], like: Sequence[Array]) -> list[Array]:
    return [zeros_like(x) if d is None else d for d, x in zip(found, like, strict=True)]


def jacobian_blocks(f: Function, inputs: Flat, mode: str) -> tuple[Flat, list[list[Array]]]:
    """The outputs of `f`, and `blocks[i][j]`: the derivative of output i by input j."""
    if mode != "forward" or not inputs.arrays:
        run = Reverse(f, inputs)
        outputs = run.outputs
        if not inputs.arrays or not outputs.arrays:
            return outputs, [[] for _ in outputs.arrays]
        # Reverse mode takes a pass for each output entry, and forward mode one for each input entry.
        if mode == "reverse" or sum(y.size for y in outputs.arrays) <= sum(x.size for x in inputs.arrays):
            columns = _on_basis(lambda units: _or_zeros(run.pull(units, True), inputs.arrays), outputs.arrays)
            return outputs, [list(row) for row in zip(*columns, strict=True)]
        near = outputs.arrays
        del run
    elif device_in_use() and not any(x.shape for x in inputs.arrays):
        # Python numbers do not say on which device their tangents will be needed. The results do.
        near = forward(f, inputs, [one_like(x) for x in inputs.arrays])[0].arrays
    else:
        near = []

    def push(units: list[Selected]) -> list[Array]:
        nonlocal outputs
        outputs, tangents = forward(f, inputs, units)
        return _or_zeros(tangents, outputs.arrays)

    rows = _on_basis(push, inputs.arrays, *near)
    return outputs, [
        [_inputs_last(block, x) for block, x in zip(row, inputs.arrays, strict=True)] for row in rows
    ]


def _inputs_last(block: Array, x: Array) -> Array:
    return cast(move_axes(block, range(x.ndim), range(block.ndim - x.ndim, block.ndim)), x.dtype)


def one_like(y: Array) -> Array:
    return filled(1, y.shape, y.dtype, y)
