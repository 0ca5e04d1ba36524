"""One step of reverse mode, for each kind of primitive.

Each function here runs in the forward pass. It gets the positions of the `wanted` operands, the result and
the operands, and returns the *pullback*: a function from the upstream to those operands' cotangents.
What the pullback holds is all that stays in memory. It is a `partial` of tuples, since a closure and its
lists would give Python's cycle collector three times as much to look through.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from minigrad.backends import HOST, HOST_TYPES, PYTHON_NUMBERS, Array
from minigrad.backends.metadata import BOOL
from minigrad.core.constants import keep
from minigrad.core.primitive import Contraction, Elementwise, Linear, Partial, Reduction, Rule
from minigrad.core.sparse import Selected
from minigrad.core.tracer import library, snapshot
from minigrad.ops.contract import terms
from minigrad.ops.elementwise import cast
from minigrad.ops.reduce import keep_axes
from minigrad.transforms import selection
from minigrad.transforms.selection import Derivative, contract, scale

Pullback = Callable[[Any], Sequence[Any]]


def reads(derivative: Partial, own: Sequence[int], y: Array, args: Sequence[Array]) -> tuple[Array, ...]:
    """The values that a partial derivative reads, in the result's precision. Masks stay boolean."""
    values: tuple[Array, ...] = ()
    for n in derivative.reads:
        if n == len(args):
            x = y
        elif type(x := args[n]) in PYTHON_NUMBERS:
            xp = HOST if type(y) in HOST_TYPES else library(y)
            x = xp.number(x, BOOL if type(x) is bool else y.dtype)
        elif x.dtype is not y.dtype and x.dtype != y.dtype and x.dtype != BOOL:
            x = cast(x, y.dtype)
        elif n not in own:
            x = keep(x)
        values += (x,)
    return values


def elementwise(op: Elementwise, wanted: list[int], y: Array, args: list[Array], params: Any) -> Pullback:
    if op.constant_slopes:
        return _of_constant_slopes(op, *wanted)
    partials: Any = op.partials  # Those that are `None`, for masks and counts, are never wanted.
    if len(wanted) == 1:  # Most steps of most programs, so it is spelled out without the loop.
        rule, read = only = partials[wanted[0]]
        return partial(_times_slope, rule, reads(only, wanted, y, args) if read else ())
    steps: list[Any] = []
    for n in wanted:
        steps += partials[n].rule, reads(partials[n], wanted, y, args)
    return partial(_times_slopes, *steps)


def _times_slope(rule: Rule, values: Sequence[Array], upstream: Derivative) -> tuple[Derivative]:
    return (scale(upstream, rule(*values)),)


def _times_slopes(*steps_and_upstream: Any) -> list[Derivative]:
    """Takes a rule and its values for each operand, and then the upstream."""
    upstream, cotangents = steps_and_upstream[-1], []
    for n in range(0, len(steps_and_upstream) - 1, 2):
        cotangents.append(scale(upstream, steps_and_upstream[n](*steps_and_upstream[n + 1])))
    return cotangents


@cache
def _of_constant_slopes(op: Any, *wanted: int) -> Pullback:
    """Sums and differences read nothing, so all of their steps can share one pullback."""
    slopes = [op.constant_slopes[n] for n in wanted]
    if set(slopes) == {1}:
        return lambda upstream: (upstream,) * len(slopes)
    return lambda upstream: [scale(upstream, slope) for slope in slopes]


def linear(op: Linear, wanted: list[int], y: Array, args: list[Array], params: Any) -> Pullback:
    if op.variadic:
        return partial(_transpose, op, wanted, ([x.shape for x in args],), params)
    return partial(_transpose, op, (), (args[0].shape, *map(snapshot, args[1:])), params)


def _transpose(
    op: Linear, wanted: Sequence[int], given: tuple[Any, ...], params: Any, upstream: Derivative
) -> list[Any]:
    """`given` is the operand's shape, followed by any index arrays."""
    if type(upstream) is Selected and not op.picks:
        # The transpose moves the mask just as it moves the numbers.
        parts = selection.dense(upstream), selection.full_mask(upstream)
        return list(map(selection.reached, *[_transpose(op, wanted, given, params, d) for d in parts]))
    found = op.transpose(upstream, *given, **params)
    return [found[n] for n in wanted] if op.variadic else [found]


def contraction(op: Contraction, wanted: list[int], y: Array, args: list[Array], params: Any) -> Pullback:
    specs = _transposed_specs(params["spec"])
    if len(wanted) == 1:
        return partial(_contract_with, op, ((keep(args[1 - wanted[0]]), specs[wanted[0]]),))
    return partial(_contract_with, op, ((args[1], specs[0]), (args[0], specs[1])))


def _contract_with(
    op: Contraction, steps: Sequence[tuple[Array, str]], upstream: Derivative
) -> list[Derivative]:
    cotangents = []  # Before Python 3.12 a comprehension would cost a call, at every step of every walk.
    for other, spec in steps:
        cotangents.append(contract(op, upstream, other, spec))
    return cotangents


@lru_cache(maxsize=4096)
def _transposed_specs(spec: str) -> tuple[str, str]:
    """For each operand, the contraction of the upstream with the other one that gives its cotangent."""
    a, b, result = terms(spec)
    return f"{result},{b}->{a}", f"{result},{a}->{b}"


def reduction(op: Reduction, wanted: list[int], y: Array, args: list[Array], params: Any) -> Pullback:
    (x,), axis, keepdims = args, params["axis"], params["keepdims"]

    def pullback(upstream: Derivative) -> list[Derivative]:
        spread = selection.broadcast(upstream if keepdims else selection.expand(upstream, axis), x)
        return [scale(spread, op.partial(keep_axes(y, axis, keepdims), x, axis))]

    return pullback
