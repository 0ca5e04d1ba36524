"""NumPy as people write it, composed from the primitives in `ops/`. Start with `traced.py`.

`traced.py` and `operators.py` are the array that the user's function sees. It looks NumPy's functions up in
`registry.py`, `convert.py` tidies their arguments, and `views.py` guards `+=`.
Each other file is one family of functions, and importing it registers them.
"""

from minigrad.numpy_api import (
    arithmetic,
    choosing,
    creating,
    curves,
    diagonals,
    indexing,
    joining,
    linalg,
    multiplying,
    norms,
    picking,
    products,
    quantiles,
    queries,
    rearranging,
    reductions,
    shaping,
    skipping_nans,
    sorting,
    special,
    statistics,
    ufunc_methods,
    ufuncs,
)

__all__ = [
    "arithmetic",
    "choosing",
    "creating",
    "curves",
    "diagonals",
    "indexing",
    "joining",
    "linalg",
    "multiplying",
    "norms",
    "picking",
    "products",
    "quantiles",
    "queries",
    "rearranging",
    "reductions",
    "shaping",
    "skipping_nans",
    "sorting",
    "special",
    "statistics",
    "ufunc_methods",
    "ufuncs",
]
