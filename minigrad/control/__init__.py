"""Branches and loops whose predicates may differ between the examples of a `vmap`, or between calls."""

from minigrad.control import derivatives as derivatives  # Importing it registers its shortcuts.
