"""The operation that runs code we cannot see into. It has no derivative of its own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from minigrad.backends import Array
from minigrad.backends.metadata import quietly
from minigrad.core.primitive import Primitive
from minigrad.custom.attach import constant
from minigrad.ops.shape import filled, stack, with_rank


class OpaqueFunction(NamedTuple):
    name: str
    run: Callable[..., Sequence[Array]]
    """From plain arrays to plain arrays."""
    independent: str | None
    """What the user has promised that it treats one by one: `"entries"`, `"rows"` or nothing."""


def _batch(args: list[Array], batched: list[bool], function: OpaqueFunction) -> Sequence[Array]:
    if function.independent == "entries":
        rank = 1 + max(x.ndim - has for x, has in zip(args, batched))
        return opaque(
            *[with_rank(x, rank, at=1) if has else x for x, has in zip(args, batched)], function=function
        )
    if function.independent == "rows" and all(has or not x.shape for x, has in zip(args, batched)):
        return opaque(*args, function=function)
    # Also for rows, when an argument is shared: only the function knows whether that one has leading axes.
    size = args[batched.index(True)].shape[0]
    if not size:  # No example to run, yet the results need shapes.
        with quietly():
            ones = [
                filled(x.dtype.kind == "f", x.shape[1:], x.dtype, x) if has else x
                for x, has in zip(args, batched)
            ]
            return [with_rank(y, y.ndim + 1)[:0] for y in opaque(*ones, function=function)]
    rows = [
        opaque(*[x[n] if has else x for x, has in zip(args, batched)], function=function) for n in range(size)
    ]
    return [stack(column) for column in zip(*rows)]


opaque = Primitive(
    "opaque",
    define=lambda xp, *args, function: tuple(function.run(*args)),
    batch=_batch,
    multiple=True,
    listed=False,
)


def run_opaquely(
    name: str, run: Callable[..., Sequence[Array]], operands: Sequence[Array], independent: str | None = None
) -> list[Array]:
    """`run` on the plain arrays under the operands. No derivative tracks the results."""
    return list(opaque(*map(constant, operands), function=OpaqueFunction(name, run, independent)))
