"""Applies a linear function to every unit vector of a space, as many at a time as memory allows.

`vmap` over n unit vectors makes each intermediate array n times as large, and nobody knows beforehand how
large those are. So we begin with all of them, look at each operation before it runs, and start again with
fewer if its result would be too large. A small problem never notices.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import prod
from typing import Any

from minigrad.backends import PYTHON_NUMBERS, Array
from minigrad.backends.metadata import Shape, broadcast_shapes
from minigrad.core.primitive import Contraction, Elementwise, Linear, Primitive
from minigrad.core.sparse import Selected
from minigrad.core.tracer import Tracer, layers, library
from minigrad.numpy_api.convert import beside
from minigrad.ops.contract import terms
from minigrad.ops.elementwise import cast
from minigrad.ops.index import gather
from minigrad.ops.shape import concatenate, reshape, stack
from minigrad.transforms.vmap import MappedTracer, MapTrace, running_maps

_ROOM_ON_HOST, _ROOM_ON_DEVICE = 2**21, 2**26
"""The entries that one intermediate array may have. A GPU needs large arrays to be busy."""

_FEW = 32
"""So many unit vectors are taken at once without looking: they cost no more than 32 gradients."""

LinearFunction = Callable[[list[Selected]], Sequence[Array]]


def examples(*values: Array) -> int:
    """How many arrays a value made from these stands for, under all of their vmaps."""
    return prod(max(trace.size, 1) for trace in layers(*values) if isinstance(trace, MapTrace))


class _TooWide(BaseException):
    """Not an `Exception`, because it has to get past the `except` clauses in the user's function."""


class _BoundedTrace(MapTrace):
    """A vmap that gives up rather than make an array of more than `room` entries."""

    def __init__(self, size: int, room: int) -> None:
        super().__init__(size)
        self.room = room
        self.fitting = size  # How many unit vectors would have fitted.

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        if len(args) > 1 or "shape" in params:  # No other result is larger than its operand.
            copies = self.size if len(running_maps) == 1 else examples(*args)
            if (entries := copies * _entries(op, args, params)) > self.room:
                self.fitting = max(self.size * self.room // entries, 1)
                raise _TooWide
        return super().process(op, args, params)


def _entries(op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> int:
    """The size of the result for one example; or, if that is hard to tell, of the largest operand."""
    if "shape" in params:
        return prod(params["shape"])
    shapes: list[Shape] = [x.shape for x in args if type(x) not in PYTHON_NUMBERS]
    if isinstance(op, Elementwise):
        if not shapes[0] or not shapes[-1] or shapes[0] == shapes[-1]:  # Usual, and quick to tell.
            shapes = [max(shapes[0], shapes[-1]), *shapes[1:-1]]
        return prod(broadcast_shapes(*shapes) if len(shapes) > 1 else shapes[0])
    if isinstance(op, Contraction):
        a, b, result = terms(params["spec"])
        sizes = dict(zip(a + b, shapes[0] + shapes[1]))
        return prod([sizes[letter] for letter in result])
    if op is gather:
        return prod(broadcast_shapes(*shapes[1:]) + shapes[0][len(shapes) - 1 :])
    return (sum if isinstance(op, Linear) else max)(map(prod, shapes))


class _Block:
    """One result for all the unit vectors of one array, put together from chunks."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.count = shape, 0
        self.parts: list[Array] = []
        self.whole: Array = None

    def add(self, part: Array) -> None:
        xp, start = library(part), self.count
        self.count += part.shape[0]
        if start and start == self.count:  # An empty chunk is of use only as the first, to show the shape.
            return
        if self.parts or isinstance(part, Tracer) or xp.exact:
            if self.whole is not None and not self.parts:
                self.parts.append(self.whole[:start])
            self.parts.append(part)
            return
        # Plain chunks are written into place. Joining them at the end would take twice the memory.
        if self.whole is None:
            self.whole = xp.empty((prod(self.shape), *part.shape[1:]), part.dtype)
        self.whole[start : self.count] = part

    def joined(self) -> Array:
        rows = concatenate(*self.parts, axis=0) if self.parts else self.whole
        self.parts, self.whole = [], None
        return reshape(rows, shape=self.shape + rows.shape[1:])


def on_basis(
    linear: LinearFunction, arrays: Sequence[Array], near: Sequence[Array] = (), one_by_one: bool = False
) -> list[list[Array]]:
    """Apply `linear` to each unit vector of the space of `arrays`.

    `result[j][i]` is `linear`'s j-th result, with the axes of `arrays[i]` in front. A unit vector *selects*
    its entry, so an infinite slope in one place leaves the Jacobian's other entries alone.
    """
    xp = library(*arrays, *near)
    room = _ROOM_ON_HOST if xp.on_host else _ROOM_ON_DEVICE
    *starts, total = 0, *accumulate(x.size for x in arrays)

    def on_one(masks: Sequence[Array]) -> Sequence[Array]:
        return linear([Selected(cast(mask, x.dtype), mask, True) for mask, x in zip(masks, arrays)])

    blocks: list[list[_Block]] = []
    done = 0
    most = total if total <= _FEW else max(room // total, 1)
    while True:
        count = min(most, total - done)
        rows = xp.arange(done, done + count)[:, None]
        masks = [
            (rows == xp.arange(start, start + x.size)).reshape((count, *x.shape))
            for start, x in zip(starts, arrays)
        ]
        trace = MapTrace(count) if total <= _FEW or count == 1 else _BoundedTrace(count, room)
        try:
            if one_by_one:
                ys = [stack(column) for column in zip(*map(on_one, zip(*masks)))]
            else:
                with trace:
                    mapped = [MappedTracer(trace, mask) for mask in masks]
                    ys = [trace.unwrap(beside(y, rows)) for y in on_one(mapped)]
        except _TooWide:
            if not isinstance(trace, _BoundedTrace) or trace.fitting == count:  # An outer Jacobian gave up.
                raise
            most = min(trace.fitting, count // 2)  # At least by half, so that there are few false starts.
            continue
        if count == total:
            return [
                [reshape(y[n : n + x.size], shape=x.shape + y.shape[1:]) for n, x in zip(starts, arrays)]
                for y in ys
            ]
        blocks = blocks or [[_Block(x.shape) for x in arrays] for _ in ys]
        for y, row in zip(ys, blocks):
            for block, start, x in zip(row, starts, arrays):
                block.add(y[max(start - done, 0) : max(start + x.size - done, 0)])
        done += count
        if done == total:
            return [[block.joined() for block in row] for row in blocks]
