"""Branches and loops whose predicates may differ between the examples of a `vmap`."""
