"""The primitives, one file for each family, each declared with its derivative. Start with `elementwise.py`.

These take arrays and tidy parameters: axes are never negative, and shapes hold no -1. The functions in
`numpy_api/` accept everything that NumPy does, and are composed from these.

In the rules, `y` is the result, `g` the upstream, `d` marks a tangent, and `before` is the operand's shape.
"""
