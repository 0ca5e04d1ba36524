"""The names that CuPy takes from NumPy unchanged."""

import numpy as np

_SHARED = """
    bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 intp int_ float16 float32 float64
    complex64 complex128 generic number integer signedinteger unsignedinteger inexact floating complexfloating
    dtype finfo iinfo isdtype issubdtype promote_types broadcast_shapes isscalar iterable ndindex s_ index_exp
    e euler_gamma inf nan newaxis pi
"""

CUPY = {name: getattr(np, name) for name in _SHARED.split()}
