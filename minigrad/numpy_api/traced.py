"""The array that the user's function sees: NumPy's two protocols, an ndarray's methods, and the refusals.

Its operators are made in `operators.py`, and its functions are looked up in `registry.py`.
"""

import operator
import sys
from collections.abc import Iterator
from math import prod
from typing import Any, NoReturn

from minigrad.backends import HOST, Array
from minigrad.backends.foreign import asked_by
from minigrad.backends.metadata import cupy_public_name, public_name
from minigrad.core.scope import capturing
from minigrad.core.tracer import Tracer, concrete, innermost, is_differentiated, settle, snapshot
from minigrad.core.tree import tree_leaves, tree_map
from minigrad.errors import LostDerivativeError, UnsupportedAttributeError, UnsupportedError, note_refusal
from minigrad.numpy_api import views
from minigrad.numpy_api.convert import operands
from minigrad.numpy_api.indexing import getitem
from minigrad.numpy_api.operators import (
    Method,
    arithmetic,
    as_python_number,
    comparison,
    has_escaped,
    in_place,
    unary,
)
from minigrad.numpy_api.products import matmul
from minigrad.numpy_api.registry import call
from minigrad.numpy_api.ufuncs import PRIMITIVE_UFUNCS
from minigrad.ops import elementwise as ops
from minigrad.source import is_assigning


def _method(name: str) -> Method:
    return lambda self, *args, **keywords: _numpy(name, getattr(HOST, name), (self, *args), keywords)


