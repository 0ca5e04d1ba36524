"""Runs a function once under forward or reverse mode. `grad`, `jvp` and the Jacobians are built on this."""

from collections.abc import Callable, Sequence
from typing import Any

from minigrad.backends import Array
from minigrad.core.tracer import snapshot
from minigrad.core.tree import Tree
from minigrad.errors import ArgumentError
from minigrad.ops.shape import filled
from minigrad.ops.undefined import Reason, collecting_reasons, refusing_undefined
from minigrad.transforms.boundary import Flat, flat, standing_for, unwrapped
from minigrad.transforms.forward import ForwardTrace
from minigrad.transforms.reverse import ReverseTrace
from minigrad.transforms.selection import Derivative, dense

Function = Callable[[Tree], Tree]


def split_aux(result: Tree, has_aux: bool) -> tuple[Tree, Any]:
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
            result, aux = split_aux(f(inputs.structure.build(tracers)), has_aux)
            outputs = flat(result, "the result")
            self.aux = unwrapped(trace, aux) if has_aux else None
        self._trace = trace.detached()
        self._inputs = range(len(tracers))
        self._nodes = [y.node if trace.owns(y) else None for y in outputs.arrays]
        values = [y.value if trace.owns(y) else y for y in outputs.arrays]
        self.outputs = Flat(values, outputs.structure, values)

    def pull(
        self, upstreams: Sequence[Derivative | None], last_time: bool = False, masks: bool = False
    ) -> list[Array | None]:
        """The inputs' cotangents. With `masks`, they may be `Selected`."""
        pairs = zip(self._nodes, upstreams, strict=True)
        seeds = [(node, upstream) for node, upstream in pairs if node is not None and upstream is not None]
        return self._trace.backward(seeds, self._inputs, last_time, masks)


def forward(
    f: Function, inputs: Flat, tangents: Sequence[Derivative | None], masks: bool = False
) -> tuple[Flat, list[Array | None]]:
    """One run of `f` in forward mode: its outputs and their tangents, `Selected` too with `masks`."""
    reasons: list[Reason] = []
    with ForwardTrace() as trace, collecting_reasons(reasons):
        tracers = [
            x if tangent is None else standing_for(leaf, trace.new(snapshot(x), tangent))
            for leaf, x, tangent in zip(inputs.leaves, inputs.arrays, tangents, strict=True)
        ]
        outputs = flat(f(inputs.structure.build(tracers)), "the result")
    values = [y.value if trace.owns(y) else snapshot(y) for y in outputs.arrays]
    found = [refusing_undefined(reasons, dense(y.tangent)) if trace.owns(y) else None for y in outputs.arrays]
    if masks:
        found = [y.tangent if trace.owns(y) else None for y in outputs.arrays]
    return Flat(values, outputs.structure, values), found


def one_like(y: Array) -> Array:
    return filled(1, y.shape, y.dtype, y)
