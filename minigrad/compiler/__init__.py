"""`mg.jit`: simplifies a recorded program, and writes it out as NumPy source or as CUDA kernels."""
