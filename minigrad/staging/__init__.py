"""Programs that hold for any values: the bodies of branches and loops, and what `jit` and `save` record.

`trace.py` records one. `nested.py` lets it stand in another program as a single equation.
"""
