"""The optimisers, against their papers' formulas. `test_against_pytorch.py` compares them with PyTorch's."""

import copy

import numpy as np
import pytest

import minigrad as mg
from minigrad.errors import ArgumentError
from minigrad.optim import SGD, Adam, AdamW

START = np.array([1.0, -2.0, 0.5])


def slope(p):
    return p**3 - 1


def run(opt, params, steps=5):
    state = opt.init(params)
    for _ in range(steps):
        params, state = opt.update(params, mg.tree_map(slope, params), state)
    return params


def descent(p, momentum=0, nesterov=False, decay=0, rates=(0.1,) * 5):
    v = 0
    for lr in rates:
        g = slope(p) + decay * p
        v = momentum * v + g
        p = p - lr * (g + momentum * v if nesterov else v)
    return p


def adam(p, b1=0.9, b2=0.999, eps=1e-8, penalty=0, shrink=0):
    """With the averages written out as weighted means of all the gradients so far."""
    history = []
    for t in range(5):
        history.append(slope(p) + penalty * p)
        mean = np.average(history, axis=0, weights=b1 ** np.arange(t, -1, -1))
        square = np.average(np.square(history), axis=0, weights=b2 ** np.arange(t, -1, -1))
        p = p - 0.1 * (mean / (np.sqrt(square) + eps) + shrink * p)
    return p


OPTIMISERS = [
    (lambda: SGD(0.1), descent(START)),
    (lambda: SGD(0.1, 0.5), descent(START, 0.5)),
    (lambda: SGD(0.1, 0.5, nesterov=True, weight_decay=0.2), descent(START, 0.5, True, 0.2)),
    (lambda: SGD(lambda n: 0.1 / (1 + n)), descent(START, rates=0.1 / np.arange(1, 6))),
    (lambda: Adam(np.float64(0.1)), adam(START)),
    (lambda: Adam(0.1, (0.5, 0.7), 0.01, 0.3), adam(START, 0.5, 0.7, 0.01, penalty=0.3)),
    (lambda: AdamW(0.1), adam(START, shrink=0.01)),
]


@pytest.mark.parametrize(("make", "expected"), OPTIMISERS)
def test_steps_follow_the_formula_and_keep_dtypes(device, make, expected):
    found = run(make(), device.put({"w": START, "more": [START.astype(np.float32), None]}))
    device.assert_close(found["w"], expected, rtol=1e-12)
    device.assert_close(found["more"], [expected, None], rtol=1e-5)
    assert found["more"][0].dtype == np.float32 and device.holds(found["w"])


def test_a_python_number_stays_one():
    assert type(run(Adam(0.1), {"b": 0.5})["b"]) is float


def test_float16_survives_a_zero_gradient():
    found = run(Adam(0.1), np.float16([1]))
    assert (found.dtype, found.tolist()) == (np.float16, [1])


def test_update_changes_none_of_its_arguments(device):
    opt, params = Adam(0.1), {"w": START.copy()}
    given = (params, {"w": slope(START)}, opt.update(params, params, opt.init(params))[1])
    used = device.put(copy.deepcopy(given))
    opt.update(*used)
    device.assert_close(used, given, rtol=0)


@pytest.mark.parametrize("make", [lambda lr, b: SGD(lr, b), lambda lr, b: AdamW(lr, (b, 0.9))])
def test_training_can_be_differentiated_in_its_settings(make):
    mg.check_grads(lambda lr, b, p: run(make(lr, b), p, steps=3), (0.05, 0.6, START[1:]))


def test_updates_can_be_mapped(device):
    starts = np.stack([START, START / 3])
    device.assert_close(mg.vmap(lambda p: run(Adam(0.1), p))(device.put(starts)), adam(starts))


@pytest.mark.parametrize(
    ("grads", "advice"),
    [
        ({"w": np.ones((8, 3))}, r"grads\['w'\] has shape \(8, 3\).*take their mean"),
        ({"w": 1.0}, r"has shape \(\)"),
        ({"v": START}, "same structure"),
        ({"w": None}, "is None"),
        ({"w": [1.0, 2.0, 3.0]}, "is a list"),
        (START, "same structure"),
    ],
)
def test_a_gradient_that_does_not_match_raises(grads, advice):
    opt, params = SGD(0.1), {"w": START}
    with pytest.raises(ArgumentError, match=advice):
        opt.update(params, grads, opt.init(params))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: SGD(-0.1), "lr must be at least 0"),
        (lambda: Adam([START]), "opt.init"),
        (lambda: Adam(0.1, (0.9, 1.0)), "below 1"),
        (lambda: Adam(0.1, 0.9), "pair"),
        (lambda: Adam().update(START, Adam().init(START), START), "third argument"),
        (lambda: Adam().update(START, START, SGD(0.1).init(START)), "another optimiser"),
        (lambda: Adam().update(START, START, Adam().init(START[:1])), "new state"),
        (lambda: Adam().step([START], [START]), "For arrays"),
    ],
)
def test_bad_arguments_name_the_fix(call, advice):
    with pytest.raises(ArgumentError, match=advice):
        call()


@pytest.mark.parametrize(("make", "expected"), OPTIMISERS)
def test_step_keeps_a_state_for_each_variable(device, make, expected):
    opt, early, late = make(), mg.Variable(device.put(START)), mg.Variable(device.put(START))
    for variables in [[early]] * 2 + [[late, early]] * 3 + [[late]] * 2:
        opt.step(variables, [slope(v.value) for v in variables])
    device.assert_close([early.value, late.value], [expected, expected], rtol=1e-12)


def test_step_takes_gradients_from_a_tape():
    w, opt = mg.Variable(np.float32([3, -1])), SGD(0.25)
    with mg.GradientTape() as tape:
        loss = np.sum(mg.nn.relu(w) ** 2)
    opt.step({"w": w}, tape.gradient(loss, {"w": w}))
    assert (w.value.dtype, w.value.tolist()) == (np.float32, [1.5, -1])


def test_a_step_that_raises_moves_nothing():
    a, b = mg.Variable(START), mg.Variable(START)
    for variables, grads in [([a, b], [START, START[:1]]), ([a, a], [START, START])]:
        with pytest.raises(ArgumentError):
            SGD(0.1).step(variables, grads)
    assert a.value.tolist() == START.tolist()
