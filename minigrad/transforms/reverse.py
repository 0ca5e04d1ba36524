"""Reverse mode: write each operation in a list as it runs, then walk the list backwards.

Running order already is a topological order, so there is no recursion and no sorting. A node keeps only
what its rule will read. Cotangents live in the walk, not on the values, so a second walk starts clean.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minigrad.backends import HOST, HOST_TYPES, Array
from minigrad.backends.metadata import quietly
from minigrad.core.constants import keep
from minigrad.core.primitive import Contraction, Elementwise, General, Linear, Primitive, Reduction
from minigrad.core.sparse import Piece, Selected
from minigrad.core.tracer import Trace
from minigrad.numpy_api.traced import TracedArray
from minigrad.ops.shape import zeros_like
from minigrad.transforms import nans, pullbacks, selection
from minigrad.transforms.pullbacks import Pullback
from minigrad.transforms.selection import Derivative

Node = tuple[Pullback | None, Sequence[int], Any, Any]
"""(pullback, the numbers of the nodes that it sends cotangents to, shape, dtype). Inputs have no pullback."""


class ReverseTracer(TracedArray):
    def __init__(self, owner: Trace, value: Array, node: int) -> None:
        self.owner = owner
        self.value = value
        self.node = node


class ReverseTrace(Trace):
    differentiates = True
    orders = 1

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []

    def new(
        self, value: Array, pullback: Pullback | None = None, parents: Sequence[int] = ()
    ) -> ReverseTracer:
        nodes, node = self.nodes, (pullback, parents, value.shape, value.dtype)
        n = len(nodes)
        nodes.append(node)
        # Another thread may have got in first: the function is free to share out its work.
        return ReverseTracer(self, value, n if nodes[n] is node else _position(nodes, node, n))

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        values: list[Array] = []
        wanted, parents, run = [], [], op.on_host
        for arg in args:
            if type(arg) is ReverseTracer and arg.owner is self:
                wanted.append(len(values))
                parents.append(arg.node)
                arg = arg.value
            if type(arg) not in HOST_TYPES:  # Another trace, or a device, has yet to see the operation.
                run = op
            values.append(arg)
        if not op.differentiable:
            return op(*values, **params)
        y = run(*values, **params)
        pullback = PULLBACKS[type(op)](op, wanted, y, values, params)
        if nans.watchers:
            pullback = nans.watch_both_ways(op, values, y, pullback)
        if not op.multiple:
            return self.new(y, pullback, tuple(parents))  # The collector need not track a tuple of integers.
        # One node for the operation, whose cotangent is a list, and then one for each result.
        node, n = (pullback, parents, None, len(y)), len(self.nodes)
        self.nodes.append(node)
        whole = [_position(self.nodes, node, n)]
        return tuple(self.new(x, _into_slot(n), whole) if x.dtype.kind == "f" else x for n, x in enumerate(y))

    def detached(self) -> "ReverseTrace":
        """Move the finished record to a trace without tracers, so that it goes when its holder does.

        Otherwise a loss that was kept for plotting would keep its whole record, and a rule that holds a
        tracer would close a reference cycle.
        """
        record = ReverseTrace()
        record.nodes, self.nodes = self.nodes, []
        return record

    def backward(
        self,
        seeds: Iterable[tuple[int, Derivative]],
        wanted: Sequence[int],
        last_time: bool,
        masks: bool = False,
    ) -> list[Derivative | None]:
        """The cotangents of the nodes `wanted`, from those of the nodes in `seeds`. `None` means zero.

        On the `last_time`, each node lets go of its values once it is passed.
        With `masks`, the results may be `Selected`.
        """
        nodes = self.nodes
        sums: Any = _Sums(nodes, masks)
        if nans.watchers:
            sums = nans.WatchedSums(sums)
        found: dict[int, Derivative] = dict.fromkeys(wanted)
        with quietly():
            for n, upstream in seeds:
                sums.add(n, upstream)
            for n in range(len(nodes) - 1, -1, -1):
                upstream = sums.take(n)
                pullback, parents, _, _ = nodes[n]
                if last_time:
                    nodes.pop()
                if upstream is None:
                    continue
                if n in found:
                    found[n] = upstream if masks else selection.dense(upstream)
                if pullback is not None:
                    for parent, cotangent in zip(parents, pullback(upstream)):
                        if cotangent is not None:
                            sums.add(parent, cotangent)
        return [found[n] for n in wanted]


def _position(nodes: list[Node], node: Node, start: int) -> int:
    return next(n for n in range(start, len(nodes)) if nodes[n] is node)


def _into_slot(slot: int) -> Pullback:
    return lambda upstream: [(slot, upstream)]


class _Sums:
    """The running total of each node's cotangent. A value that was used twice gets two contributions."""

    def __init__(self, nodes: list[Node], masks: bool) -> None:
        self.nodes = nodes
        self.masks = masks
        self.totals: list[Any] = [None] * len(nodes)
        self.pieces: dict[int, list[Piece]] = {}
        self.owned: set[int] = set()  # Totals that we allocated, and so may add into.

    def add(self, n: int, d: Any) -> None:
        pullback, _, shape, dtype = self.nodes[n]
        total = self.totals[n]
        if total is None and type(d) in HOST_TYPES and d.dtype is dtype and d.shape == shape:
            self.totals[n] = d  # By far the most common case: the first contribution, and it fits.
            return
        if shape is None:  # An operation with several results, whose number stands in place of a dtype.
            self.totals[n] = total or [None] * dtype
            self.totals[n][d[0]] = d[1]
            return
        if type(d) is Piece:
            self.pieces.setdefault(n, []).append(d)
            return
        if type(d) is Selected and pullback is None and not self.masks:
            d = selection.dense(d)  # An input passes nothing on, so its mask has done its work.
        value = d.value if type(d) is Selected else d
        if value.shape != shape:
            d = selection.unbroadcast(d, shape)
        if value.dtype != dtype:
            d = selection.cast(d, dtype)
        if total is None:
            self.totals[n] = d
        elif type(d) is type(total) is HOST.ndarray and n in self.owned:
            total += d
        else:
            self.totals[n] = total = selection.add(total, d)
            if shape and type(total) is HOST.ndarray:
                self.owned.add(n)

    def take(self, n: int) -> Any:
        if n in self.pieces:
            pullback, _, shape, _ = self.nodes[n]
            is_partial = self.totals[n] is None or type(self.totals[n]) is Selected
            with_mask = is_partial and (pullback is not None or self.masks)
            self.add(n, selection.assemble(self.pieces.pop(n), shape, with_mask))
        total, self.totals[n] = self.totals[n], None
        return total


