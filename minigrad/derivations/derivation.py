"""A derivation: the engine's own result, and a checked pass for each order that leads up to it."""

from typing import Any

import numpy as np

from minigrad.backends.metadata import quietly
from minigrad.batches.batch import has_batch, without_marks
from minigrad.core.tree import Tree, tree_leaves
from minigrad.custom.probing import same_values
from minigrad.derivations.higher_order import next_order
from minigrad.derivations.latex import Latex
from minigrad.derivations.names import Names
from minigrad.derivations.narration import Story
from minigrad.derivations.page import page
from minigrad.derivations.passes import Pass, checked_pass
from minigrad.derivations.recording import record
from minigrad.derivations.steps import Step
from minigrad.derivations.sweep import on_host, scattered
from minigrad.derivations.text import Text
from minigrad.derivations.totals import arrives_at
from minigrad.derivatives import Function, grad, jacobian, value_and_grad
from minigrad.source import name_of
from minigrad.transforms.arguments import Argnums, Chosen
from minigrad.transforms.linearize import one_like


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
    plain, axes = without_marks(f, args)
    names, reverse = Names(), mode == "reverse"
    passes: list[Pass] = []
    with quietly():  # The engine's own run has given NumPy's warnings once already.
        recording, paths = record(f, plain, axes, Chosen(f, argnums, plain).leaf_numbers())
        repeatable, arrays = same_values(value, recording.value), recording.arrays
        # One number has one direction to move in. Anything more needs a choice, for tangents and Hessians.
        alone = len(arrays) == 1 and not arrays[0].shape
        directions = [one_like(x) if alone else scattered(x, n) for n, x in enumerate(arrays)]
        for accent in ["bar" if reverse else "dot", "hat", "tilde", "check"][:order]:
            if passes:
                recording = next_order(passes[-1], None if alone else directions, names)
            names.adopt(recording, "G" if passes else "L")
            seeds = [one_like(recording.value)] if reverse else directions
            passes.append(checked_pass(recording, seeds, reverse, names, accent))
        adds_up = all(arrives_at(result, passes[: n + 1], directions) for n, result in enumerate(results))
    faults = []
    if not repeatable:
        faults.append("The function gave another value when it ran again. Pass any random numbers in.")
    elif not adds_up:
        faults.append("The steps do not add up to the engine's result.")
    if any(np.isnan(on_host(x)).any() for x in tree_leaves(results[-1])):
        faults.append("The result holds NaN.")
    story = Story(name_of(f), paths, names, passes, None if alone else directions, faults)
    return Derivation(results[-1], story)


def _engine_results(f: Function, args: tuple[Tree, ...], argnums: Argnums, order: int, mode: str) -> Any:
    """The value of `f`, and its derivatives up to `order`, just as the user would get them."""
    value, gradient = value_and_grad(f, argnums)(*args)  # This also refuses an output with a true index.
    results = []
    for n in range(order):
        # The batch index can be followed through a backward pass, but not through all tangents at once.
        f = grad(f, argnums) if has_batch(args) and n == 0 and order > 1 else jacobian(f, argnums, mode)
        results.append(gradient if mode == "reverse" and n == 0 else f(*args))
    return value, results
