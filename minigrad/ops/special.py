"""Special functions, each with its partial derivatives. SciPy computes them, and is loaded on first use."""

from math import pi, sqrt

from minigrad.backends import Array, Backend
from minigrad.backends.metadata import quietly
from minigrad.core.primitive import Elementwise, Rule
from minigrad.core.tracer import library, surely_none
from minigrad.ops.elementwise import exp, log, log1p, where


def _special(name: str, *partials: Rule) -> Elementwise:
    return Elementwise(name, *partials, define=lambda xp, *args: getattr(xp.special, name)(*args))


logit = _special("logit", lambda x: 1 / (x * (1 - x)))

# The bell curve's integral
erf = _special("erf", lambda x: 2 / sqrt(pi) * exp(-x * x))
erfc = _special("erfc", lambda x: -2 / sqrt(pi) * exp(-x * x))
erfinv = _special("erfinv", lambda y: sqrt(pi) / 2 * exp(y * y))
erfcinv = _special("erfcinv", lambda y: -sqrt(pi) / 2 * exp(y * y))
# A product, since a quotient takes a GPU many instructions, and gelu's gradient has none to spare.
ndtr = Elementwise("ndtr", lambda x: exp(-x * x / 2) * (1 / sqrt(2 * pi)), define=lambda xp, x: xp.ndtr(x))
ndtri = _special("ndtri", lambda y: sqrt(2 * pi) * exp(y * y / 2))


def _density_over_tail(y: Array, x: Array) -> Array:
    slope, far = exp(-x * x / 2 - y) / sqrt(2 * pi), x < -10
    if surely_none(far) or library(x).exact:
        return slope
    # Far to the left the two terms in that exponent cancel. Laplace's continued fraction keeps the digits.
    fraction = -x
    for k in range(14, 0, -1):
        fraction = k / fraction - x
    return where(far, fraction, slope)


log_ndtr = _special("log_ndtr", _density_over_tail)


# The gamma function
def _polygamma(xp: Backend, n: Array, x: Array) -> Array:
    # CuPy needs n on the device, and an integer n would widen float32.
    return xp.astype(xp.special.polygamma(xp.asarray(n, x.dtype), x), x.dtype)[()]


gamma = _special("gamma", lambda y, x: y * digamma(x))
gammaln = _special("gammaln", lambda x: digamma(x))
digamma: Elementwise = _special("digamma", lambda x: polygamma(1, x))
polygamma: Elementwise = Elementwise(
    "polygamma", None, lambda n, x: polygamma(n + 1, x), operands="nx", define=_polygamma
)
betaln = _special(
    "betaln", lambda a, b: digamma(a) - digamma(a + b), lambda a, b: digamma(b) - digamma(a + b)
)


# a·log(b), which is 0 wherever a is, even at b = 0. So are all its derivatives in b.
def _over_power(xp: Backend, a: Array, b: Array, k: Array) -> Array:
    with quietly():
        return xp.where((a == 0) & (b == b), 0, xp.divide(a, xp.power(b, k)))


xlogy = _special("xlogy", lambda b: log(b), lambda a, b: over_power(a, b, 1))
xlog1py = _special("xlog1py", lambda b: log1p(b), lambda a, b: over_power(a, 1 + b, 1))
over_power: Elementwise = Elementwise(
    "over_power",
    lambda b, k: b**-k,
    lambda a, b, k: -k * over_power(a, b, k + 1),
    None,
    operands="abk",
    define=_over_power,
)
