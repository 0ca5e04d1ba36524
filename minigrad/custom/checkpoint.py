"""`mg.checkpoint`: save memory by running a function again in place of storing what it computed."""

import threading
from collections.abc import Callable
from typing import Any

from minigrad.backends import Array, backend_of
from minigrad.core.constants import keep
from minigrad.core.primitive import Primitive
from minigrad.core.scope import Scope, compiling
from minigrad.core.tracer import (
    Trace,
    Tracer,
    is_differentiated,
    is_inspected,
    is_recorded,
    layers,
    settle,
    snapshot,
)
from minigrad.core.tree import Tree, flatten, tree_map
from minigrad.custom.attach import Arrays, Derivatives, Rule, attach
from minigrad.custom.probing import agreement, constant
from minigrad.errors import ArgumentError
from minigrad.numpy_api.convert import is_weak
from minigrad.numpy_api.traced import TracedArray
from minigrad.source import name_of
from minigrad.staging.nested import run_checkpoint
from minigrad.staging.trace import StagingTrace, stage
from minigrad.transforms.boundary import Flat, as_results, flat, standing_for
from minigrad.transforms.linearize import Reverse, forward
from minigrad.transforms.variable import Variable
from minigrad.transforms.wrapping import named_after


class _ForgetfulTracer(TracedArray):
    def __init__(self, owner: Trace, value: Array) -> None:
        self.owner = owner
        self.value = value


class _FirstRun(Trace, Scope):
    """Reverse mode that stores nothing, and notes each value from outside as the function first uses it."""

    differentiates = swaps_tracers = True
    orders = 1

    def __init__(self) -> None:
        super().__init__()
        # By identity: the original, its value, our tracer.
        self.used: dict[int, tuple[Any, Array, Array]] = {}
        self.thread = threading.get_ident()
        self.used_elsewhere: set[float] = set()  # The levels of the traces that other threads have worked on.

    def overhear(self, original: Any) -> None:
        if threading.get_ident() != self.thread:
            self.used_elsewhere.add(original.owner.level)

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        y = op(*[x.value if self.owns(x) else x for x in args], **params)
        if not op.differentiable:
            return y
        results = [
            _ForgetfulTracer(self, x) if x.dtype.kind == "f" else x for x in (y if op.multiple else [y])
        ]
        return tuple(results) if op.multiple else results[0]

    def swap(self, original: Any, value: Array) -> Array:
        tracked = is_differentiated(value) and value.owner.level < self.level
        if id(original) not in self.used and (tracked or isinstance(original, Variable)):
            shown = standing_for(value, _ForgetfulTracer(self, constant(value))) if tracked else value
            self.used[id(original)] = (original, snapshot(value), shown)
        return self.used[id(original)][2] if id(original) in self.used else value


class _Substitute(Scope):
    swaps_tracers = True

    def __init__(self, originals: list[Any], values: Arrays) -> None:
        self.values = {
            id(original): standing_for(original, x._twin()) if isinstance(x, Tracer) else x
            for original, x in zip(originals, values)
        }

    def swap(self, original: Any, value: Array) -> Array:
        return self.values.get(id(original), value)


class _Recompute(Rule):
    """The operands are all the tracked values that the function used, however it reached them."""

    def __init__(self, name: str, run: Callable[[], Flat], originals: list[Any]) -> None:
        self.name, self.run, self.originals = name, run, originals

    def again(self, args: Arrays) -> Arrays:
        with _Substitute(self.originals, args).opened():
            return self.run().arrays

    def _of_operands(self, args: Arrays) -> tuple[Callable[[Arrays], Arrays], Flat]:
        return self.again, flat(list(args[: len(self.originals)]), "the arguments")

    def _check(self, outputs: Flat, ys: Arrays) -> None:
        message = (
            f"The checkpointed function `{self.name}` gave another result when it was run again, so its "
            "derivative would belong to another function. Draw random numbers outside it, and pass in "
            "anything that changes afterwards, such as a loop variable that a lambda closes over."
        )
        if [y.shape for y in outputs.arrays] != [y.shape for y in ys]:
            raise ArgumentError(message)
        for same in map(agreement, outputs.arrays, ys):
            backend_of(same).require(same, ArgumentError, message)

    def pull(self, upstreams: Derivatives, ys: Arrays, args: Arrays) -> Derivatives:
        run = Reverse(*self._of_operands(args))
        self._check(run.outputs, ys)
        return [*run.pull(upstreams, last_time=True, masks=True), *[None] * (len(args) - len(self.originals))]

    def push(self, tangents: Derivatives, ys: Arrays, args: Arrays) -> Derivatives:
        outputs, found = forward(*self._of_operands(args), tangents[: len(self.originals)], masks=True)
        self._check(outputs, ys)
        return found


def checkpoint(f: Callable[..., Tree]) -> Callable[..., Tree]:
    """`f`, with the same values and derivatives, but run again in the backward pass in place of being stored.

    Only its inputs and results stay in memory. It may close over values and Variables that are being
    differentiated. If the second run gives another result, because `f` draws random numbers, that raises.

    >>> import numpy as np, minigrad as mg
    >>> layers = mg.checkpoint(lambda x: np.sin(np.sin(np.sin(x))))
    >>> print(mg.grad(layers)(0.0))
    1.0
    """

    @named_after(f)
    def checkpointed(*args: Tree, **keywords: Tree) -> Tree:
        arguments = tree_map(_private, (args, keywords))
        tracers = [
            leaf for leaf in flatten(arguments)[0] if isinstance(leaf, Tracer) and type(leaf) is not Variable
        ]
        if compiling() and not is_inspected(*tracers):
            return _as_one_equation(lambda _: f(*arguments[0], **arguments[1]))
        if is_recorded(*tracers):  # The tools that read a program should see every step.
            return f(*args, **keywords)

        def run() -> Flat:
            given, named = tree_map(_private, arguments)
            return flat(f(*given, **named), f"the result of `{name_of(f)}`")

        with _FirstRun() as first, first.opened():
            outputs = run()
        ys = [settle(y) for y in outputs.arrays]
        originals = [original for original, _, _ in first.used.values()]
        values = [value for _, value, _ in first.used.values()]
        first.used.clear()  # Its tracers point back at it, and a cycle would keep their arrays alive.
        # If `f` hands a value from outside to another thread, a second run could not swap it there.
        is_shared = any(trace.level in first.used_elsewhere for trace in layers(*ys, *values))
        if is_shared or is_recorded(*ys, *values):
            return f(*args, **keywords)
        # Arguments that only vmap traces are operands too, so that the second run is mapped like the first.
        mapped = [x for x in tracers if not is_differentiated(x)]
        results = attach(_Recompute(name_of(f), run, originals), ys, [*values, *mapped])
        pairs = zip(outputs.leaves, results)
        return outputs.structure.build(standing_for(x, y) if isinstance(y, Tracer) else y for x, y in pairs)

    return checkpointed


def _as_one_equation(f: Callable[[Any], Tree]) -> Tree:
    """The backward pass of a routine runs that routine again, which is just what a checkpoint is for."""
    program, captured, outputs = stage(f, trace=StagingTrace(sampled=True))
    ys = run_checkpoint(*captured, routine=program)
    return outputs.structure.build(as_results(ys, list(map(is_weak, outputs.leaves))))


def _private(leaf: Any) -> Any:
    """An argument that neither the caller nor the function can change between the runs."""
    if isinstance(leaf, Variable) or not hasattr(leaf, "shape") or isinstance(leaf, type):
        return leaf
    copy = keep(leaf)
    return standing_for(leaf, copy) if isinstance(copy, Tracer) else copy
