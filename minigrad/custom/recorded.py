"""Turns a custom function into two programs, so that its rule survives `jit` and `save`.

The *body* gives the results, and then the values that the rule closes over. The *rule* takes those, the
results and the upstreams. A replay puts the two together as a custom function again, so it has the
derivatives, and the refusals, of the original at every order.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from minigrad.backends import Array
from minigrad.blocks import holding
from minigrad.core.scope import compiling
from minigrad.core.tracer import Tracer, is_recorded, is_staged, layers, settle, snapshot
from minigrad.core.tree import flatten
from minigrad.custom.attach import Arrays, Rule
from minigrad.custom.calls import Call, refuse_keywords
from minigrad.custom.probing import same_values
from minigrad.custom.rule import CustomRule
from minigrad.errors import ArgumentError, UnsupportedError
from minigrad.program.program import Program, Var
from minigrad.staging.trace import StagingTrace, sample

_DEEPEST = 16
"""How many different custom functions may follow one another, each called by the rule of the one before."""


class UnrepeatableError(ArgumentError):
    """The results would come from one run of a body, and their derivatives from another."""


class RecordedFunction(Rule):
    """Its operands are the call's `count` own, followed by the traced values that it closed over."""

    body: Program
    rule: Program
    answered: list[int]
    """The operands whose gradients `rule` gives. The others get none."""

    def __init__(self, name: str, count: int, results: int, keywords: dict[int, str]) -> None:
        self.name, self.count, self.results, self.keywords = name, count, results, keywords

    def again(self, args: Arrays) -> Arrays:
        refuse_keywords(self.name, self.keywords, args)
        args = [snapshot(x) if isinstance(x, Tracer) else x for x in args[: len(self.body.inputs)]]
        call = Call(self.name, tuple(args[: self.count]), {})
        return flatten(_Replay(self, call, args[self.count :]).apply(call.operands))[0]

    def run(self, captured: Arrays, *operands: Array) -> tuple[tuple[Array, ...], Callable[..., Any]]:
        values = self.body(*operands, *captured)
        return tuple(values[: self.results]), partial(self._pull, *values[self.results :])

    def _pull(self, *saved_and_upstreams: Array, output: Arrays) -> tuple[Array | None, ...]:
        found = dict(zip(self.answered, self.rule(*saved_and_upstreams, *output)))
        return tuple(found.get(n) for n in range(self.count))


class _Replay(CustomRule):
    def __init__(self, function: RecordedFunction, call: Call, captured: Arrays) -> None:
        super().__init__(partial(function.run, captured), call)
        self.function, self.captured = function, captured

    def _closed_over(self, operands: Arrays, ys: Arrays) -> list[Array]:
        return _for_recorder(self, self.captured, operands)

    def again(self, args: Arrays) -> Arrays:
        return self.function.again(args)

    def lasting(self) -> Rule:
        return self.function


def _for_recorder(rule: CustomRule, captured: Arrays, operands: Arrays) -> list[Array]:
    """Closed-over values as operands for the newest recording, of which no later derivative need hear."""
    if not captured or not is_recorded(*captured, *operands):
        return []
    level = max(trace.level for trace in layers(*captured, *operands) if not trace.may_peek)
    found = []
    for x in map(settle, captured):
        while isinstance(x, Tracer) and x.owner.differentiates and x.owner.level > level:
            x = settle(x.value)
        found.append(x)
    rule.traces.update(layers(*found))
    return found


_UnderWay = tuple[Any, RecordedFunction, StagingTrace, list[int]]
"""A call's key, its function and trace, and how many values had been captured at each call of itself."""

_under_way: ContextVar[tuple[_UnderWay, ...]] = ContextVar("under_way", default=())
"""The unfinished recordings, to which a rule that calls its own function leads back."""


