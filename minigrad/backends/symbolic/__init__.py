"""The SymPy backend: arrays whose entries are expressions. `mg.symbolic` loads it on first use."""
