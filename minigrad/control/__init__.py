"""Branches and loops whose predicates may differ between the examples of a `vmap`, or between calls.

Start with `statements.py`, which users call. `routines.py` runs what it records, with `divergence.py` where
examples part ways. `derivatives.py` gives `jit` quicker code for the common derivatives.
"""

from minigrad.control import derivatives as derivatives  # Importing it registers its shortcuts.
