"""A program that runs as generated code, and stays one operation under `grad`, `jvp` and `vmap`.

Each of those transforms makes another program out of it, which is recorded and compiled in turn, once.
Any other transform, such as the one behind `explain`, is given the equations one by one.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from minigrad.backends import HOST_TYPES, Array, backend_of
from minigrad.backends.metadata import quietly
from minigrad.compiler.host import HostWriter
from minigrad.compiler.simplify import simplified
from minigrad.core.constants import keep
from minigrad.core.primitive import General, Primitive
from minigrad.core.tracer import Trace, Tracer, layers, library, settle
from minigrad.errors import MinigradError
from minigrad.program.program import Equation, Program, Var, substituted
from minigrad.source import replay
from minigrad.staging.nested import Layout, Mapped, packed, programs_in, restricted, unpacked
from minigrad.staging.trace import CompilingTrace, stage
from minigrad.transforms import nans
from minigrad.transforms.forward import PUSHFORWARDS, ForwardTrace
from minigrad.transforms.linearize import Reverse, forward
from minigrad.transforms.pullbacks import Pullback
from minigrad.transforms.reverse import PULLBACKS, ReverseTrace
from minigrad.transforms.selection import Derivative
from minigrad.transforms.tape import TapeTrace
from minigrad.transforms.vmap import BATCHERS, MapTrace

Derivatives = Sequence[Derivative | None]

_MOST_DERIVED = 64
"""How many transformed programs one program keeps. `vmap` needs another for each number of examples."""


_NOT_TRIED = object()  # `None` stands for a program that could not be recorded.


class _Derived(NamedTuple):
    program: "Compiled"
    layout: Layout
    """Of its results."""


class Compiled(Program):
    def __init__(self, program: Program, name: str = "f", parameters: Sequence[str] = ()) -> None:
        super().__init__(program.inputs, program.equations, program.outputs)
        self.name, self.parameters = name, parameters or [f"x{n}" for n in range(len(self.inputs))]
        self._code: dict[tuple[bool, ...], tuple[Callable[..., Any], str]] = {}
        self._derived: dict[Hashable, _Derived | None] = {}
        # Forward mode learns only at its very end whether a derivative that does not exist was ever used.
        self._may_lack_derivative = any(
            isinstance(e.op, General) and e.op.vjp is None and e.op.core for e in self.equations
        )

    def code(self, arrays: Sequence[Array]) -> tuple[Callable[..., Any], str]:
        """The generated function, and its source, for the places where these plain arrays are."""
        on_device = tuple([type(x) not in HOST_TYPES for x in arrays])
        if on_device not in self._code:
            program = simplified(self)
            program.equations = [_with_compiled_steps(equation) for equation in program.equations]
            writer: Any = HostWriter()
            if any(on_device) or _holds_device_data(program):
                from minigrad.compiler.device import DeviceWriter

                writer = DeviceWriter(on_device)
            self._code[on_device] = writer.function(program, self.name, self.parameters)
        return self._code[on_device]

    def run(self, arrays: Sequence[Array]) -> Sequence[Array]:
        with quietly():
            return self.code(arrays)[0](*arrays)

    def step(self, equation: Equation, operands: list[Array]) -> Any:
        return replay(equation, operands)

    def replay(self, *arrays: Array) -> list[Array]:
        return super().__call__(*arrays)

    def __call__(self, *arrays: Array) -> Any:
        traces = layers(*arrays)
        if nans.watchers or library(*arrays).exact or not all(map(self._stays_whole, traces)):
            return self.replay(*arrays)
        return _call(*arrays, program=self)

    def _stays_whole(self, trace: Trace) -> bool:
        if type(trace) is MapTrace:
            return trace.size > 0
        return type(trace) in (ReverseTrace, TapeTrace, ForwardTrace) and not self._may_lack_derivative

    def derived(self, key: Hashable, f: Callable[..., Any], arrays: list[Array], known: range) -> Derivatives:
        """The derivatives from `f(*arrays)`, by compiled code.

        `f` replays this program, and returns its results and the derivatives. The `known` ones of `arrays`
        are those same results.
        """
        key = (key, *[(x.shape, x.dtype) for x in arrays])
        derived = self._derived.get(key, _NOT_TRIED)
        if derived is _NOT_TRIED:
            if len(self._derived) >= _MOST_DERIVED:
                self._derived.clear()
            derived = self._derived[key] = _record(self, f, arrays, known)
        if not isinstance(derived, _Derived):
            return f(*arrays)[1]
        return unpacked(derived.program(*arrays), derived.layout)


def _record(of: Compiled, f: Callable[..., Any], arrays: list[Array], known: range) -> _Derived | None:
    """`None` if `f` cannot be recorded, as a rule that calls SciPy cannot. It can still be run."""
    layouts: list[Layout] = []
    shortcuts: dict[Var, Var] = {}

    def packing(inputs: list[Array]) -> list[Array]:
        results, found = f(*inputs)
        for y, n in zip(results, known):  # What the first pass has computed need not be computed again.
            if trace.owns(y) and y.variable not in trace.inputs:
                shortcuts[y.variable] = inputs[n].variable
        flattened, layout = packed(found, full_masks=False)
        layouts.append(layout)
        return flattened

    try:
        program, captured, _ = stage(packing, arrays, trace=(trace := CompilingTrace()))
    except MinigradError:
        return None
    if captured:
        return None

    equations = [replace(e, inputs=substituted(e.inputs, shortcuts)) for e in program.equations]
    program = Program(program.inputs, equations, substituted(program.outputs, shortcuts)).pruned()
    return _Derived(Compiled(program, of.name), layouts[0])


def _compiled(value: Any) -> Any:
    if isinstance(value, Program):
        return Compiled(value)
    if isinstance(value, list):
        return list(map(_compiled, value))
    return value._make(map(_compiled, value)) if hasattr(value, "_make") else value


def _with_compiled_steps(equation: Equation) -> Equation:
    if "routine" not in equation.params:
        return equation
    return replace(equation, params={"routine": _compiled(equation.params["routine"])})


def _holds_device_data(program: Program) -> bool:
    atoms = [x for equation in program.equations for x in equation.inputs] + program.outputs
    inner = [p for equation in program.equations for p in programs_in(equation.params.get("routine"))]
    return not backend_of(*atoms).on_host or any(_holds_device_data(simplified(p)) for p in inner)


class _Call(Primitive):
    differentiable = True

    def __call__(self, *args: Array, **params: Any) -> Any:
        args = tuple(map(settle, args))
        is_traced = any(isinstance(x, Tracer) for x in args)
        return super().__call__(*args, **params) if is_traced else params["program"].run(args)


_call = _Call("jit", define=lambda xp, *args, program: program.run(args), multiple=True, listed=False)


def _pullback(op: Primitive, wanted: list[int], ys: Any, values: list[Array], params: Any) -> Pullback:
    program, count = params["program"], len(values)
    values = [x if n in wanted else keep(x) for n, x in enumerate(values)]
    known = range(count, count + len(ys))

    def pullback(upstreams: Derivatives) -> Derivatives:
        given, layout = packed(upstreams, full_masks=False)

        def pull(*arrays: Array) -> Any:
            run = Reverse(*restricted(program.replay, arrays[:count], wanted))
            seeds = unpacked(arrays[known.stop :], layout)
            return run.outputs.arrays, run.pull(seeds, last_time=True, masks=True)

        arrays = [settle(x) for x in (*values, *ys, *given)]
        return program.derived(("pull", *wanted, layout), pull, arrays, known)

    return pullback


def _pushforward(op: Primitive, tangents: Derivatives, ys: Any, values: list[Array], params: Any) -> Any:
    program, count = params["program"], len(values)
    given, layout = packed(tangents, full_masks=False)
    known = range(count, count + len(ys))

    def push(*arrays: Array) -> Any:
        f, inputs = restricted(program.replay, arrays[:count], range(count))
        outputs, found = forward(f, inputs, unpacked(arrays[known.stop :], layout), masks=True)
        return outputs.arrays, found

    return program.derived(("push", layout), push, [*values, *ys, *given], known)


def _batch(trace: MapTrace, op: Primitive, values: list[Array], batched: list[bool], params: Any) -> Any:
    program = params["program"]
    mapped = Mapped(program.replay, trace.size, tuple(batched))
    return program.derived(("map", *batched), lambda *arrays: ((), mapped(*arrays)), values, range(0))


PULLBACKS[_Call], PUSHFORWARDS[_Call], BATCHERS[_Call] = _pullback, _pushforward, _batch
