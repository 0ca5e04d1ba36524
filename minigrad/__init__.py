"""minigrad: the autodiff engine that shows its work.

The names in `__all__` here, in `minigrad.nn` and in `minigrad.optim` are the public interface.
The other modules are there to be read, and may change.
"""

import importlib
import threading
from typing import TYPE_CHECKING

from minigrad.errors import (
    BatchMixingError,
    CapturedValueError,
    GradientCheckError,
    MinigradError,
    SilentSumError,
)

if TYPE_CHECKING:
    from minigrad import nn as nn
    from minigrad import optim as optim
    from minigrad.batches.batch import Batch
    from minigrad.batches.reports import derivative_shape, find_sums, indices
    from minigrad.checking.check_grads import check_grads
    from minigrad.compiler.jit import jit
    from minigrad.control.statements import cond, scan, switch, while_loop
    from minigrad.core.tree import tree_leaves, tree_map
    from minigrad.custom.checkpoint import checkpoint
    from minigrad.custom.gradient import custom_gradient
    from minigrad.custom.primitive import primitive
    from minigrad.derivations.explain import explain
    from minigrad.derivatives import (
        elementwise_grad,
        grad,
        hessian,
        hvp,
        jacobian,
        jvp,
        stop_gradient,
        value_and_grad,
        vjp,
    )
    from minigrad.devices import gpu_available, to_device
    from minigrad.drawing.draw import draw
    from minigrad.numpy_api.convert import array
    from minigrad.numpy_api.indexing import at
    from minigrad.saving.load import load
    from minigrad.saving.save import save
    from minigrad.symbols.symbolic import symbolic
    from minigrad.transforms.nans import debug_nans
    from minigrad.transforms.tape import GradientTape
    from minigrad.transforms.variable import Variable
    from minigrad.transforms.vmap import vmap

__version__ = "0.1.0"

__all__ = [
    "grad",
    "value_and_grad",
    "vjp",
    "jvp",
    "jacobian",
    "hessian",
    "hvp",
    "elementwise_grad",
    "vmap",
    "stop_gradient",
    "checkpoint",
    "array",
    "at",
    "Batch",
    "derivative_shape",
    "indices",
    "find_sums",
    "Variable",
    "GradientTape",
    "custom_gradient",
    "primitive",
    "cond",
    "switch",
    "while_loop",
    "scan",
    "jit",
    "save",
    "load",
    "explain",
    "symbolic",
    "draw",
    "check_grads",
    "debug_nans",
    "tree_map",
    "tree_leaves",
    "to_device",
    "gpu_available",
    "MinigradError",
    "SilentSumError",
    "BatchMixingError",
    "CapturedValueError",
    "GradientCheckError",
]

# Each other part is loaded on first use, so a script that only takes gradients never waits for the rest.
_HOMES = {
    "batches.batch": "Batch",
    "batches.reports": "derivative_shape find_sums indices",
    "checking.check_grads": "check_grads",
    "compiler.jit": "jit",
    "control.statements": "cond scan switch while_loop",
    "core.tree": "tree_leaves tree_map",
    "custom.checkpoint": "checkpoint",
    "custom.gradient": "custom_gradient",
    "custom.primitive": "primitive",
    "derivations.explain": "explain",
    "derivatives": "elementwise_grad grad hessian hvp jacobian jvp stop_gradient value_and_grad vjp",
    "devices": "gpu_available to_device",
    "drawing.draw": "draw",
    "numpy_api.convert": "array",
    "numpy_api.indexing": "at",
    "saving.load": "load",
    "saving.save": "save",
    "symbols.symbolic": "symbolic",
    "transforms.nans": "debug_nans",
    "transforms.tape": "GradientTape",
    "transforms.variable": "Variable",
    "transforms.vmap": "vmap",
}
_loading = threading.RLock()  # A second thread must not find NumPy's functions half registered.

if not TYPE_CHECKING:  # A type checker would take this as leave to accept any name.

    def __getattr__(name: str) -> object:
        with _loading:
            if name in ("nn", "optim"):
                return importlib.import_module(f"minigrad.{name}")
            for home, names in _HOMES.items():
                if name in names.split():
                    globals()[name] = getattr(importlib.import_module(f"minigrad.{home}"), name)
                    return globals()[name]
        raise AttributeError(f"module 'minigrad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "nn", "optim", "__version__"]
