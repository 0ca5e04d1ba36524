"""Trees: nested lists, tuples, named tuples and dicts. `None` is an empty branch; all else is a leaf."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from minigrad.errors import ArgumentError

Tree = Any


@dataclass(slots=True, unsafe_hash=True)  # `frozen` would make each one four times as slow to build.
class Structure:
    """A tree without its leaves. It is never changed."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()
    children: tuple["Structure", ...] = ()
    default_factory: Any = None

    @property
    def is_leaf(self) -> bool:
        return self.kind is None

    def build(self, leaves: Iterable[Any]) -> Tree:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Tree:
        kind: Any = self.kind
        if kind is None:
            return next(leaves)
        if kind is type(None):
            return None
        children = [next(leaves) if child is LEAF else child._build(leaves) for child in self.children]
        if kind is tuple or kind is list:
            return kind(children)
        if issubclass(kind, dict):
            entries = dict(zip(self.keys, children, strict=True))
            return kind(self.default_factory, entries) if issubclass(kind, defaultdict) else kind(entries)
        return kind._make(children) if hasattr(kind, "_make") else kind(children)

    def paths(self, root: str = "") -> list[str]:
        """How Python would spell the way to each leaf: `params['w'][0]`."""
        if self.is_leaf:
            return [root]
        steps = zip(self._steps(), self.children, strict=True)
        return [path for step, child in steps for path in child.paths(root + step)]

    def _steps(self) -> list[str]:
        if hasattr(self.kind, "_fields"):
            return [f".{key}" for key in self.keys]
        return [f"[{key!r}]" for key in self.keys]

    def leaves_of(self, tree: Tree, name: str, or_none: bool = False) -> list[Any]:
        """What `tree` holds in the places of our leaves. Dicts match by key, and a list matches a tuple.

        With `or_none`, a `None` may stand for a whole branch.
        """
        if self.is_leaf:
            return [tree]
        if or_none and tree is None:
            return [None] * len(self.paths())
        other = flatten(tree)[1]
        if other._family() != self._family():
            raise ArgumentError(
                f"{name} is {other.describe()}, but should be {self.describe()}. "
                "Give both trees the same structure."
            )
        parts = [tree[key] for key in self.keys] if isinstance(tree, dict) else tree or ()
        branches = zip(self._steps(), self.children, parts, strict=True)
        return [
            leaf for step, child, part in branches for leaf in child.leaves_of(part, name + step, or_none)
        ]

    def _family(self) -> Any:
        if self.kind is None or self.kind is type(None):
            return self.kind
        return set(self.keys) if issubclass(self.kind, dict) else len(self.keys)

    def describe(self) -> str:
        if self.kind is None or self.kind is type(None):
            return "a single value" if self.is_leaf else "None"
        if issubclass(self.kind, dict):
            return f"a dict with keys {list(self.keys)}"
        return f"a {self.kind.__name__} of length {len(self.keys)}"


LEAF = Structure()
_SEQUENCES = (list, tuple)
_EMPTY = Structure(type(None))


def flatten(tree: Tree) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves)


def _flatten(tree: Tree, leaves: list[Any]) -> Structure:
    if isinstance(tree, _SEQUENCES):
        keys = getattr(tree, "_fields", None) or tuple(range(len(tree)))
        return Structure(type(tree), keys, tuple([_flatten(child, leaves) for child in tree]))
    if isinstance(tree, dict):
        children = tuple([_flatten(child, leaves) for child in tree.values()])
        return Structure(type(tree), tuple(tree), children, getattr(tree, "default_factory", None))
    if tree is None:
        return _EMPTY
    leaves.append(tree)
    return LEAF


def holds(tree: Tree, kind: type) -> bool:
    """Whether any leaf of `tree` is of this kind."""
    waiting = [tree]
    for part in waiting:
        if isinstance(part, _SEQUENCES):
            waiting += part
        elif isinstance(part, dict):
            waiting += part.values()
        elif isinstance(part, kind):
            return True
    return False


def tree_leaves(tree: Tree) -> list[Any]:
    """The leaves of a tree of lists, tuples, named tuples and dicts, in order. `None` has no leaves.

    >>> import minigrad as mg
    >>> mg.tree_leaves({"w": 1.0, "layers": [2.0, None, (3.0,)]})
    [1.0, 2.0, 3.0]
    """
    return flatten(tree)[0]


def tree_map(f: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """A tree like `tree`, holding `f` of each leaf and of the matching leaves of `others`.

    >>> import minigrad as mg
    >>> mg.tree_map(lambda p, g: p - 0.5 * g, {"w": 1.0, "b": 2.0}, {"w": 4.0, "b": 1.0})
    {'w': -1.0, 'b': 1.5}
    """
    leaves, structure = flatten(tree)
    columns = [structure.leaves_of(other, f"tree {n}") for n, other in enumerate(others, start=2)]
    return structure.build([f(*row) for row in zip(leaves, *columns, strict=True)])
