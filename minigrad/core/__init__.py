"""The machinery under every transform: tracers, primitives and their dispatch, and trees."""
