"""`minigrad.nn` and SciPy's functions in the tails, at infinities, and with bad input.

Ordinary inputs are rows of `table/networks.py` and `table/special.py`.
"""

import itertools
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from scipy import special

import minigrad as mg
import nn_references as plain
from minigrad import nn
from minigrad.errors import ArgumentError, IndexingError
from minigrad.program.record import RecordTrace

MODES = ("forward", "reverse")


def derivatives(f, order):
    """The derivative of that order, in each mode and with the modes in turns."""
    for modes in dict.fromkeys((pair * order)[:order] for pair in itertools.product(MODES, repeat=2)):
        g = f
        for mode in modes:
            g = mg.jacobian(g, mode=mode)
        yield g


def exactly(f, x, order):
    """The derivatives of a scalar function of a vector, from mpmath with 60 digits."""
    found = np.empty((len(x),) * order)
    with mpmath.workdps(60):
        for entry in np.ndindex(found.shape):
            found[entry] = mpmath.diff(f, tuple(map(mpmath.mpf, x)), [entry.count(n) for n in range(len(x))])
    return found


def log_total(*xs):
    return mpmath.log(sum(map(mpmath.exp, xs)))


OF_LOGITS = {
    "logsumexp": (nn.logsumexp, log_total),
    "softmax of the leader": (lambda x: nn.softmax(x)[0], lambda *x: mpmath.exp(x[0] - log_total(*x))),
    "softmax of another": (lambda x: nn.softmax(x)[1], lambda *x: mpmath.exp(x[1] - log_total(*x))),
    "loss when right": (lambda x: nn.cross_entropy(x, 0), lambda *x: log_total(*x) - x[0]),
    "loss when wrong": (lambda x: nn.cross_entropy(x, 1), lambda *x: log_total(*x) - x[1]),
}


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("name", OF_LOGITS)
def test_a_confident_prediction_keeps_the_digits_of_its_doubt(device, name, order):
    (f, definition), x = OF_LOGITS[name], np.array([0.0, -60.0, -61.0])
    expected = exactly(definition, x, order)
    for derivative in derivatives(f, order):
        device.assert_close(derivative(device.put(x)), expected, rtol=1e-12)


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("name", OF_LOGITS)
def test_a_logit_of_minus_infinity_is_as_good_as_absent(device, name, order):
    (f, definition), x = OF_LOGITS[name], np.array([0.5, 2.5, -np.inf])
    expected = exactly(definition, x[:2], order)
    for derivative in derivatives(f, order):
        device.assert_close(derivative(device.put(x)), np.pad(expected, (0, 1)) if order else expected, 1e-12)


def test_cross_entropy_of_huge_equal_logits(device):
    value, slope = mg.value_and_grad(lambda x: nn.cross_entropy(x, 1))(device.put(np.float32([1e8, 1e8])))
    device.assert_close((value, slope), (np.log(2), [0.5, -0.5]))
    assert value.dtype == slope.dtype == np.float32


@pytest.mark.parametrize("labels", [np.array(0), np.array([0.3, 0.7])])
def test_the_maximum_plants_no_kink_at_a_tie(device, labels):
    for hessian in derivatives(lambda x: nn.cross_entropy(x, device.put(labels)), 2):
        device.assert_close(hessian(device.put(np.array([0.5, 0.5]))), [[0.25, -0.25], [-0.25, 0.25]])


def test_dense_labels_may_give_nothing_to_a_class_that_is_ruled_out(device):
    x, labels = device.put((np.array([0.0, 0.0, -np.inf]), np.array([1.0, 0.0, 0.0])))
    value, slope = mg.value_and_grad(nn.cross_entropy)(x, labels)
    device.assert_close((value, slope), (np.log(2), [-0.5, 0.5, 0]))
    assert nn.cross_entropy(x, labels[::-1]) == np.inf


