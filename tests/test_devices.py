"""The backend follows the data, and data never moves by itself."""

import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg

X = np.array([0.5, -1.0, 2.0])


def test_to_device_moves_arrays_and_nothing_else(gpu):
    tree = {"x": X.astype(np.float32), "rest": (1.5, None, "text")}
    moved = mg.to_device(tree, "cuda")
    assert mg.gpu_available() and gpu.holds(moved["x"]) and moved["rest"] == tree["rest"]
    assert mg.to_device(moved, "cuda")["x"] is moved["x"]
    back = mg.to_device(moved, "cpu")["x"]
    assert type(back) is np.ndarray and back.dtype == np.float32 and (back == X).all()


def test_to_device_refusals():
    with pytest.raises(ValueError, match='"cuda" or "cpu"'):
        mg.to_device(X, "gpu")
    with pytest.raises(mg.MinigradError, match="before the transform"):
        mg.grad(lambda x: mg.to_device(x, "cpu"))(1.0)


def test_without_cupy(monkeypatch):
    from minigrad.backends.cuda import cuda_backend

    monkeypatch.setitem(sys.modules, "cupy", None)
    cuda_backend.cache_clear()
    assert not mg.gpu_available()
    with pytest.raises(mg.MinigradError, match="pip install cupy"):
        mg.to_device(X, "cuda")


def test_importing_and_differentiating_load_numpy_alone():
    code = "import sys, minigrad; minigrad.hessian(abs)(1.0); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"cupy", "sympy", "scipy", "matplotlib"} & set(loaded.split())


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: a * b,
        lambda a, b: b - a,
        lambda a, b: a @ b,
        lambda a, b: np.maximum(a, b),
        lambda a, b: np.concatenate([a, b]),
        lambda a, b: np.where(a > 0, b, 0.0) * a,
        lambda a, b: mg.at(a)[:].set(b),
        lambda a, b: mg.jvp(np.sin, (a,), (b,)),
        lambda a, b: mg.vjp(np.sin, a)[1](b),
        lambda a, b: mg.jvp(lambda x: x, (a,), (b,)),
    ],
)
def test_mixing_host_and_device_arrays_raises(f, gpu):
    for args in ((X, gpu.put(X)), (gpu.put(X), X)):
        with pytest.raises(mg.MinigradError, match=r"mg\.to_device"):
            mg.vjp(f, *args)


# `a` and `b` are Python numbers, and `x` is on the device.
BESIDE = [
    lambda a, b, x: a * x + b,
    lambda a, b, x: np.sin(a * b) * x**a + np.exp(b),
    lambda a, b, x: np.where(a > 0, x * a, b),
    lambda a, b, x: np.where(x > 0, a, b * b) * x,
    lambda a, b, x: np.cumsum(np.where(a > b, x * a, x * x * b)[::-1]),
    lambda a, b, x: np.maximum(a, b) * x.reshape(3, 1) * np.minimum(a, 0),
    lambda a, b, x: np.clip(x, b, a),
    lambda a, b, x: mg.at(x)[[0, 2]].set(a * b) * mg.at(x)[1].add(a),
    lambda a, b, x: mg.array([a, x[0], b * a]) @ x,
    lambda a, b, x: np.hypot(a, b) * x[0] + a,
    lambda a, b, x: mg.vmap(lambda entry: a * b)(x) * x,
    lambda a, b, x: x**0 * a + x**2,
]


@pytest.mark.parametrize("f", BESIDE)
@pytest.mark.parametrize("closed_over", [False, True])
def test_python_numbers_are_differentiated_beside_device_arrays(f, closed_over, gpu):
    def results(x):
        args = (2.0, -0.5) if closed_over else (2.0, -0.5, x)
        g = lambda args: f(*args, x) if closed_over else f(*args)
        loss = lambda args: np.sum(g(args) ** 2)
        return [
            mg.grad(loss)(args),
            mg.jvp(g, (args,), (args,)),
            mg.hvp(loss, args, args),
            mg.hessian(loss)(args),
            mg.jacobian(g, mode="forward")(args),
            mg.jacobian(g, mode="reverse")(args),
            mg.jacobian(mg.grad(loss), mode="forward")(args),
        ]

    gpu.assert_close(results(gpu.put(X)), results(X), atol=1e-12)


def test_cupys_own_ufuncs_take_traced_values(gpu):
    cupy, x = gpu.xp, gpu.put(X)
    found = mg.grad(lambda y: np.sum(cupy.divide(cupy.tanh(y), x) + cupy.abs(y) + cupy.mod(y, 5)))(x)
    gpu.assert_close(found, 1 / np.cosh(X) ** 2 / X + np.sign(X) + 1)


def test_cupys_special_functions_take_traced_values(gpu):
    from cupyx.scipy.special import erf

    gpu.assert_close(mg.vmap(mg.grad(erf))(gpu.put(X)), 2 / np.sqrt(np.pi) * np.exp(-(X**2)))


def test_adding_into_a_device_array_raises_unless_the_value_has_escaped(gpu):
    total, kept = gpu.put(np.zeros(3)), []

    def f(x):
        nonlocal total
        kept.append(x)
        total += x

    with pytest.raises(mg.MinigradError, match=r"a = a \+ x"):
        mg.grad(f)(gpu.put(X))
    total += kept[0]
    gpu.assert_close(total, X)


def test_a_gradient_never_waits_for_the_device(gpu, rng):
    if gpu.name != "standin":
        pytest.skip("only the stand-in counts")
    import standin

    def loss(w, scale, x):
        h = np.maximum(x @ w, 0)[:, 1:]
        return scale * np.mean(np.where(h > 1, np.sqrt(h), h**2) - np.max(h, 1, keepdims=True))

    w, x = gpu.put((rng.normal(size=(3, 4)), rng.normal(size=(5, 3))))
    with standin.counting() as counts:
        mg.grad(loss, (0, 1))(w, 0.5, x)
        mg.hvp(lambda w: loss(w, 0.5, x), w, w)
    assert not counts.causes
