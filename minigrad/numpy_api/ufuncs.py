"""NumPy's ufuncs that are one primitive each, and `where`, `clip` and `astype`."""

from collections.abc import Callable
from typing import Any

from minigrad.backends import HOST, Array
from minigrad.backends.metadata import BOOL
from minigrad.core.primitive import PRIMITIVES, Primitive
from minigrad.numpy_api.convert import as_array, operands, with_dtype
from minigrad.numpy_api.registry import implements
from minigrad.ops import elementwise as ops
from minigrad.ops.index import nonzero
from minigrad.ops.shape import with_rank


def ufunc(name: str, function: Callable[..., Array]) -> None:
    """Register `function`, which takes operands that are ready for primitives, as NumPy's ufunc `name`."""

    @implements(name)
    def apply(*inputs: Any, dtype: Any = None) -> Array:
        if dtype is not None:
            return with_dtype(function(*[with_dtype(x, dtype) for x in inputs]), dtype)
        return function(*operands(*inputs))


PRIMITIVE_UFUNCS: dict[Any, Primitive] = {}
"""NumPy's ufuncs that are one primitive each. Called without keywords, they skip the registry."""

for _name in """
    add subtract negative multiply divide remainder floor_divide square sqrt cbrt power
    exp exp2 expm1 log log2 log10 log1p logaddexp
    sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh tanh arcsinh arccosh arctanh
    maximum minimum absolute sign signbit floor ceil rint trunc isnan isinf isfinite
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_not logical_xor
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift
    fmod logaddexp2 spacing gcd lcm
""".split():
    ufunc(_name, PRIMITIVES[_name])
    PRIMITIVE_UFUNCS[getattr(HOST, _name)] = PRIMITIVES[_name]

ufunc("positive", lambda x: x)
ufunc("divmod", lambda a, b: (ops.floor_divide(a, b), ops.remainder(a, b)))


@implements("where")
def where(condition: Any, *choices: Any) -> Array:
    mask = ops.cast(as_array(condition), BOOL)
    if not choices:
        return nonzero(with_rank(mask, 1))
    if_true, if_false = choices
    return ops.where(mask, *operands(if_true, if_false))


@implements("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Array:
    x = a
    for bound, choose in ((a_min, ops.maximum), (min, ops.maximum), (a_max, ops.minimum), (max, ops.minimum)):
        if bound is not None:
            x = choose(*operands(x, bound))
    return as_array(x)


@implements("astype")
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Array:
    return with_dtype(x, dtype)
