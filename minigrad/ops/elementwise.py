"""Elementwise primitives, each with its partial derivatives. In a rule, `y` is the result."""

from math import inf

from minigrad.backends import Array, Backend
from minigrad.backends.metadata import DType, quietly
from minigrad.core.primitive import Elementwise
from minigrad.core.sparse import Selected
from minigrad.core.tracer import Tracer, library, surely_none


def number(value: float, like: Array) -> Array:
    """A constant of `like`'s dtype: `log(2)` would be float64, and would widen float32."""
    return library(like).number(value, like.dtype)


# Flat wherever they are continuous. Their results are constants, so Python's `if` can use them.
equal, not_equal = Elementwise("equal"), Elementwise("not_equal")
less, less_equal = Elementwise("less"), Elementwise("less_equal")
greater, greater_equal = Elementwise("greater"), Elementwise("greater_equal")
logical_and, logical_or = Elementwise("logical_and"), Elementwise("logical_or")
logical_not, logical_xor = Elementwise("logical_not"), Elementwise("logical_xor")
isnan, isinf, isfinite = Elementwise("isnan"), Elementwise("isinf"), Elementwise("isfinite")
floor, ceil = Elementwise("floor"), Elementwise("ceil")
rint, trunc = Elementwise("rint"), Elementwise("trunc")
sign, signbit, floor_divide = Elementwise("sign"), Elementwise("signbit"), Elementwise("floor_divide")
bitwise_and, bitwise_or = Elementwise("bitwise_and"), Elementwise("bitwise_or")
bitwise_xor, invert = Elementwise("bitwise_xor"), Elementwise("invert")
left_shift, right_shift = Elementwise("left_shift"), Elementwise("right_shift")
gcd, lcm = Elementwise("gcd"), Elementwise("lcm")
round_to = Elementwise("round", define=lambda xp, x, decimals: xp.round(x, decimals))
exponent = Elementwise("exponent", define=lambda xp, x: xp.frexp(x)[1])
spacing = Elementwise("spacing", define=lambda xp, x: xp.nextafter(x, xp.copysign(inf, x + 0)) - x)

stop_gradient = Elementwise("stop_gradient", define=lambda xp, x: xp.copy(x))

# Changing precision has slope 1. The transforms give every derivative the dtype of its value.
astype = Elementwise("astype", 1)
discretize = Elementwise("discretize", define=lambda xp, x, dtype: xp.astype(x, dtype))


def cast(x: Array, dtype: DType) -> Array:
    if x.dtype == dtype:
        return x
    return astype(x, dtype=dtype) if dtype.kind == "f" else discretize(x, dtype=dtype)


# Arithmetic
add = Elementwise("add", 1, 1)
subtract = Elementwise("subtract", 1, -1)
negative = Elementwise("negative", -1)
multiply = Elementwise("multiply", lambda b: b, lambda a: a)
divide = Elementwise("divide", lambda b: 1 / b, lambda y, b: y / -b)
remainder = Elementwise("remainder", 1, lambda a, b: -floor_divide(a, b))
fmod = Elementwise("fmod", 1, lambda y, a, b: rint((y - a) / b))
ldexp = Elementwise("ldexp", lambda b: exp2(b), None)
nextafter = Elementwise("nextafter", 1, None)

# Powers
square = Elementwise("square", lambda x: 2 * x)
sqrt = Elementwise("sqrt", lambda y: 0.5 / y)
cbrt = Elementwise("cbrt", lambda y: 1 / (3 * y * y))


def _power_slope(a: Array, b: Array) -> Array:
    """b·a**(b-1), except that a**0 is flat at a = 0 too, where that formula says 0·inf."""
    if not isinstance(b, Tracer) and b.shape == () and library(b).on_host:
        if b == 0:
            return Selected(1, b != 0)  # Nothing is selected.
        return b * a if b == 2 else b * power(a, b - 1)
    # Only the single point is patched: at b = 0 and any other a, the slope still changes with b.
    return b * a ** where(logical_and(a == 0, b == 0), 0, b - 1)


def _power_log(xp: Backend, a: Array, b: Array, k: Array) -> Array:
    return xp.where((a == 0) & (b > 0), 0, xp.power(a, b) * xp.power(xp.log(a), k))


power: Elementwise = Elementwise("power", _power_slope, lambda a, b: power_log(a, b, 1))

# a**b · log(a)**k, the k-th derivative of a**b in b. As one primitive it can take its limit, 0, at a = 0.
power_log: Elementwise = Elementwise(
    "power_log",
    lambda a, b, k: b * power_log(a, b - 1, k) + k * (a ** (b - 1) if k == 1 else power_log(a, b - 1, k - 1)),
    lambda a, b, k: power_log(a, b, k + 1),
    None,
    operands="abk",
    define=_power_log,
)

