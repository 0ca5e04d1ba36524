"""`minigrad.nn`."""

from functools import partial

import numpy as np
from scipy import special

import nn_references as plain
from minigrad import nn

from .case import Case, booleans, constant, integers, uniform


def _row(f, reference, *inputs, order=2, **options):
    shapes = [x for x in inputs if isinstance(x, tuple)]
    name = " ".join(map(str, [f.__name__, *shapes, *[f"{key}={value}" for key, value in options.items()]]))
    return Case(partial(f, **options), *inputs, reference=reference, order=order, name=name)


def _sure(rng):
    """Logits in which one class has most of the probability, and others in which none has."""
    return rng.standard_normal((2, 3)) / 4 + [[0, 3, 0], [0, 0, 0]]


_TRIANGLE = np.tri(3, 4, dtype=bool)
_QKV = (2, 3, 2), (2, 4, 2), (2, 4, 3)

CASES = [
    _row(nn.relu, lambda x: x * (x > 0), (2, 3)),
    _row(nn.sigmoid, special.expit, (2, 3), order=3),
    _row(nn.log_sigmoid, special.log_expit, (2, 3)),
    _row(nn.softplus, lambda x: np.log(1 + np.exp(x)), (2, 3)),
    _row(nn.gelu, lambda x: x * (1 + special.erf(x / 2**0.5)) / 2, (2, 3)),
    _row(nn.gelu, plain.gelu_tanh, (2, 3), approximate=True),
    _row(nn.logsumexp, special.logsumexp, (2, 3)),
    _row(nn.logsumexp, partial(special.logsumexp, axis=-1), _sure, order=3, axis=-1),
    _row(
        nn.logsumexp,
        lambda x: special.logsumexp(x, (0, 2))[None, :, None],
        (2, 3, 2),
        axis=(2, 0),
        keepdims=True,
    ),
    *[
        _row(f, partial(reference, axis=axis), x, order=3, axis=axis)
        for f, reference in [(nn.softmax, special.softmax), (nn.log_softmax, special.log_softmax)]
        for x, axis in [(_sure, -1), ((3, 2), 0), ((2, 2, 2), (0, 2)), ((2, 2), None)]
    ],
    _row(nn.cross_entropy, plain.cross_entropy, (4, 3), integers(3, 4)),
    _row(nn.cross_entropy, plain.cross_entropy, (3,), integers(3)),
    _row(nn.cross_entropy, lambda x, y: plain.cross_entropy(x.mT, y), (2, 3, 4), integers(3, 2, 4), axis=1),
    _row(nn.cross_entropy, plain.dense_cross_entropy, (2, 3), (2, 3)),
    _row(nn.cross_entropy, partial(plain.dense_cross_entropy, axis=0), (2, 3), (2, 3), axis=0),
    _row(nn.one_hot, lambda labels: np.eye(3)[labels], integers(3, 2, 4), num_classes=3),
    _row(nn.layer_norm, lambda x, w, b: plain.standardise(x, -1) * w + b, (2, 4), (4,), (4,)),
    _row(
        nn.layer_norm,
        lambda x, w: plain.standardise(x, (1, 2), 0.1) * w,
        (2, 3, 2),
        (3, 2),
        eps=0.1,
        axis=(1, 2),
    ),
    _row(nn.layer_norm, lambda x, w: plain.standardise(x, 0) * w[:, None], (4, 4), (4,), axis=0),
    _row(nn.batch_norm, lambda x, w, b: plain.standardise(x, 0) * w + b, (4, 2), (2,), (2,)),
    _row(nn.batch_norm, lambda x, w: plain.standardise(x, (0, 2, 3)) * w[:, None, None], (2, 2, 2, 2), (2,)),
    _row(nn.batch_norm, lambda x: plain.standardise(x, (0, 1)), (2, 3, 2), axis=-1),
    _row(nn.conv2d, lambda x, w, b: plain.conv2d(x, w) + b[:, None, None], (2, 2, 3, 4), (2, 2, 2, 3), (2,)),
    _row(nn.conv2d, lambda x, w: plain.conv2d(x[None], w)[0], (2, 3, 3), (1, 2, 2, 2), padding="valid"),
    _row(
        nn.conv2d,
        partial(plain.conv2d, stride=(2, 1), margins=[(1, 1), (0, 0)], dilation=(1, 2)),
        *[(1, 1, 4, 4), (2, 1, 3, 2)],
        stride=(2, 1),
        padding=(1, 0),
        dilation=(1, 2),
    ),
    _row(
        nn.conv2d, partial(plain.conv2d, margins=[(0, 1), (1, 1)]), (1, 1, 3, 3), (1, 1, 2, 3), padding="same"
    ),
    _row(nn.conv2d, partial(plain.conv2d, groups=2), (1, 4, 2, 3), (6, 2, 2, 2), groups=2),
    _row(nn.max_pool2d, lambda x: plain.max_pool2d(x, (2, 2), (2, 2)), (2, 1, 4, 5), kernel_size=2),
    _row(
        nn.max_pool2d,
        lambda x: plain.max_pool2d(x, (3, 2), (1, 2), 1),
        (2, 3, 3),
        kernel_size=(3, 2),
        stride=(1, 2),
        padding=1,
    ),
    _row(nn.attention, plain.attention, *_QKV),
    _row(nn.attention, partial(plain.attention, scale=0.3), (2, 3, 2), (4, 2), (4, 1), scale=0.3),
    _row(nn.attention, partial(plain.attention, allowed=_TRIANGLE), *_QKV, causal=True),
    _row(nn.attention, lambda q, k, v, bias: plain.attention(q, k, v, bias=bias), *_QKV, (3, 4)),
    Case(
        partial(nn.attention, causal=True),
        *_QKV,
        booleans(2, 1, 4),
        reference=lambda q, k, v, mask: plain.attention(q, k, v, mask & _TRIANGLE),
        name="attention with a mask",
    ),
    Case(
        lambda x, noise: nn.dropout(x, 0.25, noise),
        (3, 4),
        constant(uniform(0, 1, 3, 4)),
        reference=lambda x, noise: x * (noise > 0.25) / 0.75,
    ),
]
