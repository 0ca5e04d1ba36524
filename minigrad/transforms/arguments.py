"""`argnums`: which of a function's arguments are differentiated."""

import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from minigrad.core.tree import Tree, tree_leaves
from minigrad.errors import ArgumentError, UnsupportedError
from minigrad.source import name_of
from minigrad.transforms.boundary import Flat, flat
from minigrad.transforms.wrapping import argument_names

Argnums = int | Sequence[int]


class Chosen:
    """The chosen arguments of one call, seen as one tree: the argument itself, or a tuple of several."""

    def __init__(self, f: Callable[..., Tree], argnums: Argnums, args: Sequence[Tree]) -> None:
        self.f, self.args = f, args
        if type(argnums) is int and 0 <= argnums < len(args):  # Nearly every call.
            self.several, self.positions = False, [argnums]
            return
        self.several = isinstance(argnums, Sequence)
        positions = [operator.index(n) for n in (argnums if isinstance(argnums, Sequence) else [argnums])]
        if not all(-len(args) <= n < len(args) for n in positions):
            raise ArgumentError(
                f"argnums={argnums}, but `{name_of(f)}` was called with {len(args)} positional argument(s). "
                "Count from 0, and pass what you differentiate by position, not by keyword."
            )
        self.positions = [n % len(args) for n in positions]
        if len(set(self.positions)) < len(positions):
            raise ArgumentError(f"argnums={argnums} names one argument twice. Name each once.")

    def inputs(self) -> Flat:
        chosen = (
            tuple([self.args[n] for n in self.positions]) if self.several else self.args[self.positions[0]]
        )
        try:
            return flat(chosen, "", to_float=True)
        except UnsupportedError:  # Only now is it worth finding out what `f` calls its arguments.
            names = [argument_names(self.f, self.args)[n] for n in self.positions]
        return flat(chosen, names if self.several else names[0], to_float=True)

    def replaced(self, tree: Tree) -> tuple[Tree, ...]:
        """All the arguments, with `tree` in place of the chosen ones."""
        args = list(self.args)
        for n, new in zip(self.positions, tree if self.several else [tree]):
            args[n] = new
        return tuple(args)

    def leaf_numbers(self) -> list[int]:
        """Where the chosen leaves stand among the leaves of all the arguments."""
        starts = [0, *accumulate(len(tree_leaves(arg)) for arg in self.args)]
        return [leaf for n in self.positions for leaf in range(starts[n], starts[n + 1])]


def of_chosen(
    f: Callable[..., Tree], argnums: Argnums, args: Sequence[Tree], keywords: dict[str, Any]
) -> tuple[Callable[[Tree], Tree], Flat]:
    """`f` as a function of the chosen arguments alone; and those, taken apart."""
    chosen = Chosen(f, argnums, args)
    return lambda tree: f(*chosen.replaced(tree), **keywords), chosen.inputs()
