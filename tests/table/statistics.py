"""Spread, order, quantiles, covariance, and the reductions that skip NaNs."""

import numpy as np

from .case import Case, booleans, integers, positive, uniform

_METHODS = ("linear", "lower", "higher", "nearest", "midpoint")
_SKIPPING = (np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin, np.nanmedian)
_SPECIAL = np.array([1.5, np.nan, np.inf, -np.inf, 0.0, 1.5, np.inf, np.nan])


def with_gaps(rng):
    x = rng.standard_normal((3, 4))
    x[[0, 1], rng.permutation(4)[:2]] = np.nan
    return x


def ascending(rng):
    return np.sort(rng.integers(6, size=7)).astype(float)


CASES = [
    *[
        Case(lambda x, f=f: (f(x), f(x, -1), f(x, (2, 0), keepdims=True)), (2, 3, 3))
        for f in (np.var, np.std, np.ptp, np.average, np.median)
    ],
    Case(lambda x: (x.var(0, ddof=1), x.std(ddof=2), np.std(x, 1, correction=1)), (3, 4)),
    Case(lambda x, m: (np.var(x, 1, where=m), np.std(x, where=m, ddof=1)), (2, 6), booleans(6)),
    Case(lambda x, c: (np.var(x, 1, mean=c), np.std(x, 1, mean=c)), (2, 3), (2, 1)),
    Case(lambda i: (np.var(i), np.std(i, 0), np.median(i), np.ptp(i), np.average(i)), integers(9, 2, 3)),
    Case(lambda x: np.std(x, dtype=np.float64), (4,)),
    Case(lambda x, w: (np.average(x, weights=w), np.average(x, 0, w, returned=True)), (2, 3), positive(2, 3)),
    Case(lambda x, w: np.average(x, -1, w, True, keepdims=True), (2, 3), positive(3)),
    Case(lambda x, w: np.average(x, (2, 0), w), (2, 2, 3), positive(3, 2)),
    Case(lambda x: np.average(x, 0, returned=True), (2, 3)),
    # Order
    *[Case(lambda x, f=f: (f(x), f(x, 0), f(x, None, kind="stable")), (3, 4)) for f in (np.sort, np.argsort)],
    Case(lambda x: (np.sort(x), x.argsort(kind="stable")), _SPECIAL, order=0),
    Case(lambda x: np.sort(x, 0), (0, 2)),
    Case(lambda i: np.sort(i), integers(3, 6)),
    Case(
        lambda a, v: (np.searchsorted(a, v), a.searchsorted(v, "right")),
        ascending,
        integers(7, 2, 3),
        order=0,
    ),
    Case(
        lambda x: (np.searchsorted(np.sort(x), x), np.searchsorted(np.sort(x), x, "right")), _SPECIAL, order=0
    ),
    Case(
        lambda x, a: (np.digitize(x, a), np.digitize(x, a[::-1], True)), integers(7, 2, 3), ascending, order=0
    ),
    Case(lambda a, v: np.searchsorted(a, v, sorter=np.argsort(a)), (5,), ()),
    *[
        Case(lambda x, m=m: (np.quantile(x, 0.3, method=m), np.percentile(x, 50, 1, method=m)), (3, 4))
        for m in _METHODS
    ],
    Case(
        lambda x, q: (np.quantile(x, q), np.quantile(x, q, (0, 2), keepdims=True)),
        (2, 2, 3),
        uniform(0, 1, 3),
    ),
    Case(lambda x, q: np.percentile(x, q, -1), (2, 5), uniform(0, 100)),
    Case(lambda x: np.percentile(x, [0, 25, 100], 0), (5, 2), float32=False),
    Case(lambda x: (np.median(x, 1), np.quantile(x, 0.2, 0)), with_gaps, order=0),
    Case(
        lambda x: (np.median(x[[0, 2, 6]]), np.median(x[[0, 2]]), np.median(x[[0, 2, 3]])), _SPECIAL, order=0
    ),
    # Covariance
    *[
        Case(lambda x, y, f=f: (f(x), f(x, y), f(y), f(x.T, y, rowvar=False)), (2, 4), (4,), float32=False)
        for f in (np.cov, np.corrcoef)
    ],
    Case(lambda x: (np.cov(x, bias=True, dtype=x.dtype), np.cov(x, ddof=2, dtype=x.dtype)), (2, 4)),
    Case(
        lambda x, f, a: (np.cov(x, fweights=f), np.cov(x, aweights=a), np.cov(x, fweights=f, aweights=a)),
        (2, 4),
        integers(4, 4, start=1),
        positive(4),
        float32=False,
    ),
    # Skipping NaNs
    *[Case(lambda x, f=f: (f(x), f(x, 1), f(x, 0, keepdims=True)), with_gaps) for f in _SKIPPING],
    *[Case(lambda x, f=f: (f(x), f(x, 1)), with_gaps) for f in (np.nancumsum, np.nancumprod)],
    *[Case(lambda x, f=f: (f(x), f(x, 1, keepdims=True)), with_gaps) for f in (np.nanargmax, np.nanargmin)],
    Case(
        lambda x: (np.nanmax(x, 1, initial=0.3), np.nansum(x, initial=1), np.nanstd(x, 1, ddof=1)), with_gaps
    ),
    Case(lambda x, m: (np.nanmean(x, where=m), np.nanvar(x, where=m)), with_gaps, booleans(4)),
    Case(lambda x, q: (np.nanquantile(x, q, 1), np.nanpercentile(x, 40, 0)), with_gaps, uniform(0, 1, 2)),
    Case(lambda i: (np.nansum(i), np.nanmax(i), np.nanmean(i), np.nanargmin(i)), integers(9, 4)),
    Case(lambda i, w: np.bincount(i, w, minlength=5), integers(5, 8), (8,), float32=False),
    Case(lambda i, w: np.bincount(i, w), integers(5, 8), (8,), float32=False, vmap=(1,)),
    Case(lambda i: np.bincount(i, minlength=5), integers(5, 8)),
]
