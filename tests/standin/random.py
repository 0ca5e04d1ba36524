"""cupy.random, whose Generator has fewer methods than NumPy's: no normal, choice or permutation."""

from types import SimpleNamespace

import numpy as np

from .signatures import lift_table

_METHODS = {
    "random standard_normal": "size=, dtype=, @out=",
    "integers": "low, high=, size=, dtype=, endpoint=",
    "uniform": "~low=, ~high=, size=",
}


def default_rng(seed=None):
    # Another algorithm than NumPy's default, since a seed does not give the same numbers on both.
    generator = np.random.Generator(np.random.Philox(seed))
    return SimpleNamespace(**lift_table(_METHODS, lambda name: getattr(generator, name)))
