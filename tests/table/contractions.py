"""`@` and `einsum`."""

import numpy as np

from .case import Case, constant, integers

_SIZES = {"i": 2, "j": 3, "k": 4, "l": 2, "b": 2, "J": 3}

_PRODUCTS = [
    [(3,), (3,)],
    [(2, 3), (3,)],
    [(3,), (3, 2)],
    [(2, 3), (3, 4)],
    [(2, 1), (1, 3)],
    [(2, 0), (0, 3)],
    [(2, 2, 3), (3,)],
    [(3,), (2, 3, 2)],
    [(2, 2, 3), (3, 2)],
    [(2, 3), (2, 3, 2)],
    [(2, 2, 3), (2, 3, 1)],
    [(2, 1, 1, 3), (3, 3, 2)],
]

_SPECS = """
    ij->ji  ij->  ij->j  ji  ii  ii->i  iij->ji  iji->j  i,i  i,j  ,i->i  ij,ij->ij  ij,ij->  ij,j->ij  ij,jk
    ij,jk->ki  ij,kj->ik  ij,kl->i  ij,ii->j  bij,bjk->bik  bij,bjk->ik  ijk,kjl->li  iJ,jk  ij,jk,kl->il
    i,ij,j  bi,bj,bk->ijk
"""


def _einsum(spec, *shapes):
    terms = spec.partition("->")[0].split(",")
    shapes = shapes or [tuple(_SIZES[letter] for letter in term) for term in terms]
    return Case(lambda *arrays: np.einsum(spec, *arrays), *shapes, name=f"einsum {spec}")


CASES = [
    *[Case(lambda a, b: a @ b, *shapes, name=f"{shapes[0]} @ {shapes[1]}") for shapes in _PRODUCTS],
    Case(lambda a, b: (np.matmul(a, b), np.linalg.matmul(b, a)), (2, 3), (3, 2)),
    Case(lambda x: x @ x @ x.T, (2, 2)),
    Case(lambda c, x: (c @ x, x @ c), constant((3, 3)), (3,)),
    Case(lambda i, x: i @ x, integers(5, 2, 3), (3,)),
    *[_einsum(spec) for spec in _SPECS.split()],
    _einsum("...ij,...jk->...ik", (2, 1, 2, 3), (3, 3, 2)),
    _einsum("...i,...i", (2, 3), (3,)),
    _einsum("i...->...", (2, 3, 2)),
    _einsum("...ii->...i", (2, 3, 3)),
    _einsum("i...j,j", (2, 2, 3), (3,)),
    _einsum("ij,ij->i", (2, 1), (2, 3)),
    _einsum("ij, jk -> ik", (1, 1), (3, 2)),
    Case(lambda a, b: (np.einsum(a, [0, 1], b, [1], [0]), np.einsum(a, [..., 1], b, [1])), (2, 3), (3,)),
    Case(lambda x: np.einsum("ij,jk,ki", x, x, x, optimize=True), (3, 3)),
]
