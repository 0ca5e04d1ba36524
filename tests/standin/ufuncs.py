"""Elementwise functions."""

import numpy as np

from .array import unwrap, unwrap_operand, wrap
from .indexing import scatter
from .modules import cupy

_NAMES = """
    abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2
    atanh bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor cbrt ceil conj conjugate copysign cos cosh deg2rad degrees divide divmod
    equal exp exp2 expm1 fabs float_power floor floor_divide fmax fmin fmod frexp gcd greater greater_equal
    heaviside hypot invert isfinite isinf isnan lcm ldexp left_shift less less_equal log log10 log1p log2
    logaddexp logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum mod modf multiply
    negative nextafter not_equal positive pow power rad2deg radians reciprocal remainder right_shift rint sign
    signbit sin sinh sqrt square subtract tan tanh true_divide trunc
"""
_REDUCTIONS = {np.add: "sum", np.multiply: "prod"}


def _floor_divide(a, b):
    return np.floor(np.divide(a, b))


# For floats, CuPy goes by the rounded quotient: 1 // 0.1 is 10, where NumPy has 9.
_ROUGH = {np.floor_divide: _floor_divide, np.remainder: lambda a, b: a - _floor_divide(a, b) * b}


class ufunc:
    def __init__(self, host):
        self._host = host
        self.name = self.__name__ = "cupy_" + ("true_divide" if host is np.divide else host.__name__)
        self.nin, self.nout, self.nargs = host.nin, host.nout, host.nargs

    def __repr__(self):
        return f"<ufunc '{self.name}'>"

    def __call__(self, *args, **kwargs):
        # CuPy's ufuncs know nothing of __array_ufunc__. This hook is how another type can take over.
        for arg in args:
            if hasattr(arg, "__cupy_override_elementwise_kernel__"):
                return arg.__cupy_override_elementwise_kernel__(self, *args, **kwargs)
        out = kwargs.pop("out", None)
        if unknown := kwargs.keys() - {"dtype", "casting"}:
            raise TypeError(f"Wrong arguments {sorted(unknown)}")
        if out is not None:
            args += out if isinstance(out, tuple) else (out,)
        inputs = [_flush_denormals(unwrap_operand(x)) for x in args[: self.nin]]
        outputs = args[self.nin :]
        with np.errstate(all="ignore"):
            rough = _ROUGH[self._host](*inputs) if self._host in _ROUGH else None
            result = self._host(*inputs, *(x if x is None else unwrap(x) for x in outputs), **kwargs)
            if rough is not None and result.dtype.kind == "f":
                result = np.asarray(result)
                result[...] = rough
        result = wrap(result, outputs)
        for array in result if self.nout > 1 else [result]:
            array._data[...] = _flush_denormals(array._data)
        return result

    def at(self, a, indices, b=None):
        scatter(self._host, a, indices, b)

    def outer(self, A, B, **kwargs):
        return self(A.reshape(A.shape + (1,) * unwrap(B).ndim), B, **kwargs)

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        return getattr(cupy, self._reduction("reduce"))(array, axis, dtype, out, keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None):
        return getattr(cupy, "cum" + self._reduction("accumulate"))(array, axis, dtype, out)

    def _reduction(self, method):
        if self._host not in _REDUCTIONS:
            raise NotImplementedError(f"`{self.name}.{method}` is not supported yet")
        return _REDUCTIONS[self._host]


def _flush_denormals(x):
    if getattr(x, "dtype", None) != np.float32:
        return x
    return np.where(np.abs(x) < np.finfo(np.float32).smallest_normal, np.copysign(0, x), x)


CUPY = {"ufunc": ufunc} | {name: ufunc(getattr(np, name)) for name in _NAMES.split()}
