"""Keeps the constants that the backward pass will read, whatever the user's code does to them meanwhile.

Locking an array is not enough, since views of it can still write. So a constant is copied.
"""

import weakref

from minigrad.backends import HOST, Array
from minigrad.core.tracer import snapshot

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
