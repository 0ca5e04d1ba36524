"""The rows of `test_operations.py`. Each module here with a list `CASES` is one family of operations."""

import importlib
import pkgutil


def families():
    """Each family's name, with its rows."""
    modules = [importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return {module.__name__.split(".")[-1]: module.CASES for module in modules if hasattr(module, "CASES")}
