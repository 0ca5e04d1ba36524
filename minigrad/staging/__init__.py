"""Programs that hold for any values: the bodies of branches and loops, and what `jit` and `save` record."""
