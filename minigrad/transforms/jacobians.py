"""Jacobians: forward or reverse mode, applied to all unit vectors at once by `vmap`."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Protocol

from minigrad.backends import Array, device_in_use
from minigrad.core.sparse import Selected
from minigrad.core.tracer import library
from minigrad.errors import NotLinearError, OpaqueRuleError
from minigrad.ops.elementwise import cast
from minigrad.ops.shape import move_axes, reshape, stack
from minigrad.transforms.boundary import Flat, or_zeros
from minigrad.transforms.linearize import Function, Reverse, forward, one_like
from minigrad.transforms.selection import Derivative
from minigrad.transforms.vmap import map_leading

Blocks = list[list[Array]]
"""`blocks[i][j]` is the derivative of output i by input j, with the output's axes first."""


class Pullable(Protocol):
    outputs: Flat

    def pull(self, upstreams: Sequence[Derivative | None], last_time: bool = False) -> list[Array | None]: ...


def _one_by_one(f: Callable[..., Sequence[Array]], *arrays: Array) -> list[Array]:
    return [stack(column) for column in zip(*[f(*row) for row in zip(*arrays)])]


def _on_basis(
    linear: Callable[[list[Selected]], Sequence[Array]],
    arrays: Sequence[Array],
    near: Sequence[Array] = (),
    apply: Callable[..., list[Array]] = map_leading,
) -> list[list[Array]]:
    """Apply `linear` to each unit vector of the space of `arrays`.

    `result[j][i]` is `linear`'s j-th result, with the axes of `arrays[i]` in front. A unit vector *selects*
    its entry, so an infinite slope in one place leaves the Jacobian's other entries alone.
    """
    xp = library(*arrays, *near)
    starts = [0, *accumulate(x.size for x in arrays)]
    rows = xp.arange(starts[-1])[:, None]
    masks = [
        (rows == xp.arange(start, start + x.size)).reshape((starts[-1], *x.shape))
        for start, x in zip(starts, arrays)
    ]

    def on_one(*masks: Array) -> Sequence[Array]:
        return linear([Selected(cast(mask, x.dtype), mask, True) for mask, x in zip(masks, arrays)])

    def block(y: Array, start: int, x: Array) -> Array:
        return reshape(y[start : start + x.size], shape=x.shape + y.shape[1:])

    return [[block(y, *pair) for pair in zip(starts, arrays)] for y in apply(on_one, *masks)]


def reverse_blocks(run: Pullable, inputs: Sequence[Array], which: Sequence[int]) -> Blocks:
    """The rows of blocks for the outputs numbered in `which`: one backward pass for each of their entries."""
    outputs = [run.outputs.arrays[n] for n in which]
    if not inputs or not outputs:
        return [[] for _ in outputs]

    def pull(units: Sequence[Derivative]) -> list[Array]:
        given = dict(zip(which, units))
        return or_zeros(run.pull([given.get(n) for n in range(len(run.outputs.arrays))]), inputs)

    if len(outputs) == 1 and not outputs[0].shape:
        return [pull([one_like(outputs[0])])]
    try:
        columns = _on_basis(pull, outputs)
    except OpaqueRuleError:  # A custom rule that needs plain arrays can still take the rows in turn.
        columns = _on_basis(pull, outputs, apply=_one_by_one)
    return [list(row) for row in zip(*columns)]


def _forward_blocks(f: Function, inputs: Flat, near: Sequence[Array] = ()) -> tuple[Flat, Blocks]:
    runs: list[Flat] = []

    def push(units: list[Selected]) -> list[Array]:
        outputs, tangents = forward(f, inputs, units)
        runs.append(outputs)
        return or_zeros(tangents, outputs.arrays)

    def inputs_last(block: Array, x: Array) -> Array:
        return cast(move_axes(block, range(x.ndim), range(block.ndim - x.ndim, block.ndim)), x.dtype)

    rows = _on_basis(push, inputs.arrays, near)
    return runs[0], [list(map(inputs_last, row, inputs.arrays)) for row in rows]


def jacobian_blocks(f: Function, inputs: Flat, mode: str) -> tuple[Flat, Blocks]:
    """The outputs of `f`, and their derivatives."""
    if mode == "forward" and inputs.arrays:
        if not device_in_use() or any(x.shape for x in inputs.arrays):
            return _forward_blocks(f, inputs)
        # Python numbers do not say on which device their tangents will be needed. The results do.
        return _forward_blocks(f, inputs, forward(f, inputs, list(map(one_like, inputs.arrays)))[0].arrays)
    run = Reverse(f, inputs)
    outputs = run.outputs
    # Reverse mode takes a pass for each output entry, and forward mode one for each input entry.
    if mode == "auto" and 0 < sum(x.size for x in inputs.arrays) < sum(y.size for y in outputs.arrays):
        del run
        try:
            return _forward_blocks(f, inputs, outputs.arrays)
        except (NotLinearError, OpaqueRuleError):  # A custom rule serves reverse mode only.
            run = Reverse(f, inputs)
    return run.outputs, reverse_blocks(run, inputs.arrays, range(len(outputs.arrays)))
