"""Batch indices and true indices: following the one through a program, and what that makes possible."""
