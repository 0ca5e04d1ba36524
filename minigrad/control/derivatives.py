"""The derivative of a recorded branch as a branch, and the backward pass of a scan as a scan.

`staging/nested.py` can differentiate any routine by running it under a transform. These two cases are common
enough for a way that `jit` can write out as plain `if` and `for`. Each gives `None` where it does not apply.
"""

from collections.abc import Callable, Sequence
from functools import partial

from minigrad.backends import Array
from minigrad.control.routines import Scan, Switch
from minigrad.control.statements import scan, switch
from minigrad.core.sparse import Piece, Selected
from minigrad.errors import OpaqueRuleError
from minigrad.ops.elementwise import cast
from minigrad.program.program import Program
from minigrad.staging.nested import (
    SHORTCUTS,
    Layout,
    Pulled,
    Pushed,
    Routine,
    all_masked,
    packed,
    programs_in,
    restricted,
    run_scan,
    unpacked,
)
from minigrad.transforms import selection
from minigrad.transforms.linearize import Reverse
from minigrad.transforms.selection import Derivative

Derivatives = list[Derivative | None]

Step = Callable[[Derivatives, Sequence[Array]], tuple[Derivatives, Derivatives]]

_MOST_PEELED = 3
"""How many steps of a backward scan may be taken ahead of its loop."""


def _has_custom_rules(program: Program) -> bool:
    return any(
        "rule" in equation.params or any(map(_has_custom_rules, programs_in(equation.params.get("routine"))))
        for equation in program.equations
    )


def _by_branches(derived: Pulled | Pushed, arrays: Sequence[Array]) -> list[Array] | None:
    branches, dtypes = derived.routine
    # A rule is checked against real values as it is differentiated, and a branch is recorded without any.
    if any(map(_has_custom_rules, branches)):
        return None

    def only(number: int, index: Array, *args: Array) -> list[Array]:
        start = sum(len(branch.inputs) for branch in branches[:number])
        return list(map(cast, branches[number](*args[start : start + len(branches[number].inputs)]), dtypes))

    ways: list[Routine] = [derived._replace(routine=partial(only, number)) for number in range(len(branches))]
    return switch(arrays[0], ways, *arrays)


class _UnsettledError(Exception):
    """A step of the backward pass gives other kinds of cotangent than it took."""


def _backward_scan(derived: Pulled, arrays: Sequence[Array]) -> list[Array] | None:
    """Run forwards, keeping each step's carry; then backwards, adding up the shared operands' cotangents."""
    body, carried, sequences, length = derived.routine
    split, count = carried + sequences, len(body.inputs)
    if length <= _MOST_PEELED:
        return None
    values, given = arrays[:count], sum(derived.layout[:carried])
    keeping = Program(body.inputs, body.equations, [*body.outputs, *body.inputs[:carried]])
    carries = run_scan(*values, routine=Scan(keeping, carried, sequences, length))[len(body.outputs) :]
    rows = [*carries, *values[carried:split], *arrays[count + given :]]
    active = _active(body, carried, derived.wanted)

    def step(state: Derivatives, row: Sequence[Array]) -> tuple[Derivatives, Derivatives]:
        run = Reverse(*restricted(body, [*row[:split], *values[split:]], active))
        upstreams = [*state[:carried], *unpacked(row[split:], derived.layout[carried:])]
        cotangents = dict(zip(active, run.pull(upstreams, last_time=True, masks=True)))
        found = [cotangents.get(n) for n in range(count)]
        return found[:carried] + list(map(_plus, state[carried:], found[split:])), found[carried:split]

    # Which cotangents exist may change in the first few steps, so those are taken ahead of the loop.
    state = unpacked(arrays[count : count + given], derived.layout[:carried]) + [None] * (count - split)
    pieces: list[list[Piece]] = [[] for _ in range(sequences)]
    for left in range(length - 1, length - 1 - _MOST_PEELED, -1):
        try:
            state, parts = step(state, [row[left] for row in rows])
            _note(pieces, parts, left)
            state, parts = _scan_backwards(step, state, [row[left - 1 :: -1] for row in rows])
        except _UnsettledError:
            continue
        except OpaqueRuleError:
            return None
        _note(pieces, parts, slice(left - 1, None, -1))
        whole = [_assembled(own, x, length - left + 1) for own, x in zip(pieces, values[carried:])]
        found = [*state[:carried], *whole, *state[carried:]]
        return all_masked([found[n] for n in derived.wanted], [values[n] for n in derived.wanted])
    return None


def _scan_backwards(step: Step, state: Derivatives, rows: list[Array]) -> tuple[Derivatives, Derivatives]:
    start, layout = packed(state)
    stacked: list[Layout] = []

    def of_arrays(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        new_state, of_sequences = step(unpacked(carry, layout), row)
        new, new_layout = packed(new_state)
        parts, parts_layout = packed(of_sequences)
        if new_layout != layout:
            raise _UnsettledError
        stacked.append(parts_layout)
        return new, parts

    last, parts = scan(of_arrays, start, rows)
    return unpacked(last, layout), unpacked(parts, stacked[-1])


def _active(body: Program, carried: int, wanted: Sequence[int]) -> list[int]:
    """The wanted operands, and each part of the carry that comes to depend on one."""
    active, sources = set(wanted), body.sources(smooth=True)
    while more := {n for n in range(carried) if n not in active and sources[n] & active}:
        active |= more
    return sorted(active)


def _plus(total: Derivative | None, d: Derivative | None) -> Derivative | None:
    if total is None or d is None:
        return d if total is None else total
    return selection.add(total, d)


def _note(pieces: list[list[Piece]], parts: Derivatives, where: int | slice) -> None:
    for own, part in zip(pieces, parts):
        if part is not None:
            own.append(Piece(part, (where,)))


def _assembled(pieces: list[Piece], x: Array, if_all_there: int) -> Derivative | None:
    has_gaps = len(pieces) < if_all_there or any(type(piece.value) is Selected for piece in pieces)
    return selection.assemble(pieces, x.shape, with_mask=has_gaps) if pieces else None


SHORTCUTS[Pulled, Switch] = SHORTCUTS[Pushed, Switch] = _by_branches
SHORTCUTS[Pulled, Scan] = _backward_scan