def test_a_total_of_nothing_passes_nothing_on(device):
    x = device.put(np.array([[-np.inf, -np.inf], [2.0, -np.inf]]))
    f = lambda x: nn.logsumexp(nn.logsumexp(x, axis=1))
    for order, expected in [(0, 2.0), (1, [[0, 0], [1, 0]]), (2, np.zeros((2,) * 4))]:
        for derivative in derivatives(f, order):
            device.assert_close(derivative(x), expected)


def test_empty_axes():
    assert nn.logsumexp(np.zeros((2, 0)), axis=1).tolist() == [-np.inf, -np.inf]
    assert mg.grad(lambda x: nn.cross_entropy(x, np.zeros(0, int)).sum())(np.zeros((0, 3))).shape == (0, 3)


def _sigmoid(x):
    return 1 / (1 + mpmath.exp(-x))


@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize(
    ("f", "definition", "points"),
    [
        (nn.sigmoid, _sigmoid, [-40, 40]),
        (special.expit, _sigmoid, [-40, 40]),
        (nn.softplus, lambda x: log_total(0, x), [-40, 40]),
        (nn.log_sigmoid, lambda x: -log_total(0, -x), [-40, 40]),
        (nn.gelu, lambda x: x * mpmath.ncdf(x), [-12, 12]),
        (
            lambda x: nn.gelu(x, approximate="tanh"),
            lambda x: x * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + 0.044715 * x**3))) / 2,
            [-8, 8],
        ),
        (special.erfc, mpmath.erfc, [-9, 9]),
        (special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), [-1e6, -40, -10.1, -3, 9]),
        (special.gammaln, mpmath.loggamma, [1e-9, 1e9]),
    ],
)
def test_tails(f, definition, points, order):
    if order == 0:  # On a plain array, a SciPy function would not reach minigrad.
        f = lambda x, f=f: mg.vjp(f, x)[0]
    for x in points:
        expected = exactly(definition, [x], order).reshape(())
        for derivative in derivatives(f, order):
            np.testing.assert_allclose(derivative(float(x)), expected, rtol=1e-11)


def test_xlogy_is_flat_in_y_wherever_x_is_zero(device):
    x, y = device.put((np.array([0.0, 0.0, 3.0]), np.array([0.0, 2.0, 2.0])))
    slope = lambda x, y: mg.grad(lambda x, y: np.sum(special.xlogy(x, y)), 1)(x, y)
    shifted = lambda x, y: mg.grad(lambda x, y: np.sum(special.xlog1py(x, y - 1)), 1)(x, y)
    for f in (slope, shifted):
        device.assert_close(f(x, y), [0, 0, 1.5])
        device.assert_close(
            mg.grad(lambda x, y, f=f: np.sum(f(x, y)), (0, 1))(x, y), ([np.inf, 0.5, 0.5], [0, 0, -0.75])
        )


def test_relu_agrees_with_maximum_and_clip_at_zero():
    assert [
        mg.grad(f)(0.0) for f in (nn.relu, lambda x: np.maximum(x, 0), lambda x: np.clip(x, 0, None))
    ] == [0.5] * 3


def test_pixels_that_tie_share_the_derivative(device):
    found = mg.grad(lambda x: np.sum(nn.max_pool2d(x, 2)))(device.put(np.array([[3.0, 3], [1, 3]])))
    device.assert_close(found * 3, [[1, 1], [0, 1]])


@pytest.mark.parametrize("additive", [False, True])
def test_a_query_that_may_look_nowhere_gets_zeros(device, rng, additive):
    q, k, v = rng.standard_normal((3, 2, 2))
    allowed = np.array([[False, False], [True, True]])
    k, v, mask = device.put((k, v, np.where(allowed, 0, -np.inf) if additive else allowed))
    for order in range(3):
        for masked, alone in zip(
            derivatives(lambda q: np.sum(nn.attention(q, k, v, mask) ** 2), order),
            derivatives(lambda q: np.sum(nn.attention(q[1:], k, v) ** 2), order),
        ):
            device.assert_close(masked(device.put(q)), alone(device.put(q)))


