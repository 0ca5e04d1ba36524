"""The primitives, one file for each family, each declared with its derivative.

These take arrays and tidy parameters: axes are never negative, and shapes hold no -1. The functions in
`numpy_api/` accept everything that NumPy does, and are composed from these.
"""
