"""`@` and `einsum`, reduced to contractions of two arrays at a time."""

import operator
from collections import Counter
from functools import lru_cache
from itertools import combinations
from math import prod
from string import ascii_letters
from typing import Any

from minigrad.backends import HOST, Array
from minigrad.backends.metadata import Shape
from minigrad.core.primitive import Contraction
from minigrad.errors import ArgumentError
from minigrad.numpy_api.convert import as_array, promote, with_dtype
from minigrad.numpy_api.registry import implements
from minigrad.ops import contract as ops
from minigrad.ops.elementwise import cast
from minigrad.ops.index import gather
from minigrad.ops.reduce import reduce_sum
from minigrad.ops.shape import move_axes, permute, squeeze

_Term = tuple[Array, str]
"""An operand, and a letter for each of its axes."""


@implements("matmul", "linalg.matmul")
def matmul(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    spec, needs_broadcast = _matmul_spec(a.shape, b.shape)
    if not needs_broadcast:
        return ops.matmul(a, b, spec=spec)
    left, right, result = ops.terms(spec)
    return contract([(a, left), (b, right)], result, ops.matmul)


@lru_cache(maxsize=4096)
def _matmul_spec(a: Shape, b: Shape) -> tuple[str, bool]:
    if not a or not b:
        raise ArgumentError(
            f"`@` needs arrays with an axis to sum over, but got shapes {a} and {b}. Use `*`."
        )
    if a[-1] != b[-min(2, len(b))]:
        raise ArgumentError(
            f"In `a @ b` with shapes {a} and {b}, a's rows have {a[-1]} entries but b's columns have "
            f"{b[-min(2, len(b))]}. Is a transpose missing?"
        )
    stack = ops.unused_letters("ijk", max(len(a), len(b), 2) - 2)
    left = (stack + "ij")[-len(a) :]
    right = "j" if len(b) == 1 else (stack + "jk")[-len(b) :]
    result = "".join(n for n in stack + "ik" if n in left + right)
    return f"{left},{right}->{result}", any(m != n for m, n in zip(a[-3::-1], b[-3::-1], strict=False))


@implements("einsum", view=True)
def einsum(*arguments: Any, optimize: Any = False, dtype: Any = None) -> Array:
    # `optimize` only chooses an order of work. We always choose one, so it has nothing left to say.
    spec, *given = arguments if isinstance(arguments[0], str) else _from_sublists(arguments)
    arrays = [with_dtype(x, dtype) for x in promote(*given)]
    inputs, result = _parse(spec, tuple(x.ndim for x in arrays))
    return contract(list(zip(arrays, inputs, strict=True)), result)


def _from_sublists(arguments: tuple[Any, ...]) -> list[Any]:
    """The form `einsum(a, [0, 1], b, [1], [0])`, rewritten with letters."""
    letters = sorted(ascii_letters)

    def spell(sublist: Any) -> str:
        return "".join("..." if n is Ellipsis else letters[operator.index(n)] for n in sublist)

    result = "->" + spell(arguments[-1]) if len(arguments) % 2 else ""
    return [",".join(map(spell, arguments[1::2])) + result, *arguments[:-1:2]]


@lru_cache(maxsize=4096)
def _parse(spec: str, ranks: tuple[int, ...]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with `...` spelled out."""
    left, arrow, right = spec.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(ranks):
        raise ArgumentError(f"einsum {spec!r} names {len(written)} operands, but got {len(ranks)}.")
    hidden = [rank - len(term.replace("...", "", 1)) for term, rank in zip(written, ranks, strict=True)]
    for term, rank, count in zip(written, ranks, hidden, strict=True):
        if count < 0 or (count and "..." not in term) or set(term.replace("...", "", 1)) - set(ascii_letters):
            raise ArgumentError(
                f"In einsum {spec!r}, the term {term!r} does not describe an array with {rank} axes."
            )
    dots = ops.unused_letters(spec, max(hidden))
    inputs = [
        term.replace("...", dots[len(dots) - count :]) for term, count in zip(written, hidden, strict=True)
    ]
    if not arrow:
        return inputs, dots + "".join(sorted(n for n in left if n.isalpha() and left.count(n) == 1))
    result = right.replace("...", dots, 1)
    if len(set(result)) < len(result) or not set(dots) <= set(result) <= set("".join(inputs)):
        raise ArgumentError(
            f"In einsum {spec!r}, the result may name each operand's index once, and must keep `...`."
        )
    return inputs, result


def contract(terms: list[_Term], result: str, op: Contraction = ops.einsum) -> Array:
    """The product of the terms, summed over each letter that `result` lacks."""
    terms = [_diagonal(*term) for term in terms]
    sizes = _sizes(terms)
    terms = [_without_stretched_axes(*term, sizes) for term in terms]
    uses = Counter(result + "".join(letters for _, letters in terms))
    terms = [_sum_out(x, letters, [n for n in letters if uses[n] == 1]) for x, letters in terms]

    def surviving(pair: tuple[int, int]) -> str:
        others = result + "".join(letters for n, (_, letters) in enumerate(terms) if n not in pair)
        return "".join(n for n in dict.fromkeys(terms[pair[0]][1] + terms[pair[1]][1]) if n in others)

    while len(terms) > 1:
        # Greedy: take the pair with the smallest product first.
        pairs = combinations(range(len(terms)), 2)
        i, j = min(pairs, key=lambda pair: prod(sizes[n] for n in surviving(pair)))
        kept = surviving((i, j)) if len(terms) > 2 else result
        (b, right), (a, left) = terms.pop(j), terms.pop(i)
        terms.append((op(a, b, spec=f"{left},{right}->{kept}"), kept))
    x, letters = terms[0]
    return permute(x, [letters.index(n) for n in result])


def _diagonal(x: Array, letters: str) -> _Term:
    for letter in dict.fromkeys(letters):
        axes = [axis for axis, n in enumerate(letters) if n == letter]
        if len(axes) > 1:
            if len({x.shape[axis] for axis in axes}) > 1:
                raise ArgumentError(
                    f"Index {letter!r} repeats along axes of different sizes in shape {x.shape}."
                )
            x = gather(move_axes(x, axes, range(len(axes))), *[HOST.arange(x.shape[axes[0]])] * len(axes))
            letters = letter + letters.replace(letter, "")
    return x, letters


def _sizes(terms: list[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x, letters in terms:
        for letter, size in zip(letters, x.shape, strict=True):
            if sizes.get(letter, 1) == 1:
                sizes[letter] = size
            elif size not in (1, sizes[letter]):
                shapes = ", ".join(str(x.shape) for x, _ in terms)
                raise ArgumentError(
                    f"Shapes {shapes} do not fit: one index has sizes {sizes[letter]} and {size}."
                )
    return sizes


def _without_stretched_axes(x: Array, letters: str, sizes: dict[str, int]) -> _Term:
    axes = tuple(axis for axis, n in enumerate(letters) if x.shape[axis] != sizes[n])
    if not axes:
        return x, letters
    return squeeze(x, axis=axes), "".join(n for axis, n in enumerate(letters) if axis not in axes)


def _sum_out(x: Array, letters: str, lone: list[str]) -> _Term:
    if not lone:
        return x, letters
    total = reduce_sum(x, axis=tuple(map(letters.index, lone)), keepdims=False)
    return cast(total, x.dtype), "".join(n for n in letters if n not in lone)
