"""`minigrad.nn` as a textbook would write it: loops, SciPy, and no care for the tails."""

import numpy as np
from scipy import special


def gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def cross_entropy(logits, labels):
    losses = np.empty(labels.shape, logits.dtype)
    for i in np.ndindex(labels.shape):
        losses[i] = np.log(np.exp(logits[i]).sum()) - logits[i][labels[i]]
    return losses


def standardise(x, axis, eps=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def conv2d(x, weight, stride=(1, 1), margins=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    x = np.pad(x, [(0, 0), (0, 0), *margins])
    filters, channels, *kernel = weight.shape
    spans = [gap * (size - 1) + 1 for gap, size in zip(dilation, kernel)]
    sizes = [(size - span) // step + 1 for size, span, step in zip(x.shape[2:], spans, stride)]
    y = np.empty((len(x), filters, *sizes), x.dtype)
    for b, o, i, j in np.ndindex(y.shape):
        first, top, left = o // (filters // groups) * channels, i * stride[0], j * stride[1]
        window = x[b, first : first + channels, top : top + spans[0], left : left + spans[1]]
        y[b, o, i, j] = np.sum(window[:, :: dilation[0], :: dilation[1]] * weight[o])
    return y


def max_pool2d(x, kernel, stride, padding=0):
    x = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(padding, padding)] * 2, constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel, axis=(-2, -1))
    return windows[..., :: stride[0], :: stride[1], :, :].max(axis=(-2, -1))


def attention(q, k, v, allowed=True, bias=0, scale=None):
    weights = np.exp(q @ k.mT * (scale or q.shape[-1] ** -0.5) + bias) * allowed
    totals = weights.sum(-1, keepdims=True)
    return weights / np.where(totals == 0, 1, totals) @ v


def dense_cross_entropy(logits, labels, axis=-1):
    return -np.sum(labels * special.log_softmax(logits, axis), axis)
