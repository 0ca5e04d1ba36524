"""Jacobians: forward or reverse mode, applied to every unit vector."""

from collections.abc import Sequence
from typing import Protocol

from minigrad.backends import Array, device_in_use
from minigrad.backends.memory import free_bytes, in_words
from minigrad.backends.metadata import finfo, quietly
from minigrad.core.sparse import Selected
from minigrad.core.tracer import innermost, layers, library
from minigrad.errors import ArgumentError, NotLinearError, OpaqueRuleError, TooLargeError
from minigrad.ops.elementwise import cast
from minigrad.ops.shape import move_axes
from minigrad.transforms.basis import examples, on_basis
from minigrad.transforms.boundary import Flat, or_zeros
from minigrad.transforms.linearize import Function, Reverse, forward, one_like
from minigrad.transforms.selection import Derivative
from minigrad.transforms.vmap import running_maps

Blocks = list[list[Array]]
"""`blocks[i][j]` is the derivative of output i by input j, with the output's axes first."""

_SURELY_FITS = 2**26  # Bytes. Below this, asking the system would take longer than is worth it.


class Pullable(Protocol):
    outputs: Flat

    def pull(self, upstreams: Sequence[Derivative | None], last_time: bool = False) -> list[Array | None]: ...


def _require_room(outputs: Sequence[Array], inputs: Sequence[Array]) -> None:
    """Raise if the derivatives of these outputs by these inputs cannot fit into memory."""
    rows, copies = sum([y.size for y in outputs]), examples(*outputs, *inputs) if running_maps else 1
    size = copies * rows * sum([x.size * x.dtype.itemsize for x in inputs])
    if size < _SURELY_FITS:
        return
    # The chunks of a traced result cannot be written into place, and joining them makes a copy.
    needed = 2 * size if rows > 1 and layers(*outputs, *inputs) else size
    if needed > (free := free_bytes(library(*outputs, *inputs))):
        raise TooLargeError(
            f"This Jacobian has {rows:,} × {sum(x.size for x in inputs):,} entries"
            f"{f' for each of {copies:,} examples' if copies > 1 else ''}, which take {in_words(size)}"
            f"{', and as much again to put together' if needed > size else ''}. "
            f"Only {in_words(free)} of memory is free. Ask for less:\n"
            "  its product with a vector   mg.jvp or mg.vjp, and mg.hvp for a Hessian\n"
            "  its diagonal                mg.elementwise_grad, if the function is elementwise\n"
            "  a block for each example    mark the data with mg.Batch, and pass fewer examples at a time\n"
            "  a part of it                return fewer outputs, or differentiate by fewer inputs"
        )


def reverse_blocks(run: Pullable, inputs: Sequence[Array], which: Sequence[int]) -> Blocks:
    """The rows of blocks for the outputs numbered in `which`: one backward pass for each of their entries."""
    outputs = [run.outputs.arrays[n] for n in which]
    if not inputs or not outputs:
        return [[] for _ in outputs]
    _require_room(outputs, inputs)

    def pull(units: Sequence[Derivative]) -> list[Array]:
        given = dict(zip(which, units))
        return or_zeros(run.pull([given.get(n) for n in range(len(run.outputs.arrays))]), inputs)

    if len(outputs) == 1 and not outputs[0].shape:
        return [pull([one_like(outputs[0])])]
    try:
        columns = on_basis(pull, outputs)
    except OpaqueRuleError:  # A custom rule that needs plain arrays can still take the rows in turn.
        columns = on_basis(pull, outputs, one_by_one=True)
    return [list(row) for row in zip(*columns)]


def _forward_blocks(f: Function, inputs: Flat, near: Sequence[Array] = ()) -> tuple[Flat, Blocks]:
    runs: list[Flat] = []

    def push(units: list[Selected]) -> list[Array]:
        outputs, tangents = forward(f, inputs, units)
        if not runs:
            _require_room(outputs.arrays, inputs.arrays)
            runs.append(outputs)
        elif outputs.structure != runs[0].structure or not all(map(_agree, outputs.arrays, runs[0].arrays)):
            raise ArgumentError(
                "This Jacobian is computed in chunks, and forward mode runs the function once for each. "
                "It gave another result this time, so the columns would belong to different functions. "
                'Draw random numbers outside it, or use mode="reverse", which runs it once.'
            )
        return or_zeros(tangents, outputs.arrays)

    def inputs_last(block: Array, x: Array) -> Array:
        return cast(move_axes(block, range(x.ndim), range(block.ndim - x.ndim, block.ndim)), x.dtype)

    rows = on_basis(push, inputs.arrays, near)
    return runs[0], [list(map(inputs_last, row, inputs.arrays)) for row in rows]


def _agree(y: Array, again: Array) -> bool:
    xp, a, b = library(y, again), innermost(y), innermost(again)
    if y.shape != again.shape or xp.exact or y.dtype.kind != "f":
        return y.shape == again.shape
    # Not exactly, since a GPU may add in another order each time.
    slack = 1000 * float(finfo(y.dtype).eps)
    with quietly():
        return not a.size or not (abs(a - b) > slack * xp.where(xp.isfinite(a), abs(a), 0).max()).any()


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
        _require_room(outputs.arrays, inputs.arrays)
        try:
            return _forward_blocks(f, inputs, outputs.arrays)
        except (NotLinearError, OpaqueRuleError):  # A custom rule serves reverse mode only.
            run = Reverse(f, inputs)
    return run.outputs, reverse_blocks(run, inputs.arrays, range(len(outputs.arrays)))
