"""Reading and writing by index: index arrays wrap around, masks synchronise, and writes have no order."""

import numpy as np

from .array import is_scalar, ndarray, unwrap, unwrap_any, unwrap_operand, wrap
from .counts import record

# The dtypes for which CUDA has the atomic operation.
_INTEGERS = {"int32", "int64", "uint32", "uint64"}
_SCATTER_DTYPES = {
    np.add: _INTEGERS | {"float16", "float32", "float64"},
    np.subtract: {"int32", "uint32"},
    np.maximum: _INTEGERS | {"float32", "float64"},
    np.minimum: _INTEGERS | {"float32", "float64"},
    np.bitwise_and: _INTEGERS,
    np.bitwise_or: _INTEGERS,
    np.bitwise_xor: _INTEGERS,
}


def getitem(array, index):
    return wrap(array._data[_resolve(index, array.shape)], [array])


@np.errstate(all="ignore")
def setitem(array, index, value):
    index = _resolve(index, array.shape)
    if _is_basic(index):
        single = isinstance(value, np.ndarray) and value.ndim == 0
        array._data[index] = value if single else unwrap_operand(value)
        return
    positions = _positions(array, index)
    values = np.empty(positions.shape, array.dtype)
    values[...] = unwrap_any(value)
    # Backwards, so that among duplicates the first wins where in NumPy the last does.
    array._data.flat[positions.ravel()[::-1]] = values.ravel()[::-1]


@np.errstate(all="ignore")
def scatter(ufunc, array, index, value):
    """`ufunc.at`."""
    if ufunc not in _SCATTER_DTYPES:
        raise NotImplementedError(f"`cupy_{ufunc.__name__}.at` is not supported yet")
    data = unwrap(array)
    index = _resolve(index, data.shape)
    if _is_basic(index):
        ufunc(data[index], unwrap_operand(value), out=data[index])
        return
    if data.dtype.name not in _SCATTER_DTYPES[ufunc]:
        raise TypeError(f"cupy.{ufunc.__name__}.at only supports {sorted(_SCATTER_DTYPES[ufunc])}")
    positions = _positions(array, index)
    values = np.broadcast_to(unwrap_any(value).astype(data.dtype), positions.shape)
    # Backwards again: sums are rounded in another order than NumPy's, as atomic additions are.
    flat = data.flatten()
    ufunc.at(flat, positions.ravel()[::-1], values.ravel()[::-1])
    data[...] = flat.reshape(data.shape)


def take(a, indices, axis=None, out=None):
    return np.take(a, indices, axis, out, mode="wrap")


def take_along_axis(a, indices, axis):
    length = a.size if axis is None else a.shape[axis]
    return np.take_along_axis(a, _wrap_around(indices, length), axis)


def _resolve(index, shape):
    """The NumPy index that selects what `index` selects in CuPy."""
    entries = [_entry(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    if not any(entry is Ellipsis for entry in entries):
        entries.append(Ellipsis)  # so that a full index gives a 0-d view, not a scalar
    skipped = len(shape) - sum(map(_axes_taken, entries))
    if skipped < 0 or sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError(f"too many indices for an array of shape {shape}")
    axis = 0
    for i, entry in enumerate(entries):
        if isinstance(entry, np.ndarray):
            if entry.dtype == bool:
                record("boolean mask", "syncs")
            else:
                entries[i] = _wrap_around(entry, shape[axis])
        axis += skipped if entry is Ellipsis else _axes_taken(entry)
    return tuple(entries)


def _entry(entry):
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    if is_scalar(entry) and not isinstance(entry, bool | np.bool_):
        return int(entry)  # even a float, which NumPy refuses
    data = unwrap_any(entry, "index_uploads")
    empty_list = data.size == 0 and not isinstance(entry, ndarray | np.ndarray)
    return data.astype(np.intp) if empty_list else data


def _axes_taken(entry):
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if isinstance(entry, np.ndarray) and entry.dtype == bool else 1


def _wrap_around(indices, length):
    if indices.dtype.kind not in "iu":
        raise IndexError(f"arrays used as indices must be of integer or boolean type, not {indices.dtype}")
    return np.asarray(indices.astype(np.intp) % max(length, 1))


def _is_basic(index):
    return not any(isinstance(entry, np.ndarray) for entry in index)


def _positions(array, index):
    return np.arange(array.size).reshape(array.shape)[index]
