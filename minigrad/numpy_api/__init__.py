"""NumPy as people write it, composed from the primitives in `ops/`.

Importing a module registers its functions.
"""

from minigrad.numpy_api import indexing, products, reductions, shaping, special, ufuncs

__all__ = ["indexing", "products", "reductions", "shaping", "special", "ufuncs"]
