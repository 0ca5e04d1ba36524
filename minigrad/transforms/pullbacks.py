"""One step of reverse mode, for each kind of primitive.

Each function here runs in the forward pass. It gets the positions of the `wanted` operands, the result and
the operands, and returns the *pullback*: a function from the upstream to those operands' cotangents.
What the pullback closes over is all that stays in memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

from minigrad.backends import PYTHON_NUMBERS, Array
from minigrad.backends.metadata import BOOL
from minigrad.core.constants import keep
from minigrad.core.primitive import Contraction, Elementwise, Linear, Partial, Reduction
from minigrad.core.sparse import Selected
from minigrad.core.tracer import library, snapshot
from minigrad.ops.contract import terms
from minigrad.ops.elementwise import cast
from minigrad.ops.reduce import keep_axes
from minigrad.transforms import selection
from minigrad.transforms.selection import Derivative, scale

Pullback = Callable[[Any], Sequence[Any]]


def reads(partial: Partial, own: Sequence[int], y: Array, args: Sequence[Array]) -> list[Array]:
    """The values that a partial derivative reads, in the result's precision. Masks stay boolean."""
    values = []
    for n in partial.reads:
        if n == len(args):
            x = y
        elif type(x := args[n]) in PYTHON_NUMBERS:
            x = library(y).number(x, BOOL if type(x) is bool else y.dtype)
        elif x.dtype != y.dtype and x.dtype != BOOL:
            x = cast(x, y.dtype)
        elif n not in own:
            x = keep(x)
        values.append(x)
    return values


def elementwise(op: Elementwise, wanted: list[int], y: Array, args: list[Array], params: Any) -> Pullback:
    partials: Any = op.partials  # Those that are `None`, for masks and counts, are never wanted.
    if len(wanted) == 1:  # Most steps of most programs, so it is spelled out without the loops.
        rule, read = partial = partials[wanted[0]]
        values = reads(partial, wanted, y, args) if read else ()
        return lambda upstream: (scale(upstream, rule(*values)),)
    steps = []
    for n in wanted:
        steps.append((partials[n].rule, reads(partials[n], wanted, y, args) if partials[n].reads else ()))

    def pullback(upstream: Derivative) -> list[Derivative]:
        cotangents = []  # Before Python 3.12 a comprehension would cost a call, at every step of every walk.
        for slope, operands in steps:
            cotangents.append(scale(upstream, slope(*operands)))
        return cotangents

    return pullback


def linear(op: Linear, wanted: list[int], y: Array, args: list[Array], params: Any) -> Pullback:
    before = [x.shape for x in args] if op.variadic else args[0].shape
    indices = [] if op.variadic else [snapshot(array) for array in args[1:]]

    def transpose(d: Derivative) -> list[Any]:
        found = op.transpose(d, before, *indices, **params)
        return [found[n] for n in wanted] if op.variadic else [found]

    def pullback(upstream: Derivative) -> list[Any]:
        if type(upstream) is not Selected or op.picks:
            return transpose(upstream)
        # The transpose moves the mask just as it moves the numbers.
        values, masks = transpose(selection.dense(upstream)), transpose(selection.full_mask(upstream))
        return list(map(selection.reached, values, masks))

    return pullback


def contraction(op: Contraction, wanted: list[int], y: Array, args: list[Array], params: Any) -> Pullback:
    *letters, result = terms(params["spec"])
    steps = [
        (args[1 - n] if 1 - n in wanted else keep(args[1 - n]), f"{result},{letters[1 - n]}->{letters[n]}")
        for n in wanted
    ]
    return lambda upstream: [selection.contract(op, upstream, other, spec) for other, spec in steps]


def reduction(op: Reduction, wanted: list[int], y: Array, args: list[Array], params: Any) -> Pullback:
    (x,), axis, keepdims = args, params["axis"], params["keepdims"]

    def pullback(upstream: Derivative) -> list[Derivative]:
        spread = selection.broadcast(upstream if keepdims else selection.expand(upstream, axis), x)
        return [scale(spread, op.partial(keep_axes(y, axis, keepdims), x, axis))]

    return pullback
