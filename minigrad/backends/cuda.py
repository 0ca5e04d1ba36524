"""The CuPy backend. It makes CuPy keep NumPy's promises, and moves no data in silence."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from minigrad.backends.base import Backend
from minigrad.errors import DeviceError

_TAKE_HOST_INDICES = {"gather": 1, "scatter_add": 1, "last_write": 0}
"""For each primitive that indexes, the position where its index arrays begin."""


def host_number(value: Any, user: str) -> Any:
    """The one number in a host value. Even reshaped or broadcast, it can travel as a kernel's argument."""
    if not isinstance(value, np.ndarray):
        return value
    if not value.size:
        return value.dtype.type(0)
    if all(size == 1 or not stride for size, stride in zip(value.shape, value.strides)):
        return value.flat[0]
    raise DeviceError(
        f"{user} got a CuPy array together with a NumPy array of shape {value.shape}. "
        'minigrad never copies data between host and device by itself: use mg.to_device(x, "cuda").'
    )


class _CheckedLinalg:
    """`cupy.linalg`, made to raise where NumPy does. Left alone, it returns garbage for a singular matrix."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        import cupyx

        function = getattr(self._module, name)

        def checked(*args: Any, **keywords: Any) -> Any:
            with cupyx.errstate(linalg="raise"):  # Reading the solver's status synchronises.
                return function(*args, **keywords)

        return function if name in ("det", "slogdet") else checked


class Cuda(Backend):
    name = "cuda"
    on_host = False

    @property
    def special(self) -> Any:
        import cupyx.scipy.special

        return cupyx.scipy.special

    @property
    def linalg(self) -> Any:
        return _CheckedLinalg(self.library.linalg)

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
        return self.library.full(value.shape, host_number(value, f"`{name}`"), value.dtype)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        if not isinstance(condition, self.library.ndarray):  # Such as a comparison of two Python numbers.
            condition = self.library.full((), condition, bool)
        return self.library.where(condition, a, b)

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
        self.check_range(indices, shape)
        return indices


@cache
def cuda_backend() -> Cuda:
    import cupy

    return Cuda(cupy)
