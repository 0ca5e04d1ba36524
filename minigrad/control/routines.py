"""Runs recorded branches and loops with ordinary operations, so every transform applies at every order."""

from collections.abc import Sequence
from typing import NamedTuple

from minigrad.backends import Array
from minigrad.backends.metadata import DType
from minigrad.control.divergence import run_where
from minigrad.core.tracer import innermost
from minigrad.errors import IndexingError
from minigrad.numpy_api.indexing import getitem
from minigrad.numpy_api.shaping import stack
from minigrad.ops.elementwise import cast
from minigrad.ops.shape import filled
from minigrad.program.program import Program
from minigrad.transforms.vmap import is_mapped


class Switch(NamedTuple):
    """Takes the index, and then the captured values of each branch in turn."""

    branches: list[Program]
    dtypes: list[DType]

    def __call__(self, index: Array, *args: Array) -> list[Array]:
        numbers = in_range(index, len(self.branches))
        ys = None
        for number, branch in enumerate(self.branches):
            own, args = args[: len(branch.inputs)], args[len(branch.inputs) :]
            if (numbers == number).any() or (not numbers.size and ys is None):
                ys = run_where(index == number, lambda *xs, branch=branch: self._run(branch, xs), own, ys)
        assert ys is not None
        return ys

    def _run(self, branch: Program, args: Sequence[Array]) -> list[Array]:
        return [cast(y, dtype) for y, dtype in zip(branch(*args), self.dtypes)]


def in_range(index: Array, count: int) -> Array:
    numbers = innermost(index)
    wrong = (numbers < 0) | (numbers >= count)
    if wrong.any():
        raise IndexingError(
            f"switch got index {int(numbers.reshape(-1)[wrong.argmax()])}, "
            f"but has branches 0 to {count - 1}. If you mean the nearest branch, pass np.clip(index, 0, "
            "len(branches) - 1)."
        )
    return numbers


class While(NamedTuple):
    """Takes the carry, the test's captured values and the body's."""

    test: Program
    body: Program
    carried: int

    def __call__(self, *args: Array) -> list[Array]:
        split = len(self.test.inputs)
        carry, for_test, for_body = list(args[: self.carried]), args[self.carried : split], args[split:]
        while innermost(going := self.test(*carry, *for_test)[0]).any():
            new = run_where(going, self.body, [*carry, *for_body], carry if is_mapped(going) else None)
            carry = [cast(y, x.dtype) for y, x in zip(new, carry)]
        return carry


class Scan(NamedTuple):
    """Takes the carry, the sequences and the body's captured values."""

    body: Program
    carried: int
    sequences: int
    length: int

    def __call__(self, *args: Array) -> list[Array]:
        split = self.carried + self.sequences
        carry, xs, captured = args[: self.carried], args[self.carried : split], args[split:]
        rows = []
        for step in range(self.length):
            ys = self.body(*carry, *[getitem(x, step) for x in xs], *captured)
            carry = tuple(cast(y, x.dtype) for y, x in zip(ys, carry))
            rows.append(ys[self.carried :])
        if not rows:
            like, results = args[0] if args else 0, self.body.outputs[self.carried :]
            return [*carry, *[filled(0, (0, *y.shape), y.dtype, like) for y in results]]
        return [*carry, *map(stack, zip(*rows))]
