"""Turns programs into the tables of a file: its arrays, its programs and its custom functions."""

from typing import Any

import numpy as np

from minigrad.backends import PYTHON_NUMBERS, Array, backend_of
from minigrad.control.routines import Scan, Switch, While
from minigrad.core.constants import unstretched
from minigrad.custom.attach import MappedRule, Rule
from minigrad.custom.primitive import DeclaredRule, UserPrimitive
from minigrad.custom.recorded import RecordedFunction
from minigrad.custom.rule import Refusal
from minigrad.errors import FileError
from minigrad.program.program import Atom, Equation, Program, Var
from minigrad.saving.values import Slot, dtype_name, write_tree, write_value
from minigrad.staging.nested import Mapped, Pulled, Pushed, Routine

_ALIGNMENT = 64


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[dict[str, Any]] = []
        self.chunks: list[bytes] = []
        self.programs: list[dict[str, Any]] = []
        self.functions: list[RecordedFunction] = []
        self.primitives: dict[str, UserPrimitive] = {}
        self._size = 0
        self._array_numbers: dict[Any, int] = {}
        self._function_numbers: dict[RecordedFunction, int] = {}
        self._bodies: list[int] = []

    def tables(self) -> dict[str, Any]:
        functions = []
        # A rule may call its own function, so rules are written last. Each may add functions to the list.
        for function, body in zip(self.functions, self._bodies):
            functions.append(
                {
                    "name": function.name,
                    "operands": function.count,
                    "results": function.results,
                    "keywords": [list(pair) for pair in function.keywords.items()],
                    "body": body,
                    "rule": self.program(function.rule),
                    "answered": function.answered,
                }
            )
        return {"arrays": self.arrays, "programs": self.programs, "functions": functions}

    def array(self, x: Array) -> int:
        """Equal arrays are stored once, and a broadcast array as the entries that it repeats."""
        stored = unstretched(x) if x.size else x
        stored = np.asarray(stored if backend_of(x).on_host else stored.get())
        data = stored.astype(stored.dtype.newbyteorder("<"), copy=False).tobytes()
        key = (dtype_name(x.dtype), x.shape, stored.shape, data)
        if key not in self._array_numbers:
            self._array_numbers[key] = len(self.arrays)
            self.arrays.append({"type": _type(x), "stored": list(stored.shape), "offset": self._size})
            self.chunks += [data, bytes(-len(data) % _ALIGNMENT)]
            self._size += len(data) + len(self.chunks[-1])
        return self._array_numbers[key]

    def program(self, program: Program) -> int:
        """Variables are numbered in the order of their making. A sub-program comes before its user."""
        variables = [*program.inputs, *[y for equation in program.equations for y in equation.outputs]]
        numbers = {var: n for n, var in enumerate(variables)}

        def atom(x: Atom) -> Any:
            if isinstance(x, Var):
                return numbers[x]
            return {"number": write_value(x)} if type(x) in PYTHON_NUMBERS else {"array": self.array(x)}

        def step(equation: Equation) -> dict[str, Any]:
            return {
                "op": equation.op.name,
                "params": self._params(equation),
                "inputs": list(map(atom, equation.inputs)),
                "outputs": list(map(_type, equation.outputs)),
            }

        self.programs.append(
            {
                "inputs": list(map(_type, program.inputs)),
                "equations": list(map(step, program.equations)),
                "outputs": list(map(atom, program.outputs)),
            }
        )
        return len(self.programs) - 1

    def _params(self, equation: Equation) -> dict[str, Any]:
        params = equation.params
        if "rule" in params:
            return {"rule": self._rule(params["rule"], equation)}
        if "routine" in params:
            return {"routine": self._routine(params["routine"])}
        return {key: write_value(value) for key, value in params.items()}

    def _routine(self, routine: Routine) -> list[Any]:
        match routine:
            case Switch(branches, dtypes):
                return ["switch", list(map(self.program, branches)), list(map(dtype_name, dtypes))]
            case While(test, body, carried):
                return ["while", self.program(test), self.program(body), carried]
            case Scan(body, carried, sequences, length):
                return ["scan", self.program(body), carried, sequences, int(length)]
            case Pulled(inner, wanted, layout):
                return ["reverse", self._routine(inner), list(wanted), list(layout)]
            case Pushed(inner, layout):
                return ["forward", self._routine(inner), list(layout)]
            case Mapped(inner, size, batched):
                return ["vmap", self._routine(inner), int(size), list(batched)]
        assert isinstance(routine, Program)
        return ["program", self.program(routine)]

    def _rule(self, rule: Rule, equation: Equation) -> list[Any]:
        if isinstance(rule, MappedRule):
            return ["vmap", self._rule(rule.rule, equation), int(rule.trace.size), list(rule.batched)]
        if isinstance(rule, Refusal):
            return ["refusal", rule.name, rule.reason, list(map(self.array, rule.zeros))]
        if isinstance(rule, DeclaredRule):
            return self._primitive(rule)
        if not isinstance(rule, RecordedFunction):
            failure = getattr(rule, "failure", None)
            raise FileError(
                f"The custom function `{rule.name}` cannot be saved, because its rule cannot be recorded, "
                "and without the rule its derivatives would be wrong. Write the rule with traced operations "
                f"and mg.cond, or move the rest into an mg.primitive.\n{failure or ''}",
                equation.line if equation.line.number else None,
            ) from failure
        if rule not in self._function_numbers:
            self._bodies.append(self.program(rule.body))
            self._function_numbers[rule] = len(self.functions)
            self.functions.append(rule)
        return ["function", self._function_numbers[rule]]

    def _primitive(self, rule: DeclaredRule) -> list[Any]:
        if self.primitives.setdefault(rule.name, rule.primitive) is not rule.primitive:
            raise FileError(
                f"Two different primitives are called `{rule.name}`, and a file knows a primitive only by "
                "its name. Define each with `def`, under a name of its own."
            )
        leaves = list(rule.call.others)
        for n, was_python in zip(rule.call.positions, rule.call.was_python):
            leaves[n] = Slot.NUMBER if was_python else Slot.ARRAY
        results = rule.structure.build(Slot.ARRAY for _ in rule.structure.paths())
        return ["primitive", rule.name, write_tree(rule.call.structure.build(leaves)), write_tree(results)]


def _type(x: Atom) -> list[Any]:
    return [dtype_name(x.dtype), list(map(int, x.shape))]