def test_a_dropped_entry_is_not_selected(device):
    x, noise = device.put((np.array([0.0, 4.0]), np.array([0.1, 0.9])))
    device.assert_close(mg.grad(lambda x: np.sum(nn.dropout(np.sqrt(x), 0.5, noise)))(x), [0, 0.5])
    device.assert_close(nn.dropout(x, 0.5, None), x)


def test_normalising_float16_does_not_overflow():
    found = nn.layer_norm(np.float16([-1000, 1000]))
    assert (found.dtype, found.tolist()) == (np.float16, [-1, 1])


def test_plain_lists_and_integers_are_accepted():
    np.testing.assert_allclose(
        nn.cross_entropy([[1, 2]], [1]), plain.cross_entropy(np.array([[1.0, 2]]), np.array([1]))
    )
    assert nn.one_hot([1], 2, np.float32).dtype == np.float32


def _recorded(logits, labels):
    with RecordTrace() as trace:
        return nn.cross_entropy(logits, trace.new(labels))


@pytest.mark.parametrize("label", [3, -1])
@pytest.mark.parametrize(
    "f",
    [
        nn.cross_entropy,
        mg.vmap(mg.grad(nn.cross_entropy)),
        _recorded,
        lambda _, labels: nn.one_hot(labels, 3),
    ],
)
def test_labels_out_of_range_raise(device, f, label):
    with pytest.raises(IndexingError, match=f"Label {label} is out of range: 3 classes"):
        f(*device.put((np.zeros((2, 3)), np.array([0, label]))))
        device.wait()


ONES, IMAGES, FILTERS = np.ones((4, 3)), np.ones((1, 2, 4, 4)), np.ones((3, 2, 3, 3))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: nn.cross_entropy(ONES, np.zeros((4, 1), int)), r"class numbers of shape \(4,\)"),
        (lambda: nn.cross_entropy(ONES, np.zeros(4)), r"astype\(int\)"),
        (lambda: nn.gelu(ONES, "sigmoid"), "tanh"),
        (lambda: nn.softmax(ONES, 2), "out of range"),
        (lambda: nn.layer_norm(ONES, np.ones((4, 1))), r"shape \(3,\)"),
        (lambda: nn.batch_norm(np.ones(3)), "whole batch"),
        (lambda: nn.conv2d(IMAGES, FILTERS[:, :1]), "C / groups"),
        (lambda: nn.conv2d(IMAGES, FILTERS, np.ones(2)), "bias has shape"),
        (lambda: nn.conv2d(IMAGES, FILTERS, dilation=2), "Pad the image"),
        (lambda: nn.conv2d(IMAGES, FILTERS, stride=0), "at least 1"),
        (lambda: nn.conv2d(IMAGES, FILTERS, stride=2, padding="same"), "stride 1"),
        (lambda: nn.max_pool2d(IMAGES, 2, padding=2), "at most half"),
        (lambda: nn.attention(ONES, ONES.T, ONES), "It needs"),
        (lambda: nn.attention(ONES, ONES, ONES, np.ones((2, 4, 4), bool)), "must broadcast"),
        (lambda: nn.attention(ONES, ONES, ONES, np.ones((4, 4), int)), r"astype\(bool\)"),
        (lambda: nn.dropout(ONES, 1.0, ONES), "below 1"),
        (lambda: nn.dropout(ONES, ONES, 0.5), r"dropout\(x, rate, noise\)"),
        (lambda: nn.dropout(ONES, 0.5, np.random.default_rng(0)), r"rng.random\(\(4, 3\)\)"),
    ],
)
def test_bad_arguments_name_the_fix(call, advice):
    with pytest.raises(ArgumentError, match=advice):
        call()


def test_gelu_needs_no_scipy():
    code = """
import sys
sys.modules["scipy"] = None
import numpy as np, minigrad as mg
x = np.float32([-5, 1])
y, slope = mg.jvp(mg.nn.gelu, (x,), (np.ones_like(x),))
assert y.dtype == np.float32 and mg.nn.gelu(1.0).dtype == np.float64
print(*y, *slope)
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    x = np.array([-5.0, 1])
    expected = [*(x * special.ndtr(x)), *(special.ndtr(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi))]
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=1e-6)
