"""Every form of `x[key]`, and `mg.at`, which stands in for assignment."""

import operator
from typing import Any, NamedTuple

from minigrad.backends import HOST, Array
from minigrad.backends.metadata import BOOL, INDEX, Shape, broadcast_shapes
from minigrad.core.tracer import Tracer, is_differentiated, library, snapshot, surely_all
from minigrad.errors import IndexingError, LostDerivativeError
from minigrad.numpy_api.convert import as_array, beside
from minigrad.numpy_api.registry import implements
from minigrad.numpy_api.shaping import broadcast_to
from minigrad.numpy_api.views import mark_view
from minigrad.ops import index as ops
from minigrad.ops.elementwise import cast, where
from minigrad.ops.shape import Axes, expand_dims, filled, move_axes, squeeze, with_rank

_ALL = slice(None)


class _Steps(NamedTuple):
    """Any index as three steps: a basic key, a gather along some axes of the outcome, and a move."""

    key: ops.Key
    indices: list[Array]
    axes: Axes
    """The axis, after the basic key, that each index array applies to."""
    position: int
    """Where NumPy puts the gathered axes in the result."""

    @property
    def gathered(self) -> Shape:
        return broadcast_shapes(*[array.shape for array in self.indices])


def _clean(item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) is int:
        return item
    if type(item) is slice:
        return slice(*[n if n is None else operator.index(n) for n in (item.start, item.stop, item.step)])
    array = as_array(item)
    if isinstance(item, list | tuple | range) and not array.size:
        return cast(array, INDEX)
    if array.dtype.kind == "f":
        raise IndexingError("An index must be an integer or a boolean, not a float. Use .astype(int).")
    is_plain_integer = not array.shape and array.dtype != BOOL and not isinstance(array, Tracer)
    return int(array) if is_plain_integer and library(array).on_host else array


def _is_basic(item: Any) -> bool:
    return item is None or item is Ellipsis or type(item) in (int, slice)


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if not _is_basic(item) and item.dtype == BOOL else 1


