"""The CuPy backend. It makes CuPy keep NumPy's promises, and moves no data in silence."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from minigrad.backends.base import Backend
from minigrad.errors import DeviceError, IndexingError

_TAKE_HOST_INDICES = {"gather": 1, "scatter_add": 1, "last_write": 0}
"""For each primitive that indexes, the position where its index arrays begin."""


class Cuda(Backend):
    name = "cuda"
    on_host = False

    @property
    def special(self) -> Any:
        import cupyx.scipy.special

        return cupyx.scipy.special

    def kernel(self, name: str, define: Callable[..., Any] | None) -> Callable[..., Any]:
        run = super().kernel(name, define)
        first_index = _TAKE_HOST_INDICES.get(name)

        def on_device(*args: Any, **params: Any) -> Any:
            data = args[:first_index]
            return run(*[self._admit(name, value) for value in data], *args[len(data) :], **params)

        return on_device

    def _admit(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if value.size == 1:  # A scalar that a reshape has put in an array: it travels as an argument.
            return self.library.full(value.shape, value.item(), value.dtype)
        raise DeviceError(
            f"`{name}` got a CuPy array together with a NumPy array of shape {value.shape}. "
            'minigrad never copies data between host and device by itself: use mg.to_device(x, "cuda").'
        )

    def gather(self, x: Any, indices: tuple[Any, ...]) -> Any:
        if not isinstance(x, self.library.ndarray):
            x = self.library.asarray(x)
        return x[self._checked(indices, x.shape)]

    def scatter(self, combine: str, target: Any, indices: tuple[Any, ...], values: Any) -> Any:
        """Combine `values` into `target[indices]`, counting each repeated index."""
        dtype = target.dtype
        if dtype.kind != "f" and dtype.itemsize < 4:  # CuPy has no atomic operations on these.
            target, values = target.astype(np.int32), values.astype(np.int32)
        getattr(self.library, combine).at(target, self._checked(indices, target.shape), values)
        return target.astype(dtype, copy=False)

    def _checked(self, indices: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[Any, ...]:
        # CuPy wraps an index that is out of range. Checking one that lives on the device synchronises.
        for axis, (index, size) in enumerate(zip(indices, shape, strict=False)):
            if ((index < -size) | (index >= size)).any():
                raise IndexingError(f"An index is out of range for axis {axis}, which has size {size}.")
        return indices


@cache
def cuda_backend() -> Cuda:
    import cupy

    return Cuda(cupy)
