"""The recorded program: what a function did, as a list of equations that other tools can read and replay.

`program.py` defines it, and `record.py` is the trace that writes one down.
"""
