"""Draws a computation and its backward pass. Start with `draw.py`."""
