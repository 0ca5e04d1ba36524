"""A derivation: a checked pass for each order, and the check that they arrive at the engine's own result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.backends import Array
from minigrad.backends.metadata import quietly
from minigrad.core.tree import Tree, flatten, tree_leaves
from minigrad.derivations.evaluate import Numbers, tolerance
from minigrad.derivations.findings import compared
from minigrad.derivations.names import Names
from minigrad.derivations.page import Story, page
from minigrad.derivations.passes import Pass, checked_pass, next_order
from minigrad.derivations.printing import Latex, Text
from minigrad.derivations.recording import record
from minigrad.derivations.steps import Step
from minigrad.derivations.sweep import on_host, scattered
from minigrad.derivatives import Argnums, Function, jacobian, of_chosen, value_and_grad
from minigrad.program.program import Var, read
from minigrad.source import name_of
from minigrad.transforms.linearize import one_like
from minigrad.transforms.wrapping import argument_names

_LATER_ACCENTS = ["hat", "tilde", "check"]


class Derivation:
    """What `mg.explain` returns, and describes."""

    def __init__(self, result: Tree, story: Story) -> None:
        self.result = result
        self.steps: list[Step] = [step for done in story.passes for step in done.steps.values()]
        self.ok: bool = not story.faults and all(step.ok for step in self.steps)
        self._story = story

    def __repr__(self) -> str:
        return page(Text(), self._story)

    def _repr_markdown_(self) -> str:
        return page(Latex(self._story.names), self._story)


def derive(f: Function, args: tuple[Tree, ...], argnums: Argnums, order: int, mode: str) -> Derivation:
    value, results = _engine_results(f, args, argnums, order, mode)
    restricted, inputs = of_chosen(f, argnums, args, {})
    spelled = [flatten(arg)[1].paths(name) for name, arg in zip(argument_names(f, args), args, strict=True)]
    paths = [path for n in (argnums if isinstance(argnums, Sequence) else [argnums]) for path in spelled[n]]
    others = list(zip(tree_leaves(args), [path for some in spelled for path in some], strict=True))
    names, reverse, passes = Names(), mode == "reverse", []
    # One number has one direction to move in. Anything more needs a choice, for tangents and for Hessians.
    alone = len(inputs.arrays) == 1 and not inputs.arrays[0].shape
    directions = [one_like(x) if alone else scattered(x.shape, x, n) for n, x in enumerate(inputs.arrays)]
    with quietly():  # The engine's own run has given NumPy's warnings once already.
        recording = record(restricted, inputs, paths, others)
        for accent in ["bar" if reverse else "dot", *_LATER_ACCENTS][:order]:
            if passes:
                recording = next_order(passes[-1], None if alone else directions, names)
            names.adopt(recording, "G" if passes else "L")
            (output,) = recording.program.outputs
            seeds = (
                [np.ones((), output.dtype)[()] if isinstance(output, Var) else None]
                if reverse
                else directions
            )
            passes.append(checked_pass(recording, seeds, reverse, names, accent))
        first = passes[0].sweep
        rerun = on_host(read(first.values, first.recording.program.outputs[0]))
        repeatable = not compared(
            Numbers(rerun, tolerance(float if rerun.dtype.kind != "f" else rerun.dtype) * abs(rerun)),
            on_host(value),
        )[1].any()
        adds_up = all(
            _arrives(done, result, directions) for done, result in zip(passes, results, strict=True)
        )
    faults = [] if adds_up else ["The steps do not add up to the engine's result."]
    if not repeatable:
        faults = [
            "The function gave another value when it ran again. Pass any random numbers in as arguments."
        ]
    return Derivation(
        results[-1], Story(name_of(f), paths, names, passes, None if alone else directions, faults, [])
    )


def _engine_results(f: Function, args: tuple[Tree, ...], argnums: Argnums, order: int, mode: str) -> Any:
    """The value of `f`, and its derivatives up to `order`, as the user would get them."""
    value, gradient = value_and_grad(f, argnums)(*args)  # This also refuses an output that is not a scalar.
    results = []
    for n in range(order):
        f = jacobian(f, argnums, mode)
        results.append(gradient if mode == "reverse" and n == 0 else f(*args))
    return value, results


def _arrives(done: Pass, result: Tree, directions: list[Array]) -> bool:
    """Whether the pass ends at `result`, once that is multiplied by the directions that the pass took."""
    program, reverse = done.sweep.recording.program, done.sweep.reverse
    ends = program.inputs if reverse else program.outputs
    totals = [
        done.total(var) if isinstance(var, Var) else Numbers(np.zeros(()), np.zeros(())) for var in ends
    ]
    blocks = [
        (x.astype(float), tolerance(x.dtype) * abs(x.astype(float)))
        for x in map(on_host, tree_leaves(result))
    ]
    vectors = [on_host(u).astype(float) for u in directions]
    times = 1 + ["bar", *_LATER_ACCENTS].index(done.sweep.accent.replace("dot", "bar")) - reverse
    for _ in range(times if vectors else 0):
        width = len(blocks) // len(vectors)
        blocks = [_along(vectors, blocks[n::width]) for n in range(width)]
    pairs = zip(totals, blocks, strict=False)
    wrong = [compared(Numbers(total.value, total.slack + slack), x)[1].any() for total, (x, slack) in pairs]
    return not done.miscounted and not any(wrong)


def _along(vectors: list[np.ndarray], blocks: list[Any]) -> Any:
    pairs = list(zip(vectors, blocks, strict=True))
    value = sum(np.tensordot(u, x, u.ndim) for u, (x, _) in pairs)
    return np.asarray(value), sum(np.tensordot(abs(u), slack, u.ndim) for u, (_, slack) in pairs)
