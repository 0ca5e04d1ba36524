"""`mg.save` and `mg.load`: a recorded program as one file of JSON and arrays."""
