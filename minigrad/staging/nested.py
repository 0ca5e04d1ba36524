"""Equations that hold a routine, such as a loop, and what each transform makes of one.

The derivative of a routine is another routine, which runs the first one under that transform. So a loop
stays one equation at every order, however many steps it takes.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigrad.backends import Array
from minigrad.backends.metadata import BOOL
from minigrad.core.primitive import Primitive
from minigrad.core.scope import compiling
from minigrad.core.sparse import Selected
from minigrad.core.tracer import is_inspected, is_staged, settle, snapshot
from minigrad.errors import NeedsValuesError
from minigrad.ops.shape import broadcast_to, filled, zeros_like
from minigrad.program.program import Program
from minigrad.transforms import selection
from minigrad.transforms.boundary import Flat, flat
from minigrad.transforms.forward import PUSHFORWARDS
from minigrad.transforms.linearize import Reverse, forward
from minigrad.transforms.pullbacks import Pullback
from minigrad.transforms.reverse import PULLBACKS
from minigrad.transforms.selection import Derivative
from minigrad.transforms.vmap import BATCHERS, MappedTracer, MapTrace

Routine = Any
"""A callable from arrays to a list of arrays. It is closed: it reads no traced value but its arguments."""


class Nested(Primitive):
    """An equation that holds a routine: `op(*arrays, routine=...)`.

    Given real values, the routine just runs, and the transforms see its steps. It stays in one piece only
    while an outer function is being staged. `decides` says that its steps depend on the values.
    """

    differentiable = True

    def __init__(self, name: str, decides: bool = False) -> None:
        super().__init__(name, define=lambda xp, *args, routine: routine(*args), multiple=True, listed=False)
        self.decides = decides

    def __call__(self, *args: Array, **params: Any) -> Any:
        args = tuple(map(settle, args))
        if is_staged(*args):
            if not is_inspected(*args):
                return super().__call__(*args, **params)
            if self.decides:
                raise NeedsValuesError(
                    f"The batch index has to be followed through each step of this {self.name}, but in a "
                    "recording the steps are not known. Write mg.vmap(mg.grad(f)) in place of mg.Batch."
                )
        return tuple(params["routine"](*args))


run_switch, run_while = Nested("switch", decides=True), Nested("while_loop", decides=True)
run_scan, run_checkpoint = Nested("scan"), Nested("checkpoint")
NESTED = {op.name: op for op in (run_switch, run_while, run_scan, run_checkpoint)}


# Derivatives travel as plain operands. A layout says, for each one, how many operands it takes.
ABSENT, DENSE, MASKED = 0, 1, 2
Layout = tuple[int, ...]


def packed(derivatives: Sequence[Derivative | None], full_masks: bool = True) -> tuple[list[Array], Layout]:
    """Without `full_masks`, a mask keeps its own shape, which may be much smaller than its value's."""
    arrays, layout = [], []
    for d in derivatives:
        if d is None:
            layout.append(ABSENT)
        elif type(d) is Selected:
            arrays += [selection.dense(d), selection.full_mask(d) if full_masks else d.mask]
            layout.append(MASKED)
        else:
            arrays.append(d)
            layout.append(DENSE)
    return arrays, tuple(layout)


def unpacked(arrays: Sequence[Array], layout: Layout) -> list[Derivative | None]:
    rest = iter(arrays)
    derivatives: list[Derivative | None] = []
    for kind in layout:
        if kind == MASKED:
            value, mask = next(rest), next(rest)
            derivatives.append(selection.select(value, mask))
        else:
            derivatives.append(next(rest) if kind == DENSE else None)
    return derivatives


def all_masked(derivatives: Sequence[Derivative | None], like: Sequence[Array]) -> list[Array]:
    """Which results exist may depend on the path that is taken, so each gets a value and a mask."""
    arrays = []
    for d, x in zip(derivatives, like, strict=True):
        if d is None:
            d = Selected(zeros_like(x), broadcast_to(filled(False, (), BOOL, x), x.shape), True)
        arrays += [selection.dense(d), selection.full_mask(d)]
    return arrays