class RecordingRule(CustomRule):
    """A call that also writes its function down, if `jit` or `save` is recording."""

    function: RecordedFunction | None = None
    failure: Exception | None = None
    """Why it could not. `jit` then keeps the Python function, to call it again; `save` has to raise."""

    def lasting(self) -> Rule | None:
        return self.function

    def _closed_over(self, operands: Arrays, ys: Arrays) -> list[Array]:
        if not compiling() or not is_staged(*operands, *ys):
            return []
        try:
            self.function, captured = self._recorded(operands, ys)
        except Exception as error:
            # The outermost call answers for the whole chain.
            if _under_way.get() or isinstance(error, UnrepeatableError):
                raise
            self.failure = error.with_traceback(None)
            return []
        return _for_recorder(self, captured, operands)

    def _recorded(self, operands: Arrays, ys: Arrays) -> tuple[RecordedFunction, list[Array]]:
        call = self.call
        kinds = [(x.shape, x.dtype) for x in operands]
        others = [(type(x), x) if isinstance(x, int | str) else id(x) for x in call.others]
        key = (self.body, call.structure, others, call.was_python, kinds)
        for earlier, function, trace, counts in _under_way.get():
            if earlier == key:
                counts.append(len(trace.captured))
                return function, [settle(entry.original) for entry in list(trace.captured.values())]
        if len(_under_way.get()) >= _DEEPEST:
            raise UnsupportedError(
                f"Its rule calls another custom function, whose rule calls another, over {_DEEPEST} deep. "
                "Let the chain lead back to a function that is in it already, or end in plain NumPy."
            )

        function, counts = RecordedFunction(self.name, len(operands), len(ys), call.keywords), []
        twin = CustomRule(self.body, call, self.variables)
        with (
            StagingTrace(sampled=True) as trace,
            holding(_under_way, (*_under_way.get(), (key, function, trace, counts))),
        ):
            args, upstreams, outputs = (list(map(trace.placeholder, xs)) for xs in (operands, ys, ys))
            given = [x.variable for x in upstreams + outputs]
            with trace.opened():
                twin.run = twin.run_body(args, snapshot)
                results, split = list(map(trace.atom, twin.run.outputs.arrays)), len(trace.equations)
                # Under vmap `ys` may be rounded differently, so it takes a third run to be sure.
                again = twin.run.outputs.arrays
                if _differ(again, ys) and _differ(again, twin.run_body(args, snapshot).outputs.arrays):
                    raise UnrepeatableError(
                        f"The body of `{self.name}` gave another result when it was run again, as jit and "
                        "save must do to record its rule. If it draws random numbers or changes something, "
                        "do that outside and pass the outcome in."
                    )
                found = twin.call_rule(upstreams, outputs, args)
                function.answered = [n for n, d in enumerate(found) if d is not None]
                answers, equations = [trace.atom(found[n]) for n in function.answered], trace.equations
        if any(count != len(trace.captured) for count in counts):
            raise UnsupportedError(
                "Its rule calls the function itself and also closes over a traced value. "
                "Pass that value as an argument."
            )
        rule = Program(given, equations[split:], answers).pruned()
        saved = _free_variables(rule)
        inputs = [var for var in trace.inputs if var not in given]
        function.body = Program(inputs, equations[:split], results + saved).pruned()
        function.rule = Program(saved + given, rule.equations, answers)
        return function, [entry.value for entry in trace.captured.values()]


def _differ(first: Arrays, second: Arrays) -> bool:
    pairs = zip(map(sample, first), map(sample, second))
    return any(a is not None and b is not None and not same_values(a, b) for a, b in pairs)


def _free_variables(program: Program) -> list[Var]:
    """The variables that `program` reads, but neither takes nor computes."""
    known = {*program.inputs, *(var for equation in program.equations for var in equation.outputs)}
    read: Sequence[Any] = [x for equation in program.equations for x in equation.inputs] + program.outputs
    return list(dict.fromkeys(x for x in read if isinstance(x, Var) and x not in known))
