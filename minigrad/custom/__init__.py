"""Derivatives that the user supplies or postpones. Start with `attach.py`, on which all three are built.

- `custom_gradient`: `gradient.py` and `rule.py`, with `recorded.py` for `jit` and `save`.
  `hidden.py` and `closures.py` catch a rule that would leave out a term.
- `primitive`: `primitive.py` and `opaque.py`.
- `checkpoint`: `checkpoint.py`.

The first two share `calls.py`, which checks a rule's answers, and `transposing.py`, for the other mode.
`probing.py` tells whether a second run gave the same result.
"""