def restricted(routine: Routine, args: Sequence[Array], wanted: Sequence[int]) -> tuple[Routine, Flat]:
    """The routine as a function of a list of its `wanted` operands, and those operands."""

    def of_wanted(chosen: list[Array]) -> list[Array]:
        new = dict(zip(wanted, chosen))
        return list(routine(*[new.get(n, x) for n, x in enumerate(args)]))

    return of_wanted, flat([args[n] for n in wanted], "the operands")


class Pulled(NamedTuple):
    """Takes a routine's operands and then its upstreams. Gives the cotangents of the `wanted` operands."""

    routine: Routine
    wanted: tuple[int, ...]
    layout: Layout

    def __call__(self, *arrays: Array) -> list[Array]:
        split = len(arrays) - sum(self.layout)
        f, inputs = restricted(self.routine, arrays[:split], self.wanted)
        found = Reverse(f, inputs).pull(unpacked(arrays[split:], self.layout), last_time=True, masks=True)
        return all_masked(found, inputs.arrays)


class Pushed(NamedTuple):
    """Takes a routine's operands and then their tangents. Gives the tangents of its results."""

    routine: Routine
    layout: Layout

    def __call__(self, *arrays: Array) -> list[Array]:
        split = len(self.layout)
        f, inputs = restricted(self.routine, arrays[:split], range(split))
        outputs, found = forward(f, inputs, unpacked(arrays[split:], self.layout), masks=True)
        return all_masked(found, outputs.arrays)


class Mapped(NamedTuple):
    """A routine for `size` examples, which lie along axis 0 of the `batched` operands and of each result."""

    routine: Routine
    size: int
    batched: tuple[bool, ...]

    def __call__(self, *arrays: Array) -> list[Array]:
        with MapTrace(self.size) as trace:
            ys = self.routine(*[MappedTracer(trace, x) if has else x for x, has in zip(arrays, self.batched)])
            return [trace.unwrap(y) for y in ys]


def programs_in(routine: Routine) -> list[Program]:
    if isinstance(routine, list | tuple):
        return [program for part in routine for program in programs_in(part)]
    return [routine] if isinstance(routine, Program) else []


SHORTCUTS: dict[tuple[type, type], Callable[..., Sequence[Array] | None]] = {}
"""For some transforms of some routines, a way to the same results that compiles to quicker code."""


def _derived(op: Nested, routine: Pulled | Pushed, arrays: list[Array]) -> Sequence[Array]:
    shortcut = SHORTCUTS.get((type(routine), type(routine.routine)))
    found = shortcut(routine, arrays) if shortcut and compiling() and not is_inspected(*arrays) else None
    return op(*arrays, routine=routine) if found is None else found


def _pullback(op: Nested, wanted: list[int], ys: Any, values: list[Array], params: Any) -> Pullback:
    values = [snapshot(x) for x in values]

    def pullback(upstreams: Sequence[Derivative | None]) -> list[Derivative | None]:
        given, layout = packed(upstreams)
        found = _derived(op, Pulled(params["routine"], tuple(wanted), layout), [*values, *given])
        return unpacked(found, (MASKED,) * len(wanted))

    return pullback


def _pushforward(op: Nested, tangents: Sequence[Any], ys: Any, values: list[Array], params: Any) -> Any:
    given, layout = packed(tangents)
    return unpacked(_derived(op, Pushed(params["routine"], layout), [*values, *given]), (MASKED,) * len(ys))


def _batch(trace: MapTrace, op: Nested, values: list[Array], batched: list[bool], params: Any) -> Any:
    return op(*values, routine=Mapped(params["routine"], trace.size, tuple(batched)))


PULLBACKS[Nested], PUSHFORWARDS[Nested], BATCHERS[Nested] = _pullback, _pushforward, _batch