def transposed(
    linear: Callable[..., Any], like: Sequence[Array | None], upstreams: Sequence[Derivative]
) -> list[Any]:
    """Apply the transpose of a linear function, which is its reverse derivative at any point.

    `linear` takes a list of arrays shaped as `like`, with `None` where that has it, and returns a list.
    """
    with ReverseTrace() as trace:
        inputs = [None if x is None else trace.new(zeros_like(x)) for x in like]
        outputs = zip(linear(inputs), upstreams, strict=True)
        seeds = [(y.node, upstream) for y, upstream in outputs if upstream is not None and trace.owns(y)]
    found = iter(trace.backward(seeds, [x.node for x in inputs if x is not None], last_time=True, masks=True))
    return [None if x is None else next(found) for x in inputs]


def _general(op: General, wanted: list[int], y: Any, args: list[Array], params: dict[str, Any]) -> Pullback:
    args = [x if n in wanted else keep(x) for n, x in enumerate(args)]

    def pullback(upstream: Any) -> list[Derivative]:
        upstreams = upstream if op.multiple else [upstream]
        if op.vjp is not None:
            plain = [selection.dense(d) for d in upstreams]
            found = op.vjp(plain if op.multiple else plain[0], y, *args, **params)
        else:
            found = transposed(push, [x if n in wanted else None for n, x in enumerate(args)], upstreams)
        found = selection.by_blocks(op, upstreams, found, params, forward=False)
        return [found[n] for n in wanted]

    def push(tangents: list[Array]) -> Sequence[Array]:
        assert op.jvp is not None
        tangent = op.jvp(tangents, y, *args, **params)
        return tangent if op.multiple else [tangent]

    return pullback


PULLBACKS: dict[type, Callable[..., Pullback]] = {
    Elementwise: pullbacks.elementwise,
    Linear: pullbacks.linear,
    Contraction: pullbacks.contraction,
    Reduction: pullbacks.reduction,
    General: _general,
}
