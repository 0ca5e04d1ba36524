"""The machinery under every transform. Start with `tracer.py` and `primitive.py`.

- `tracer.py`: a running transform, and the stand-ins that it hands to the user's function.
- `primitive.py`: the kinds of operation, and the call that finds the transform to take one.
- `tree.py`: nested arguments and results, taken apart and put back together.
- `sparse.py`: derivatives that exist only in part. `constants.py`: safe copies of what a rule will read.
- `scope.py`: how tapes and recordings learn of values that a function was not passed.
"""
