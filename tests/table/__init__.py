"""The rows of `test_operations.py`. Each module here with a list `CASES` is one family of operations."""

import importlib
import pkgutil

import numpy as np

TOO_NEW = {
    name for name in "cumulative_prod cumulative_sum matvec unstack vecmat".split() if not hasattr(np, name)
}
"""The functions that have a rule here, and that the installed NumPy does not have yet."""


def families():
    """Each family's name, with its rows."""
    modules = [importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return {
        module.__name__.split(".")[-1]: list(filter(_can_run, module.CASES))
        for module in modules
        if hasattr(module, "CASES")
    }


def _can_run(case):
    return not hasattr(case.f, "__code__") or TOO_NEW.isdisjoint(case.f.__code__.co_names)
