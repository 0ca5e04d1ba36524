"""The transforms. Each is a small interpreter for the primitives: forward mode, reverse mode and `vmap`."""