def _numpy(name: str, function: Method, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Our version of a NumPy function; or NumPy's own, once all of the values have outlived their traces."""
    for arg in args:
        if isinstance(arg, Tracer) and not arg.owner.closed:
            return call(name, args, keywords)
    tracers = [leaf for leaf in tree_leaves((args, keywords)) if isinstance(leaf, Tracer)]
    if tracers and not any(isinstance(settle(tracer), Tracer) for tracer in tracers):
        return function(*tree_map(settle, args), **tree_map(settle, keywords))
    return call(name, args, keywords)


class TracedArray(Tracer):
    """Behaves like an ndarray wherever the derivative can be kept, and raises wherever it cannot."""

    # Makes other libraries' operators defer to ours. The last is SymPy's.
    __array_priority__ = __pandas_priority__ = _op_priority = 10_000

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords and not self.owner.closed:  # Too common for the registry.
            if ufunc in PRIMITIVE_UFUNCS:
                op = PRIMITIVE_UFUNCS[ufunc]
                if len(inputs) == 1 and not capturing:
                    return self.owner.process(op, inputs, {})
                return op(*operands(*inputs))
            if ufunc is HOST.library.matmul and inputs[0] is not self:  # `plain @ traced`
                return matmul(*inputs)
        name = public_name(ufunc) if method == "__call__" else f"{public_name(ufunc)}.{method}"
        if method == "at" and isinstance(settle(self), Tracer):
            _refuse_assignment()
        return _numpy(name, getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return _numpy(public_name(function), function, args, keywords)

    def __cupy_override_elementwise_kernel__(self, ufunc: Any, *args: Any, **keywords: Any) -> Any:
        # CuPy's own ufuncs, `device += x` among them, ask this in place of `__array_ufunc__`.
        if len(args) > ufunc.nin:
            args, keywords["out"] = args[: ufunc.nin], args[ufunc.nin]
        return _numpy(cupy_public_name(ufunc), ufunc, args, keywords)

    __add__, __radd__, __iadd__ = arithmetic(ops.add)
    __sub__, __rsub__, __isub__ = arithmetic(ops.subtract)
    __mul__, __rmul__, __imul__ = arithmetic(ops.multiply)
    __truediv__, __rtruediv__, __itruediv__ = arithmetic(ops.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = arithmetic(ops.floor_divide)
    __mod__, __rmod__, __imod__ = arithmetic(ops.remainder)
    __pow__, __rpow__, __ipow__ = arithmetic(ops.power)
    __and__, __rand__, __iand__ = arithmetic(ops.bitwise_and)
    __or__, __ror__, __ior__ = arithmetic(ops.bitwise_or)
    __xor__, __rxor__, __ixor__ = arithmetic(ops.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = arithmetic(ops.left_shift)
    __rshift__, __rrshift__, __irshift__ = arithmetic(ops.right_shift)
    __matmul__, __imatmul__ = matmul, in_place(matmul)
    __neg__, __abs__, __invert__ = unary(ops.negative), unary(ops.absolute), unary(ops.invert)
    __lt__, __le__ = comparison(ops.less), comparison(ops.less_equal)
    __gt__, __ge__ = comparison(ops.greater), comparison(ops.greater_equal)
    __eq__, __ne__ = comparison(ops.equal, False), comparison(ops.not_equal, True)

    def __pos__(self) -> Array:
        return self if self.weak else snapshot(self)

    def __rmatmul__(self, other: Any) -> Array:
        return matmul(other, self)

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return other // self, other % self

    # Indexing

    def __getitem__(self, key: Any) -> Array:
        return getitem(settle(self), key)

    def __setitem__(self, key: Any, values: Any) -> None:
        if views.is_overwritten(self) or not has_escaped(self):  # `x[1:] += 1` overwrites before it assigns.
            _refuse_assignment()
        self.value = snapshot(self)  # A pullback may still read the array that we held.
        self.value[key] = values

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a scalar")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[n] for n in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    # Attributes and methods

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    device = property(lambda self: innermost(self).device)
    T, mT = property(_method("transpose")), property(_method("matrix_transpose"))
    real, imag = property(_method("real")), property(_method("imag"))

    def reshape(self, *shape: Any, **keywords: Any) -> Array:
        return HOST.reshape(self, shape[0] if len(shape) == 1 else shape, **keywords)

    def transpose(self, *axes: Any) -> Array:
        return HOST.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Array:
        return snapshot(HOST.ravel(self, order))

    def astype(self, dtype: Any, **keywords: Any) -> Array:
        if keywords == {"copy": False} and dtype == self.dtype:
            return self
        return _numpy("astype", lambda x, *args, **kw: x.astype(*args, **kw), (self, dtype), keywords)

    def clip(self, min: Any = None, max: Any = None, **keywords: Any) -> Array:
        return HOST.clip(self, min, max, **keywords)

    def compress(self, condition: Any, axis: int | None = None) -> Array:
        return HOST.compress(condition, self, axis)

    def _attribute(self, name: str) -> Any:
        """Any other attribute of an ndarray."""
        if not isinstance(plain := settle(self), Tracer):
            return getattr(plain, name)
        if name in _SAME_AS_FUNCTION:
            return _method(name).__get__(self)
        if name in ("item", "tolist"):
            return getattr(self._as_plain(f".{name}()", _NUMBER_ADVICE), name)
        advice = _METHOD_ADVICE.get(
            name, "Use NumPy's functions on it, or take mg.stop_gradient(x) as a constant."
        )
        raise UnsupportedAttributeError(f"A traced value has no `.{name}`. {advice}")

    # Handing the value to Python. A decision needs no derivative; a number would lose it.

    def __bool__(self) -> bool:
        return bool(concrete(self, "`if`, `while`, `and`, `or` or `not`"))

    def __int__(self) -> int:
        if is_assigning(sys._getframe(1)) and is_differentiated(settle(self)):
            raise LostDerivativeError(
                "Assigning into an array of integers would round this value and lose its derivative. "
                "Start from a float array, and write a = mg.at(a)[i].set(x)."
            )
        return int(concrete(self, "int()"))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind == "f":
            raise UnsupportedError(
                f"A {self.dtype} value of shape {self.shape} cannot be used as an integer. An integer that "
                "is differentiated becomes a float: pass a count in another argument, or write int(x)."
            )
        return operator.index(concrete(self, "an index or a size"))

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return round(concrete(self, "round()").item())
        return as_python_number(HOST.round(self, ndigits)) if self.weak else HOST.round(self, ndigits)

    def __floor__(self) -> int:
        return int(ops.floor(self))

    def __ceil__(self) -> int:
        return int(ops.ceil(self))

    def __trunc__(self) -> int:
        return int(self)

    def __float__(self) -> float:
        try:
            return float(self._as_plain("float()", _NUMBER_ADVICE))
        except LostDerivativeError as error:
            note_refusal(error)
            raise

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        use, advice = asked_by(sys._getframe(1)) or ("np.asarray()", _ARRAY_ADVICE)
        return HOST.array(self._as_plain(use, advice), dtype, copy=copy)

    def _as_plain(self, use: str, advice: str) -> Array:
        x = self
        while isinstance(x := settle(x), Tracer):
            x = x.owner.surrender(x, use, advice)
        return x

    def __hash__(self) -> int:
        return hash(self._as_plain("hashing", "  a key of a dict or of a cache   float(mg.stop_gradient(x))"))

    def __copy__(self) -> Array:
        return +self

    def __deepcopy__(self, memo: Any) -> Array:
        return +self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._as_plain("pickling", "  pickling x   pickle mg.stop_gradient(x)").__reduce_ex__(protocol)

    def __format__(self, spec: str) -> str:
        shown = innermost(settle(self))
        # Under vmap it holds all the examples, which a format for one number cannot show.
        return format(shown, spec) if shown.shape == self.shape else str(shown)

    def __str__(self) -> str:
        return str(innermost(settle(self)))

    def __repr__(self) -> str:
        shown = repr(innermost(self))
        return shown if self.owner.closed else f"Traced({shown})"


# A `__getattr__` would be shorter, but it makes Python slower at finding every attribute of the class.
for _name in {*dir(HOST.ndarray), *dir(HOST.float64), "get"} - set(dir(TracedArray)):
    if not _name.startswith("_"):
        setattr(TracedArray, _name, property(operator.methodcaller("_attribute", _name)))

_SAME_AS_FUNCTION = """
    all any argmax argmin argsort conj conjugate copy cumprod cumsum diagonal dot max mean min nonzero prod
    ravel repeat round searchsorted squeeze std sum swapaxes take trace var
""".split()

_METHOD_ADVICE = {
    "sort": "It would sort in place: write x = np.sort(x).",
    "fill": "It would write in place: use np.full_like(x, value).",
    "put": "It would write in place: use x = mg.at(x)[i].set(values).",
    "resize": "It would work in place: use x = x.reshape(shape).",
    "flat": "Use x.ravel().",
}

_NUMBER_ADVICE = """\
  math.sin(x), float(x)   use NumPy's function on x itself: np.sin(x)
  a[i] = x                a = mg.at(a)[i].set(x), or .add(x)
  "%.3f" % x              f"{x:.3f}"
  a constant is meant     float(mg.stop_gradient(x))"""

_ARRAY_ADVICE = """\
  np.asarray(x), np.array(x)         use x itself, or mg.array(x)
  np.array([x, y]), np.sum([x, y])   mg.array([x, y]) or np.stack([x, y])
  a[i] = x                           a = mg.at(a)[i].set(x), or .add(x)
  plain[x]                           mg.at(plain)[x].get()
  plain.dot(x)                       plain @ x
  np.full(n, x)                      np.broadcast_to(x, n)
  a function of SciPy's              NumPy's or minigrad.nn's own, or a rule by mg.primitive
  a constant is meant                mg.stop_gradient(x)"""


def _refuse_assignment() -> NoReturn:
    raise LostDerivativeError(
        "Assigning into an array would change a value that the derivative depends on. Make a new array:\n"
        "  a[i] = x     a = mg.at(a)[i].set(x)\n"
        "  a[i] += x    a = mg.at(a)[i].add(x)"
    )
