"""Turns a Python function into a program that is right for any values of its inputs.

So Python may not look at a value, and whatever traced values the function closes over become extra inputs.
Shapes and dtypes are found by running each operation, on a *sample* of the real values where that is safe.
It is not safe in a branch, which may be invalid or endless for the values at hand. A branch is recorded on
a batch of no examples: every operation then gives the right shape, and none has a number to fail on.
"""

import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from minigrad.backends import Array
from minigrad.backends.metadata import quietly
from minigrad.core.constants import keep_compact
from minigrad.core.primitive import Primitive
from minigrad.core.scope import Scope, open_scopes, without_scopes
from minigrad.core.tracer import Tracer, innermost, library, snapshot
from minigrad.core.tree import Tree
from minigrad.errors import ExpiredValueError, LostDerivativeError, UnsupportedError
from minigrad.ops.index import nonzero
from minigrad.program.program import Atom, Program, Var
from minigrad.program.record import RecordedTracer, RecordTrace
from minigrad.source import NOWHERE, Line, user_frame
from minigrad.transforms.boundary import Flat, flat, standing_for
from minigrad.transforms.variable import Variable
from minigrad.transforms.vmap import MappedTracer, MapTrace

_STATIC = " For a size or a switch that rarely changes, give jit static_argnums."


def sample(x: Array) -> Array | None:
    """A plain array that `x` stands for: under `vmap`, the first example, if there is one."""
    plain = innermost(x)
    mapped = plain.shape[: len(plain.shape) - len(x.shape)]
    if 0 in mapped:
        return None
    return plain[(0,) * len(mapped)] if mapped else plain


class Captured(NamedTuple):
    original: Any
    """The tracer or Variable that the function reached."""
    value: Array
    placeholder: Array


class StagingTrace(RecordTrace, Scope):
    swaps_tracers = stages = True
    situation = "This branch or loop body is recorded once for all values"
    way_out = "Return it from the branch, or put it in the loop's carry."

    def __init__(self, sampled: bool = False) -> None:
        self.no_examples = MapTrace(0)
        super().__init__()
        self.sampled = sampled
        outer = [scope for scope in open_scopes() if isinstance(scope, StagingTrace)]
        self._caller: int | None = outer[-1]._caller if outer else None  # The frame that called jit or save.
        self.captured: dict[int, Captured] = {}  # By the original's identity.
        self._one_at_a_time = threading.RLock()

    def __exit__(self, *error: Any) -> None:
        # The placeholders point back at us, and a cycle would keep the captured values alive.
        self.captured = {key: entry._replace(placeholder=None) for key, entry in self.captured.items()}
        super().__exit__(*error)
        # `np.zeros(n)` swallows our error, and raises one that does not say what to do.
        if type(error[1]) is TypeError and "integer, got 'Traced(" in str(error[1]):
            *_, (frame, number) = traceback.walk_tb(error[2])
            line = Line(frame.f_code.co_filename, number)
            raise self._refusal("a size", line).with_traceback(error[2]) from None

    def line(self) -> Line:
        line, frame = super().line(), user_frame()
        return NOWHERE if id(frame) == self._caller and line.number == frame.f_lineno else line

    def placeholder(self, like: Array) -> RecordedTracer:
        """A new input, with the shape, dtype and device of `like`."""
        value = sample(like) if self.sampled else None
        if value is None:
            value = MappedTracer(self.no_examples, library(like).zeros((0, *like.shape), like.dtype))
        self.inputs.append(Var(like.shape, like.dtype))
        return RecordedTracer(self, value, self.inputs[-1])

    def swap(self, original: Any, value: Array) -> Array:
        if isinstance(value, Tracer):
            if value.owner.closed or value.owner.level >= self.no_examples.level:
                return value
        elif not (self.compiles and isinstance(original, Variable)):
            return value
        if id(original) not in self.captured:
            placeholder = standing_for(value, self.placeholder(value))
            self.captured[id(original)] = Captured(original, snapshot(value), placeholder)
        found = self.captured[id(original)].placeholder
        return found._twin() if isinstance(original, Variable) else found  # `+=` on a read stays local.

    def atom(self, x: Array) -> Atom:
        return x.variable if self.owns(x) else keep_compact(x)

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        if op is nonzero:
            raise UnsupportedError(
                f"{self.situation}, but a boolean mask or np.nonzero gives a result whose length depends on "
                "them. Keep the shape fixed: write np.where(mask, x, 0) in place of x[mask]."
            )
        # Opaque code is run again at each call, so what it reads is none of the recording's business.
        with self._one_at_a_time, without_scopes(), quietly():
            # The function may share out its work, and in those threads no scope has swapped anything.
            args = tuple(self.swap(x, x) if isinstance(x, Tracer) else x for x in args)
            y = super().process(op, args, params)
            self.equations[-1] = op.staged(self.equations[-1])
        if any(self.owns(x) and self.no_examples.owns(x.value) for x in args):
            for x in y if op.multiple else [y]:  # A loop over no examples may hand its constant start back.
                x.value = MappedTracer(self.no_examples, self.no_examples.unwrap(x.value))
        return y

    def reveal(self, tracer: Tracer, use: str) -> NoReturn:
        raise self._refusal(use)

    def _refusal(self, use: str, line: Line | None = None) -> LostDerivativeError:
        return LostDerivativeError(
            f"{self.situation}, so Python cannot use this one for {use}. Use mg.cond, mg.while_loop or "
            f"np.where, and index a plain array with mg.at(a)[i].get().{_STATIC * self.compiles}",
            line,
        )

    def surrender(self, tracer: Tracer, use: str, advice: str) -> NoReturn:
        raise LostDerivativeError(
            f"{self.situation}, so this one cannot become a plain value (by {use}), even after "
            f"mg.stop_gradient.{_STATIC * (self.compiles and tracer.weak)} Return it, and convert it "
            f"outside. Or, in place of\n{advice}"
        )

    def release(self, tracer: Tracer) -> NoReturn:
        raise ExpiredValueError(
            f"This value escaped from a recording, where it was only a placeholder. {self.way_out}"
        )


class CompilingTrace(StagingTrace):
    """The recording behind `jit` and `save`. It outlives this call, so Variables become inputs too."""

    compiles = True
    situation = "Under jit or save a function is recorded once for all values"
    way_out = (
        "Return it from the function that jit or save records. If a primitive closes over it, or a custom "
        "function whose rule needs plain arrays, pass it to that as an argument."
    )

    def __init__(self) -> None:
        super().__init__(sampled=True)
        self._caller = id(user_frame())


class Staged(NamedTuple):
    program: Program
    """Its inputs are the function's own, followed by the `captured` values."""
    captured: list[Array]
    outputs: Flat
    """Placeholders, good for their structure, shapes and dtypes only."""


def stage(
    f: Callable[[list[Array]], Tree],
    like: Sequence[Array] = (),
    weak: Sequence[bool] = (),
    trace: StagingTrace | None = None,
) -> Staged:
    """Record `f`, which takes a list of arrays shaped as `like`; `weak` marks the Python numbers."""
    with trace or StagingTrace() as trace:
        inputs = [trace.placeholder(x) for x in like]
        for x, is_number in zip(inputs, weak):
            x.weak = is_number
        with trace.opened():
            outputs = flat(f(inputs), "the result")
            program = trace.program(outputs.arrays).pruned()
    return Staged(program, [entry.value for entry in trace.captured.values()], outputs)
