"""Two ways for a derivative to say "nothing here", which is not the same as the number zero.

Zero times infinity is NaN. So if `where` sent the number zero to the branch that it did not choose, an
infinite slope in that branch would spoil the whole gradient. `transforms/selection.py` does the arithmetic.
"""

from typing import Any, NamedTuple

from minigrad.backends import Array


class Selected:
    """A derivative that exists only where `mask`, which broadcasts against `value`, is true.

    Elsewhere `value` may hold anything, NaN included, unless `clean` promises zeros.
    """

    __slots__ = ("clean", "mask", "value")

    def __init__(self, value: Array, mask: Array, clean: bool = False) -> None:
        self.value = value
        self.mask = mask
        self.clean = clean


class Piece(NamedTuple):
    """The cotangent of the part `x[key]` or `x[indices]` alone. Its cost is the part's, not x's."""

    value: Array | Selected
    key: tuple[Any, ...] | None = None
    indices: tuple[Array, ...] = ()
