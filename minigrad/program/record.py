"""Records a program by running a function on real values and writing down each primitive that it calls."""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from minigrad.backends import Array
from minigrad.core.constants import keep
from minigrad.core.primitive import Primitive
from minigrad.core.tracer import Trace, Tracer, snapshot
from minigrad.numpy_api import registry
from minigrad.numpy_api.traced import TracedArray
from minigrad.program.program import Atom, Equation, Program, Var
from minigrad.source import Line, is_users, replay, user_line


class RecordedTracer(TracedArray):
    def __init__(self, owner: Trace, value: Array, var: Var) -> None:
        self.owner = owner
        self.value = value
        self.variable = var


def _called(op: Primitive, params: dict[str, Any]) -> str:
    """The user's name for this step: the outermost NumPy function or layer under way, or else `op`'s."""
    name = getattr(params.get("rule") or params.get("function"), "name", op.name)
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame):
        if frame.f_code is registry.call.__code__:
            name = frame.f_locals["name"].removeprefix("scipy.special.")
        elif frame.f_code is replay.__code__ and frame.f_locals["equation"].op is op:
            return frame.f_locals["equation"].called
        elif frame.f_globals.get("__name__") == "minigrad.nn":
            name = frame.f_code.co_name
        frame = frame.f_back
    return name


class RecordTrace(Trace):
    """Records the path that the given values take: Python's `if` and `while` see them, and leave no mark."""

    may_peek = False
    orders = 1  # The program may be differentiated when it is replayed.

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Var] = []
        self.equations: list[Equation] = []
        self._smooth: set[Var] = set()  # The variables that vary smoothly with the inputs.

    def __exit__(self, *error: Any) -> None:
        self.equations = []  # A custom rule in them may hold our tracers, which would close a cycle.
        super().__exit__(*error)

    def new(self, value: Array) -> RecordedTracer:
        """Add an input."""
        var = Var(value.shape, value.dtype)
        self.inputs.append(var)
        self._smooth.add(var)
        return RecordedTracer(self, snapshot(value), var)

    def atom(self, x: Array) -> Atom:
        return x.variable if self.owns(x) else keep(x)

    def line(self) -> Line:
        return user_line()

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        y = op(*[x.value if self.owns(x) else x for x in args], **params)
        results = [RecordedTracer(self, x, Var(x.shape, x.dtype)) for x in (y if op.multiple else [y])]
        inputs, outputs = [self.atom(x) for x in args], [x.variable for x in results]
        equation = Equation(op.recorded(), inputs, params, outputs, self.line(), _called(op, params))
        self.equations.append(equation)
        if op.differentiable and any(isinstance(atom, Var) and atom in self._smooth for atom in inputs):
            self._smooth.update(outputs)
        return tuple(results) if op.multiple else results[0]

    def surrender(self, tracer: Tracer, use: str, advice: str) -> Array:
        # Under `grad`, the result of a comparison or of `stop_gradient` is a plain array. So it may be here.
        assert isinstance(tracer, RecordedTracer)
        if tracer.variable in self._smooth:
            return super().surrender(tracer, use, advice)
        return snapshot(tracer.value)

    def program(self, outputs: Sequence[Array]) -> Program:
        return Program(self.inputs, self.equations, [self.atom(y) for y in outputs])
