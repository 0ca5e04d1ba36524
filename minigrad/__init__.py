"""minigrad: the autodiff engine that shows its work.

The names in `__all__` here, in `minigrad.nn` and in `minigrad.optim` are the public interface.
The other modules are there to be read, and may change.
"""

from minigrad import nn as nn
from minigrad import optim as optim
from minigrad.batches.batch import Batch
from minigrad.batches.reports import derivative_shape, find_sums, indices
from minigrad.checking import check_grads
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
from minigrad.errors import (
    BatchMixingError,
    CapturedValueError,
    GradientCheckError,
    MinigradError,
    SilentSumError,
)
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
