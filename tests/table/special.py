"""The ufuncs of `scipy.special`."""

from scipy import special

from .case import Case, positive, uniform

_EVERYWHERE = "expit log_expit erf erfc ndtr log_ndtr".split()

CASES = [
    *[Case(getattr(special, name), uniform(-2, 2, 2, 3), order=3) for name in _EVERYWHERE],
    *[
        Case(getattr(special, name), uniform(0.2, 0.8, 4), order=3)
        for name in "logit erfinv erfcinv ndtri".split()
    ],
    *[Case(f, uniform(1, 4, 2, 3), order=3) for f in (special.gamma, special.gammaln, special.digamma)],
    Case(lambda x: (special.gammaln(x), special.digamma(x)), uniform(-1.7, -1.3, 3), name="negative gamma"),
    Case(special.log_ndtr, uniform(-14, -6, 8), name="log_ndtr in the left tail"),
    *[
        Case(f, positive(2, 1), positive(3), order=3)
        for f in (special.betaln, special.xlogy, special.xlog1py)
    ],
    Case(lambda x: special.xlogy(2, x) + special.xlogy(x, 3.0) + special.betaln(x, 2), positive(3)),
]
