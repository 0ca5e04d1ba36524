"""minigrad: the autodiff engine that shows its work.

The names in `__all__` here, in `minigrad.nn` and in `minigrad.optim` are the public interface.
The other modules are there to be read, and may change.
"""

from minigrad import nn as nn
from minigrad import optim as optim
from minigrad.checking import check_grads
from minigrad.core.tree import tree_leaves, tree_map
from minigrad.derivations.explain import explain
from minigrad.derivatives import grad, hessian, hvp, jacobian, jvp, stop_gradient, value_and_grad, vjp
from minigrad.devices import gpu_available, to_device
from minigrad.errors import GradientCheckError, MinigradError, SilentSumError
from minigrad.numpy_api.convert import array
from minigrad.numpy_api.indexing import at
from minigrad.transforms.nans import debug_nans
from minigrad.transforms.vmap import vmap

__version__ = "0.1.0"

__all__ = [
    "GradientCheckError",
    "MinigradError",
    "SilentSumError",
    "array",
    "at",
    "check_grads",
    "debug_nans",
    "explain",
    "gpu_available",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "stop_gradient",
    "to_device",
    "tree_leaves",
    "tree_map",
    "value_and_grad",
    "vjp",
    "vmap",
]
