"""Random programs, on which all the ways to compute one thing must agree.

`generate.py` writes a program from a seed, `layers.py` has the transforms that are stacked on it, and
`check.py` compares. Run many with `python -m tests.random_programs`.
"""
