"""Forward mode: every value carries its tangent along, and each operation updates both. Nothing is stored."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from minigrad.backends import Array
from minigrad.backends.metadata import BOOL, quietly
from minigrad.core.primitive import Contraction, Elementwise, General, Linear, Primitive, Reduction
from minigrad.core.sparse import Selected
from minigrad.core.tracer import Trace
from minigrad.numpy_api.traced import TracedArray
from minigrad.ops.contract import terms
from minigrad.ops.reduce import keep_axes
from minigrad.ops.shape import broadcast_to, filled
from minigrad.transforms import nans, selection
from minigrad.transforms.pullbacks import reads
from minigrad.transforms.reverse import transposed
from minigrad.transforms.selection import Derivative, dense, scale

Tangents = Sequence[Derivative | None]
"""One for each operand. A constant has `None`."""


class ForwardTracer(TracedArray):
    def __init__(self, owner: Trace, value: Array, tangent: Derivative) -> None:
        self.owner = owner
        self.value = value
        self.tangent = tangent


class ForwardTrace(Trace):
    differentiates = True
    orders = 1

    def new(self, value: Array, tangent: Derivative | None) -> Array:
        if tangent is None or value.dtype.kind != "f":
            return value
        found = selection.value_of(tangent)
        if found.dtype != value.dtype:
            tangent = selection.cast(tangent, value.dtype)
        if found.shape != value.shape:
            tangent = selection.broadcast(tangent, value)
        return ForwardTracer(self, value, tangent)

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        values = [x.value if self.owns(x) else x for x in args]
        y = op(*values, **params)
        if not op.differentiable:
            return y
        tangents = [x.tangent if self.owns(x) else None for x in args]
        pushforward = PUSHFORWARDS[type(op)]
        if nans.watchers:
            pushforward = nans.watch_forward_mode(pushforward)
        with quietly():
            tangent = pushforward(op, tangents, y, values, params)
        return tuple(map(self.new, y, tangent)) if op.multiple else self.new(y, tangent)


def _elementwise(op: Elementwise, tangents: Tangents, y: Array, args: list[Array], params: Any) -> Derivative:
    own = [n for n, tangent in enumerate(tangents) if tangent is not None]
    pairs = [(tangents[n], partial) for n in own if (partial := op.partials[n]) is not None]
    terms = [scale(tangent, partial.rule(*reads(partial, own, y, args))) for tangent, partial in pairs]
    return reduce(selection.add, [selection.broadcast(term, y) for term in terms])


def _linear(op: Linear, tangents: Tangents, y: Array, args: list[Array], params: Any) -> Derivative:
    count = len(args) if op.variadic else 1
    given = [_nothing(x, y) if d is None else d for d, x in zip(tangents[:count], args, strict=False)]
    tangent = op(*map(dense, given), *args[count:], **params)
    if not op.pads and not any(type(d) is Selected for d in given):
        return tangent
    return selection.reached(tangent, op(*map(selection.full_mask, given), *args[count:], **params))


def _nothing(x: Array, y: Array) -> Selected:
    return Selected(broadcast_to(filled(0, (), y.dtype, y), x.shape), filled(False, (), BOOL, y), clean=True)


def _contraction(op: Contraction, tangents: Tangents, y: Array, args: list[Array], params: Any) -> Derivative:
    *letters, result = terms(params["spec"])
    products = [
        selection.contract(op, tangent, args[1 - n], f"{letters[n]},{letters[1 - n]}->{result}")
        for n, tangent in enumerate(tangents)
        if tangent is not None
    ]
    return reduce(selection.add, products)


def _reduction(op: Reduction, tangents: Tangents, y: Array, args: list[Array], params: Any) -> Derivative:
    axis, keepdims = params["axis"], params["keepdims"]
    partial = op.partial(keep_axes(y, axis, keepdims), args[0], axis)
    return selection.sum_over(scale(tangents[0], partial), axis, keepdims)


def _general(op: General, tangents: Tangents, y: Any, args: list[Array], params: Any) -> Any:
    def pull(upstreams: list[Array]) -> Sequence[Array]:
        assert op.vjp is not None
        return op.vjp(upstreams if op.multiple else upstreams[0], y, *args, **params)

    if op.jvp is not None:
        tangent = op.jvp([dense(d) for d in tangents], y, *args, **params)
        found = tangent if op.multiple else [tangent]
    else:
        found = transposed(pull, y if op.multiple else [y], tangents)
    found = selection.by_blocks(op, tangents, found, params, forward=True)
    return found if op.multiple else found[0]


PUSHFORWARDS: dict[type, Callable[..., Any]] = {
    Elementwise: _elementwise,
    Linear: _linear,
    Contraction: _contraction,
    Reduction: _reduction,
    General: _general,
}
