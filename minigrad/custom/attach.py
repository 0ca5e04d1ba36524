"""Gives finished results a derivative of our choosing. Everything in this package is built on this.

The results are computed first, from constants. Then `attach` passes them through every transform as one
operation, which leaves their values alone and answers each question about a derivative by calling a `Rule`.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from minigrad.backends import Array
from minigrad.blocks import Block, Temporarily
from minigrad.core.constants import keep
from minigrad.core.primitive import Primitive
from minigrad.core.sparse import Selected
from minigrad.core.tracer import Trace, layers, settle, snapshot
from minigrad.ops.index import all_batched
from minigrad.program.program import Equation
from minigrad.transforms import selection
from minigrad.transforms.forward import PUSHFORWARDS
from minigrad.transforms.pullbacks import Pullback
from minigrad.transforms.reverse import PULLBACKS
from minigrad.transforms.selection import Derivative
from minigrad.transforms.vmap import BATCHERS, MappedTracer, MapTrace

Arrays = Sequence[Array]
Derivatives = Sequence[Derivative | None]


class Rule:
    """The derivative of one call. `ys` and `args` are its results and operands, as the asker sees them."""

    name: str

    def pull(self, upstreams: Derivatives, ys: Arrays, args: Arrays) -> Derivatives:
        """A cotangent for each operand. Here and below, `None` means zero."""
        raise NotImplementedError

    def push(self, tangents: Derivatives, ys: Arrays, args: Arrays) -> Derivatives:
        """A tangent for each result."""
        raise NotImplementedError

    def again(self, args: Arrays) -> Arrays:
        """The whole call once more, on other operands, for a program that is being replayed."""
        raise NotImplementedError

    def lasting(self) -> "Rule | None":
        """A rule whose `again` needs nothing from the present run, if there is one."""
        return None


class _Attach(Primitive):
    """`op(*results, *operands, rule=..., count=len(results))` gives the results."""

    differentiable = True

    def recorded(self) -> Primitive:
        return custom_call

    def staged(self, equation: Equation) -> Equation:
        rule = equation.params["rule"].lasting()
        if rule is None:
            return equation
        return without_body(replace(equation, params=equation.params | {"rule": rule}))


class _CustomCall(Primitive):
    """How `attach` stands in a program. A rule holds values of its own run, so a replay makes a new one."""

    differentiable = True

    def __call__(self, *args: Array, **params: Any) -> Any:
        return tuple(params["rule"].again(args[params["count"] :]))


_attach = _Attach("custom", define=lambda xp, *args, rule, count: args[:count], multiple=True, listed=False)
custom_call = _CustomCall("custom", define=_attach.define, multiple=True, listed=False)


def without_body(equation: Equation) -> Equation:
    """A custom call is recorded with its body's results in front of its operands. A replay ignores those."""
    if equation.op is not custom_call:
        return equation
    inputs = equation.inputs[equation.params["count"] :]
    return replace(equation, inputs=inputs, params=equation.params | {"count": 0})


def attach(rule: Rule, ys: Arrays, args: Arrays) -> list[Array]:
    """`ys`, which no derivative may be tracking yet, as a function of `args` with the derivative `rule`."""
    if not layers(*ys, *args):
        return list(ys)
    # The rule keeps the results, so the caller gets copies.
    return [snapshot(y) for y in _attach(*ys, *args, rule=rule, count=len(ys))]


class _ClosedHere(threading.local):
    """Stands for `Trace.closed`, and is true in some threads only: others may go on using the trace."""

    closed = False

    def __bool__(self) -> bool:
        return self.closed


def closed_for_now(traces: Sequence[Trace]) -> Block:
    """Within the block, in this thread, the tracers of these traces act as the values beneath them."""
    flags = []
    for trace in traces:
        if not trace.closed:
            trace.closed = flag = vars(trace).setdefault("_closed_here", _ClosedHere())
            flags.append(flag)

    def put(closed: bool) -> None:
        for flag in flags:
            flag.closed = closed

    return Temporarily(lambda: put(True), lambda: put(False))


def _pullback(op: Primitive, wanted: list[int], ys: Arrays, values: list[Array], params: Any) -> Pullback:
    rule, count = params["rule"], params["count"]
    args = [x if n in wanted else keep(x) for n, x in enumerate(values[count:], start=count)]

    def pullback(upstreams: Derivatives) -> Derivatives:
        found = rule.pull(upstreams, [settle(y) for y in ys], [settle(x) for x in args])
        return [found[n - count] for n in wanted]

    return pullback


def _pushforward(op: Primitive, tangents: Derivatives, ys: Arrays, values: list[Array], params: Any) -> Any:
    return params["rule"].push(tangents[params["count"] :], ys, values[params["count"] :])


class MappedRule(Rule):
    """A rule written for one example, applied to all: `vmap` must batch the rule as well as the body."""

    def __init__(self, rule: Rule, trace: MapTrace, batched: Sequence[bool]) -> None:
        self.rule, self.trace, self.batched, self.name = rule, trace, batched, rule.name

    def _mapped(
        self, method: Callable[..., Derivatives], *lists: tuple[Derivatives, Sequence[bool] | None]
    ) -> list[Any]:
        """`method` on one example of each list. Beside a list are its batched flags, or `None` for all."""
        # What the rule closes over belongs to a vmap that may be long over. A new one takes its place.
        with MapTrace(self.trace.size) as trace, closed_for_now([self.trace]), self.trace.succeeded_by(trace):
            given = [
                [_hidden(trace, x) if batched is None or batched[n] else x for n, x in enumerate(values)]
                for values, batched in lists
            ]
            return [_shown(trace, x) for x in method(*given)]

    def pull(self, upstreams: Derivatives, ys: Arrays, args: Arrays) -> Derivatives:
        found = self._mapped(self.rule.pull, (upstreams, None), (ys, None), (args, self.batched))
        # An operand that all examples shared gets the sum of their cotangents.
        pairs = zip(found, self.batched)
        return [d if has or d is None else selection.sum_over(d, (0,), keepdims=False) for d, has in pairs]

    def push(self, tangents: Derivatives, ys: Arrays, args: Arrays) -> Derivatives:
        return self._mapped(self.rule.push, (tangents, self.batched), (ys, None), (args, self.batched))

    def again(self, args: Arrays) -> Arrays:
        return self._mapped(self.rule.again, (args, self.batched))

    def lasting(self) -> Rule | None:
        rule = self.rule.lasting()
        return rule and MappedRule(rule, self.trace, self.batched)


def _hidden(trace: MapTrace, x: Any) -> Any:
    if type(x) is Selected:
        return Selected(_hidden(trace, x.value), _hidden(trace, selection.full_mask(x)), x.clean)
    return None if x is None else MappedTracer(trace, x)


def _shown(trace: MapTrace, x: Any) -> Any:
    if type(x) is Selected:
        return Selected(_shown(trace, x.value), _shown(trace, selection.full_mask(x)), x.clean)
    return None if x is None else trace.unwrap(settle(x))


def _batch(trace: MapTrace, op: Primitive, values: list[Array], batched: list[bool], params: Any) -> Any:
    count = params["count"]
    ys = all_batched(values, batched)[:count]
    return op(*ys, *values[count:], rule=MappedRule(params["rule"], trace, batched[count:]), count=count)


PULLBACKS[_Attach], PUSHFORWARDS[_Attach], BATCHERS[_Attach] = _pullback, _pushforward, _batch