def _steps(key: Any, shape: Shape) -> _Steps:
    # `x[i]` in a loop deserves a shortcut, and so does `x[1:]`.
    if shape and (type(key) is slice or (type(key) is int and -shape[0] <= key < shape[0])):
        return _Steps((_clean(key),), [], (), 0)
    items = [_clean(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(map(_axes_used, items))
    if spare < 0 or sum(item is Ellipsis for item in items) > 1:
        raise IndexingError(f"There are too many indices for an array of shape {shape}.")

    basic: list[Any] = []
    indices: list[Array] = []
    axes: list[int] = []
    read = made = 0  # Axes of the array that were used up, and axes of the basic result so far.
    advanced = []  # For each integer or array: its place in the key, and the value of `made` there.
    for place, item in enumerate(items):
        if type(item) is int or not _is_basic(item):
            advanced.append((place, made))
        if type(item) is int and not -shape[read] <= item < shape[read]:
            raise IndexingError(f"Index {item} is out of range for axis {read} of an array of shape {shape}.")
        if _is_basic(item):
            added = [_ALL] * spare if item is Ellipsis else [item]
        else:
            arrays = _mask_indices(item, shape, read) if item.dtype == BOOL else [item]
            indices += arrays
            axes += range(made, made + len(arrays))
            added = [_ALL] * len(arrays) if _axes_used(item) else [None]
        basic += added
        read += sum(entry is not None for entry in added)
        made += sum(type(entry) is not int for entry in added)

    # NumPy leaves the gathered axes where the index arrays stood, unless a slice came between those.
    together = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return _Steps(tuple(basic), indices, tuple(axes), advanced[0][1] if together else 0)


def _mask_indices(mask: Array, shape: Shape, start: int) -> list[Array]:
    if mask.shape != shape[start : start + mask.ndim]:
        raise IndexingError(
            f"A boolean mask of shape {mask.shape} does not fit an array of shape {shape} there."
        )
    return list(ops.nonzero(with_rank(mask, 1)))


def _slice(x: Array, key: ops.Key) -> Array:
    for item in key:
        if item is not None and item != _ALL:
            return ops.index(x, key=key)
    new_axes = tuple(n for n, item in enumerate(key) if item is None)
    return expand_dims(x, axis=new_axes) if new_axes else x


def getitem(x: Array, key: Any) -> Array:
    """`x[key]`, where `x`, the key or both may be traced."""
    steps = _steps(key, x.shape)
    y = _slice(x, steps.key)
    if not steps.indices:
        if isinstance(y, Tracer):
            y = y._twin() if y is x else y
            mark_view(y, x)
        return y
    rank = len(steps.gathered)
    y = ops.gather(move_axes(y, steps.axes, range(len(steps.axes))), *steps.indices)
    return move_axes(y, range(rank), range(steps.position, steps.position + rank))


def _spread(values: Array, steps: _Steps, shape: Shape, last_wins: bool = False) -> Array:
    """The transpose of `getitem`: zeros of `shape`, with `values` added where the index points."""
    sliced = HOST.broadcast_to(0, shape)[steps.key].shape
    if steps.indices:
        rank, lead = len(steps.gathered), tuple(sliced[n] for n in steps.axes)
        rest = tuple(size for n, size in enumerate(sliced) if n not in steps.axes)
        values = _fit(values, rest[: steps.position] + steps.gathered + rest[steps.position :])
        values = move_axes(values, range(steps.position, steps.position + rank), range(rank))
        if last_wins and not surely_all(wins := ops.last_write(*steps.indices, shape=lead)):
            wins = wins if isinstance(wins, Tracer) else library(values).asarray(wins)
            values = where(with_rank(wins, values.ndim, at=rank), values, filled(0, (), values.dtype, values))
        values = ops.scatter_add(values, *steps.indices, shape=lead + rest)
        values = move_axes(values, range(len(lead)), steps.axes)
    values = _fit(values, sliced)
    if all(item == _ALL for item in steps.key):
        return values
    return ops.embed(values, keys=(steps.key,), shape=shape)


def _fit(values: Array, shape: Shape) -> Array:
    extra = values.ndim - len(shape)
    if extra > 0 and set(values.shape[:extra]) == {1}:  # NumPy's assignment forgives these.
        values = squeeze(values, axis=tuple(range(extra)))
    return broadcast_to(values, shape)


class _Entries:
    """The entries `a[key]`. No method changes `a`."""

    def __init__(self, a: Array, key: Any) -> None:
        self._a, self._key = a, key

    def get(self) -> Array:
        """`a[key]`, which also works for a plain `a` and a traced index."""
        return snapshot(getitem(self._a, self._key))

    def set(self, values: Any) -> Array:
        """A copy of `a` after `a[key] = values`. Of several writes to one entry, the last one counts."""
        if (mask := self._as_mask(values)) is not None:
            return where(mask, self._fitting(values), self._a)
        a, steps = self._a, _steps(self._key, self._a.shape)
        written = _spread(filled(True, (), BOOL, a), steps, a.shape)
        return where(written, _spread(self._fitting(values), steps, a.shape, last_wins=True), a)

    def add(self, values: Any) -> Array:
        """A copy of `a` after `np.add.at(a, key, values)`: an entry named twice gets both additions."""
        a = self._a
        if (mask := self._as_mask(values)) is not None:
            return where(mask, a + self._fitting(values), a)
        return a + _spread(self._fitting(values), _steps(self._key, a.shape), a.shape)

    def _as_mask(self, values: Any) -> Array | None:
        """The key, if it is a mask and `values` one number. Then no shape depends on the data."""
        a, key = self._a, self._key
        if getattr(key, "dtype", None) != BOOL or key.shape != a.shape[: key.ndim] or as_array(values).shape:
            return None
        return with_rank(as_array(key), a.ndim, at=key.ndim) if library(key) is library(a) else None

    def _fitting(self, values: Any) -> Array:
        a, values = self._a, as_array(values)
        if a.dtype.kind != "f" and is_differentiated(values):
            raise LostDerivativeError(
                f"Writing into an array of dtype {a.dtype} would round the value and lose its derivative. "
                "Start from a float array: mg.at(a.astype(float))."
            )
        return beside(cast(values, a.dtype), a)


class _At:
    def __init__(self, a: Array) -> None:
        self._a = a

    def __getitem__(self, key: Any) -> _Entries:
        return _Entries(self._a, key)


def at(a: Any) -> _At:
    """Indexed updates that keep derivatives. Each returns a new array and leaves `a` as it was.

    | In place of | write |
    |---|---|
    | `a[i] = x` | `a = mg.at(a)[i].set(x)`; of several writes to one entry, the last one counts |
    | `a[i] += x` | `a = mg.at(a)[i].add(x)`; an entry named twice gets both additions |
    | `a[i]`, for a plain `a` and a traced `i` | `mg.at(a)[i].get()` |

    >>> import numpy as np, minigrad as mg
    >>> mg.jacobian(lambda t: mg.at(np.ones(3))[1].set(t**2))(3.0)
    array([0., 6., 0.])
    """
    return _At(as_array(a))


@implements("nonzero")
def nonzero(a: Any) -> tuple[Array, ...]:
    return ops.nonzero(cast(as_array(a), BOOL))
