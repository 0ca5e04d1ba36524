"""Turns a Python function into a sub-program, without computing anything.

Control flow needs this when its predicate differs from example to example: a branch may be invalid, or
endless, for the examples that do not take it. So the function is recorded on a batch of no examples. Every
operation then gives the right shape, and none has a number to fail on. What the function closes over becomes
extra inputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from minigrad.backends import Array
from minigrad.core.primitive import Primitive
from minigrad.core.scope import Scope
from minigrad.core.sparse import Selected
from minigrad.core.tracer import Tracer, layers, library, snapshot
from minigrad.core.tree import Tree
from minigrad.errors import ExpiredValueError, LostDerivativeError
from minigrad.ops.shape import zeros_like
from minigrad.program.program import Program
from minigrad.program.record import RecordTrace
from minigrad.transforms import selection
from minigrad.transforms.boundary import Flat, flat, standing_for
from minigrad.transforms.forward import PUSHFORWARDS
from minigrad.transforms.linearize import Reverse, forward
from minigrad.transforms.pullbacks import Pullback
from minigrad.transforms.reverse import PULLBACKS
from minigrad.transforms.vmap import BATCHERS, MappedTracer, MapTrace

Routine = Callable[..., Sequence[Array]]
"""From arrays to arrays, and closed: it reads no traced value but its arguments."""


class StagingTrace(RecordTrace, Scope):
    swaps_tracers = True

    def __init__(self) -> None:
        self.nothing = MapTrace(0)
        super().__init__()
        # By identity: the original, its value, our tracer.
        self.captured: dict[int, tuple[Any, Array, Array]] = {}

    def placeholder(self, like: Array) -> Tracer:
        return self.new(MappedTracer(self.nothing, library(like).zeros((0, *like.shape), like.dtype)))

    def swap(self, original: Any, value: Array) -> Array:
        if not isinstance(value, Tracer) or value.owner.level >= self.nothing.level:
            return value
        if id(original) not in self.captured:
            self.captured[id(original)] = (
                original,
                snapshot(value),
                standing_for(value, self.placeholder(value)),
            )
        return self.captured[id(original)][2]

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        y = super().process(op, args, params)
        for x in y if op.multiple else [y]:  # A loop over no examples may hand its constant start back.
            x.value = MappedTracer(self.nothing, self.nothing.unwrap(x.value))
        return y

    def reveal(self, tracer: Tracer, use: str) -> NoReturn:
        raise LostDerivativeError(
            "This branch or loop body is recorded once for all examples, "
            f"so Python cannot use its values for {use}. Use mg.cond, mg.while_loop or np.where, "
            "and index a plain array with mg.at(a)[i].get()."
        )

    def surrender(self, tracer: Tracer, use: str, advice: str) -> NoReturn:
        raise LostDerivativeError(
            "This branch or loop body is recorded once for all examples, "
            f"so its values cannot become plain ones (by {use}). In place of\n{advice}"
        )

    def release(self, tracer: Tracer) -> NoReturn:
        raise ExpiredValueError(
            "This value escaped from a recorded branch or loop body, where it was only a placeholder. "
            "Return it from the branch, or put it in the loop's carry."
        )


class Staged(NamedTuple):
    program: Program
    """Its inputs are the function's own, followed by the `captured` values."""
    captured: list[Array]
    outputs: Flat
    """Placeholders, good for their structure, shapes and dtypes only."""


def stage(f: Callable[[list[Array]], Tree], like: Sequence[Array] = (), weak: Sequence[bool] = ()) -> Staged:
    """Record `f`, which takes a list of arrays shaped as `like`; `weak` marks the Python numbers."""
    with StagingTrace() as trace:
        inputs = [trace.placeholder(x) for x in like]
        for x, is_number in zip(inputs, weak):
            x.weak = is_number
        with trace.opened():
            outputs = flat(f(inputs), "the result")
            program = trace.program(outputs.arrays).pruned()
    return Staged(program, [entry[1] for entry in trace.captured.values()], outputs)


def is_staged(*values: Array) -> bool:
    return any(isinstance(trace, StagingTrace) for trace in layers(*values))


class Nested(Primitive):
    """An equation that holds a routine: `op(*arrays, routine=...)`.

    Given real values, the routine just runs, and the transforms see its steps. It stays in one piece only
    while an outer function is being staged; each transform then wraps it in a transformed routine.
    """

    differentiable = True

    def __init__(self, name: str) -> None:
        super().__init__(name, define=lambda xp, *args, routine: routine(*args), multiple=True, listed=False)

    def __call__(self, *args: Array, **params: Any) -> Any:
        return super().__call__(*args, **params) if is_staged(*args) else tuple(params["routine"](*args))


def _packed(derivatives: Sequence[Any], like: Sequence[Array]) -> list[Array]:
    """Derivatives as plain operands, a value and a mask for each, so that selections survive the trip."""
    found = [
        Selected(zeros_like(x), zeros_like(x) != 0, True) if d is None else d
        for d, x in zip(derivatives, like)
    ]
    return [part for d in found for part in (selection.dense(d), selection.full_mask(d))]


def _unpacked(arrays: Sequence[Array]) -> list[Any]:
    return [selection.select(value, mask) for value, mask in zip(arrays[::2], arrays[1::2])]


def _of_wanted(routine: Routine, args: Sequence[Array], wanted: list[int]) -> tuple[Routine, Flat]:
    def restricted(chosen: list[Array]) -> list[Array]:
        new = dict(zip(wanted, chosen))
        return list(routine(*[new.get(n, x) for n, x in enumerate(args)]))

    return restricted, flat([args[n] for n in wanted], "the operands")


def _pullback(op: Nested, wanted: list[int], ys: Any, values: list[Array], params: Any) -> Pullback:
    values, count = [snapshot(x) for x in values], len(values)

    def pulled(*arrays: Array) -> list[Array]:
        restricted, inputs = _of_wanted(params["routine"], arrays[:count], wanted)
        return _packed(
            Reverse(restricted, inputs).pull(_unpacked(arrays[count:]), True, masks=True), inputs.arrays
        )

    return lambda upstreams: _unpacked(op(*values, *_packed(upstreams, ys), routine=pulled))


def _pushforward(op: Nested, tangents: Sequence[Any], ys: Any, values: list[Array], params: Any) -> Any:
    wanted, count = [n for n, d in enumerate(tangents) if d is not None], len(values)

    def pushed(*arrays: Array) -> list[Array]:
        restricted, inputs = _of_wanted(params["routine"], arrays[:count], wanted)
        outputs, found = forward(restricted, inputs, _unpacked(arrays[count:]), masks=True)
        return _packed(found, outputs.arrays)

    given = _packed([tangents[n] for n in wanted], [values[n] for n in wanted])
    return _unpacked(op(*values, *given, routine=pushed))


def _batch(outer: MapTrace, op: Nested, values: list[Array], batched: list[bool], params: Any) -> Any:
    def mapped(*arrays: Array) -> list[Array]:
        with MapTrace(outer.size) as trace:
            ys = params["routine"](*[MappedTracer(trace, x) if has else x for x, has in zip(arrays, batched)])
            return [trace.unwrap(y) for y in ys]

    return op(*values, routine=mapped)


PULLBACKS[Nested], PUSHFORWARDS[Nested], BATCHERS[Nested] = _pullback, _pushforward, _batch
