"""Showing the work: derivations that SymPy writes, and checks against the engine's numbers.

Start with `explain.py`. Importing it does not load SymPy; the first derivation does.
"""