# Exponentials and logarithms
exp = Elementwise("exp", lambda y: y)
exp2: Elementwise = Elementwise("exp2", lambda y: y * log(number(2, y)))
expm1 = Elementwise("expm1", lambda x: exp(x))  # y + 1 would round to 0 in the left tail.
log: Elementwise = Elementwise("log", lambda x: 1 / x)
log2 = Elementwise("log2", lambda x: 1 / (x * log(number(2, x))))
log10 = Elementwise("log10", lambda x: 1 / (x * log(number(10, x))))
log1p = Elementwise("log1p", lambda x: 1 / (1 + x))


def _sigmoid(xp: Backend, x: Array) -> Array:
    with quietly():  # exp may overflow, and 1 / inf is then the right answer.
        return 1 / (1 + xp.exp(-x))


def _lead(a: Array, b: Array) -> Array:
    """a - b, with equal infinities counted as a tie."""
    return where(logical_and(a == b, isinf(a)), 0, a - b)


sigmoid = Elementwise("sigmoid", lambda x: sech_squared(x / 2) / 4, define=_sigmoid)
logaddexp = Elementwise("logaddexp", lambda a, b: sigmoid(_lead(a, b)), lambda a, b: sigmoid(_lead(b, a)))
logaddexp2 = Elementwise(
    "logaddexp2",
    lambda a, b: sigmoid(_lead(a, b) * log(number(2, a))),
    lambda a, b: sigmoid(_lead(b, a) * log(number(2, b))),
)

# Trigonometric functions
sin: Elementwise = Elementwise("sin", lambda x: cos(x))
cos: Elementwise = Elementwise("cos", lambda x: -sin(x))
tan = Elementwise("tan", lambda y: 1 + y * y)
arcsin = Elementwise("arcsin", lambda x: 1 / sqrt(one_minus_square(x)))
arccos = Elementwise("arccos", lambda x: -1 / sqrt(one_minus_square(x)))
arctan = Elementwise("arctan", lambda x: 1 / (1 + x * x))
arctan2 = Elementwise(
    "arctan2", lambda a, b: b / hypot(a, b) / hypot(a, b), lambda a, b: a / -hypot(a, b) / hypot(a, b)
)

# The product keeps its digits near x = ±1, and the slope keeps its digits near 0. No one formula does both.
one_minus_square: Elementwise = Elementwise(
    "one_minus_square", lambda x: -2 * x, define=lambda xp, x: (1 - x) * (1 + x)
)

# Hyperbolic functions
sinh: Elementwise = Elementwise("sinh", lambda x: cosh(x))
cosh: Elementwise = Elementwise("cosh", lambda x: sinh(x))
arcsinh = Elementwise("arcsinh", lambda x: 1 / hypot(x, 1))
arccosh = Elementwise("arccosh", lambda x: 1 / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = Elementwise("arctanh", lambda x: 1 / one_minus_square(x))

# 1 - y² is exactly 0 from x = 19 on, where the slope is 1e-16. Only float32 takes that quicker form.
tanh: Elementwise = Elementwise("tanh", lambda y, x: 1 - y * y if y.dtype.itemsize <= 4 else sech_squared(x))
sech_squared: Elementwise = Elementwise(
    "sech_squared", lambda y, x: -2 * y * tanh(x), define=lambda xp, x: xp.square(1 / xp.cosh(x))
)


# Choices and kinks. Where pieces meet, the derivative is the average of theirs.
def _if_larger(a: Array, b: Array) -> Selected:
    tie = equal(a, b)
    share = 1 if surely_none(tie) else where(tie, number(0.5, a if a.dtype.kind == "f" else b), 1)
    return Selected(share, logical_not(less(a, b)))  # Not `a >= b`: a NaN is passed on, so it is chosen.


def direction(x: Array, length: Array) -> Selected:
    """x / length, the slope of a Euclidean length. At the origin, a cone's tip, the slopes average to 0."""
    return Selected(x / length, length != 0)


where: Elementwise = Elementwise(
    "where", None, lambda c: Selected(1, c), lambda c: Selected(1, logical_not(c)), operands="cab"
)
maximum = Elementwise("maximum", lambda a, b: _if_larger(a, b), lambda a, b: _if_larger(b, a))
minimum = Elementwise("minimum", lambda a, b: _if_larger(b, a), lambda a, b: _if_larger(a, b))
absolute = Elementwise("absolute", lambda x: sign(x))
hypot: Elementwise = Elementwise("hypot", lambda y, a: direction(a, y), lambda y, b: direction(b, y))
