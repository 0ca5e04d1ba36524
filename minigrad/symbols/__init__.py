"""The engine on SymPy's symbols. Start with `symbolic.py`; the arithmetic is in `backends/symbolic/`."""
