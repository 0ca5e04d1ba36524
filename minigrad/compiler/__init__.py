"""`mg.jit`: simplifies a recorded program, and writes it out as NumPy source or as CUDA kernels.

A call goes through these files in turn:

1. `jit.py`, `signature.py` and `recording.py` find its recording, or make one.
2. `compiled.py` keeps the program's code, and that of its derivatives.
3. `simplify.py`, `floats.py` and `fuse.py` rewrite the program, and `buffers.py` plans its memory.
4. `writer.py` and `names.py` write the source: with `host.py` and `spelling.py` for NumPy, or with
   `device.py` and the `cuda` files for a GPU.
"""
