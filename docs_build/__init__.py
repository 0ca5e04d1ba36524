"""Turns `docs/` and `notebooks/` into the plain Markdown that MkDocs builds the site from."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
