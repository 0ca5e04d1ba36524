"""The transforms. Each is a small interpreter for the primitives. Start with `forward.py`.

- The interpreters: `forward.py`, `reverse.py` with `pullbacks.py`, and `vmap.py`.
- What both modes share: `selection.py` does the arithmetic, and `nans.py` is `debug_nans`.
- Running a function under one: `linearize.py`, and for a whole Jacobian `jacobians.py` with `basis.py`.
- The user's side of a call: `arguments.py`, `boundary.py` and `wrapping.py`.
- Reverse mode over a block of code: `tape.py` and `variable.py`.

`grad` itself is in `minigrad/derivatives.py`, since it also needs `batches/`.
"""
