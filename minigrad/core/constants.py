"""Keeps the constants that the backward pass will read, whatever the user's code does to them meanwhile.

Locking an array is not enough, since views of it can still write. So a constant is copied.
"""

import weakref

from minigrad.backends import HOST, Array, backend_of
from minigrad.core.tracer import Tracer, snapshot

_LARGE = 16_384  # Bytes. Below this a copy is quicker than a search for an earlier one.

_copies: weakref.WeakValueDictionary[tuple[object, ...], Array] = weakref.WeakValueDictionary()


def keep(x: Array) -> Array:
    """A private copy of `x`. A large array that a loop uses again and again, unchanged, is copied once."""
    if type(x) is not HOST.ndarray or x.nbytes < _LARGE or x.itemsize > 8:
        return snapshot(x)
    place = (x.ctypes.data, x.shape, x.strides, x.dtype)
    earlier, bits = _copies.get(place), f"u{x.itemsize}"  # As bits, NaN equals itself and -0.0 is not 0.0.
    if earlier is not None and (earlier.view(bits) == x.view(bits)).all():
        return earlier
    _copies[place] = copy = snapshot(x)
    return copy


def keep_compact(x: Array) -> Array:
    """Like `keep`, but a broadcast array stays one: a million ones take the memory of a single one."""
    if isinstance(x, Tracer) or 0 not in getattr(x, "strides", ()) or not x.size:
        return keep(x)
    return backend_of(x).broadcast_to(snapshot(unstretched(x)), x.shape)


def unstretched(x: Array) -> Array:
    """The smallest view of a plain array that broadcasts back to it."""
    return x[tuple(slice(None) if stride else slice(1) for stride in x.strides)] if x.shape else x
