"""`np.linalg`, away from singular and repeated spectra. `test_linalg.py` goes to those."""

import numpy as np
from numpy import linalg as la

from .case import Case


def spread(*shape, symmetric=False, signs=False):
    """Matrices whose singular values are well apart, from one another and from zero."""

    def draw(rng):
        *stack, m, n = shape
        k = min(m, n)
        u, v = (la.qr(rng.standard_normal((*stack, size, k))).Q for size in (m, n))
        s = (1 + np.arange(k) + 0.3 * rng.random((*stack, 1, k))) * ((-1) ** np.arange(k) if signs else 1)
        return (u * s) @ (u if symmetric else v).mT

    return draw


def one_triangle(*shape, upper=False, signs=False):
    """A symmetric matrix in one triangle. The other holds different numbers, which must not be read."""

    def draw(rng):
        a = np.tril(spread(*shape, symmetric=True, signs=signs)(rng)) + np.triu(rng.random(shape), 1)
        return a.mT if upper else a

    return draw


def _upright(vectors):
    """A solver may give a vector either sign. This does not depend on which, and keeps the rest."""
    return vectors * vectors[..., :1, :]


def _eigh(a, **options):
    result = la.eigh(a, **options)
    return result.eigenvalues, _upright(result.eigenvectors)


def _svd(a, **options):
    result = la.svd(a, **options)
    k = result.S.shape[-1]
    paired = result.U[..., :k] * result.Vh.mT[..., :1, :k]
    return _upright(result.U), result.S, _upright(result.Vh.mT), paired


def _qr(a, **options):
    result = la.qr(a, **options)
    return result.Q, result.R


def _each(f, make, *shapes, name=None):
    return [Case(f, make(*shape), name=f"{name or f.__name__} {shape}") for shape in shapes]


_SQUARE = [(1, 1), (3, 3), (2, 2, 2)]
_ANY = [(3, 3), (4, 2), (2, 4), (3, 1), (2, 3, 2)]
_SYSTEMS = [
    [(3, 3), (3,)],
    [(3, 3), (3, 2)],
    [(2, 2, 2), (2,)],
    [(2, 2), (3, 2, 1)],
    [(2, 1, 2, 2), (3, 2, 2)],
    [(2, 2), (2, 0)],
]
_MATRIX_ORDERS = [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]

CASES = [
    *[Case(la.solve, spread(*a), b, name=f"solve {a} {b}") for a, b in _SYSTEMS],
    *_each(la.inv, spread, *_SQUARE),
    *[Case(la.det, shape, order=3, name=f"det {shape}") for shape in [*_SQUARE, (4, 4)]],
    *_each(lambda a: (la.slogdet(a).sign, la.slogdet(a).logabsdet), spread, *_SQUARE, name="slogdet"),
    *_each(la.cholesky, one_triangle, *_SQUARE),
    Case(lambda a: la.cholesky(a, upper=True), one_triangle(3, 3, upper=True)),
    *_each(_eigh, one_triangle, *_SQUARE),
    Case(lambda a: _eigh(a, UPLO="U"), one_triangle(3, 3, upper=True, signs=True), order=3),
    *_each(la.eigvalsh, one_triangle, *_SQUARE),
    Case(lambda a: la.eigvalsh(a, "U"), one_triangle(3, 3, upper=True, signs=True)),
    *_each(lambda a: _svd(a, full_matrices=False), spread, *_ANY, name="thin svd"),
    *_each(_svd, spread, (3, 3), (3, 2), (2, 2, 3)),
    Case(lambda a: _upright(la.svd(a).U[:, :2]), spread(5, 2)),
    *_each(la.svdvals, spread, *_ANY),
    Case(lambda a: la.svd(a, compute_uv=False, hermitian=True), one_triangle(3, 3, signs=True)),
    *_each(_qr, spread, *_ANY),
    *_each(lambda a: _qr(a, mode="complete"), spread, (3, 2), (2, 2, 3), name="complete qr"),
    Case(lambda a: (la.qr(a, "r"), la.qr(a, "complete").R, la.qr(a, "complete").Q[:, :2]), spread(5, 2)),
    *_each(la.pinv, spread, *_ANY),
    *_each(lambda a: la.pinv(a, rcond=0.5), spread, (3, 3), (4, 3), (2, 3, 4), name="truncated pinv"),
    Case(lambda a: (la.pinv(a, rtol=None), la.pinv(a, rtol=0.5)), spread(3, 3)),
    Case(lambda a: la.pinv(a, hermitian=True), one_triangle(3, 3, signs=True)),
    Case(lambda a, b: la.pinv(a @ b, rcond=1e-4), spread(4, 2), spread(2, 3), order=1),
    Case(la.lstsq, spread(5, 2), (5,), name="lstsq tall"),
    Case(la.lstsq, spread(4, 2), (4, 3), name="lstsq columns"),
    Case(la.lstsq, spread(2, 4), (2,), name="lstsq wide"),
    Case(lambda a, b: la.lstsq(a, b, rcond=0.5)[0], spread(4, 3), (4,)),
    Case(
        lambda a: a * (la.matrix_rank(a) + la.matrix_rank(a, 1.5) + la.matrix_rank(a, rtol=0.5)), spread(3, 4)
    ),
    *[Case(lambda a, n=n: la.matrix_power(a / 2, n), spread(2, 2, 2)) for n in (0, 1, 2, 5, -1, -3)],
    Case(lambda *arrays: la.multi_dot(arrays), (2, 3), (3, 2), name="multi_dot of two"),
    Case(lambda *arrays: la.multi_dot(arrays), (2, 3), (3, 1), (1, 4), (4, 2), name="multi_dot of four"),
    Case(lambda *arrays: la.multi_dot(arrays), (2,), (2, 3), (3,), name="multi_dot with vectors"),
    Case(la.norm, (2, 3, 2)),
    Case(la.norm, (), name="norm of a scalar"),
    *[Case(lambda x, p=p: la.norm(x, p, axis=0), (3, 2)) for p in (None, 0, 1, 2, 3, 4, np.inf, -np.inf)],
    *[Case(lambda x, p=p: la.norm(x * x + 1, p, keepdims=True), (3,)) for p in (0.5, 1.5, -1, -2)],
    *[Case(lambda a, p=p: la.norm(a, p), spread(3, 2)) for p in _MATRIX_ORDERS],
    *[
        Case(lambda a, p=p: la.norm(a, p, (2, 0), keepdims=True), (3, 2, 2))
        for p in ("fro", "nuc", 1, np.inf)
    ],
    *[Case(lambda x, p=p: la.vector_norm(x, axis=(0, -1), ord=p), (2, 3, 2)) for p in (2, 1, 3)],
    Case(lambda x: la.vector_norm(x, keepdims=True), (2, 3)),
    Case(lambda a: (la.matrix_norm(a), la.matrix_norm(a, ord=2, keepdims=True)), spread(2, 2, 3)),
    *[Case(lambda a, p=p: la.cond(a, p), spread(2, 2, 2)) for p in (None, -2, "fro", 1)],
]
