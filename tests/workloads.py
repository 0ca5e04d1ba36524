"""One small use of each transform, for the tests of threads, interrupts, memory and pickling.

Each takes an array of three entries, and calls `between()` from inside the function that it transforms.
"""

import tempfile

import numpy as np

import minigrad as mg

DATA = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])
shared = mg.Variable(np.array([1.0, -2.0, 0.5]), name="shared")


def between():
    """The place where a test may raise."""


def wave(x):
    y = np.sin(x * shared)
    between()
    return np.where(x > 0, y, x[0] * y)


def loss(x):
    return np.sum(wave(x) ** 2)


@mg.custom_gradient
def cube(x):
    slope = 3 * x**2
    between()

    def rule(upstream):
        between()
        return upstream * slope

    return x**3, rule


@mg.custom_gradient
def scaled(x):
    def rule(upstream, variables):
        between()
        return upstream * shared, {shared: upstream * x}

    return x * shared, rule


@mg.primitive(elementwise=True)
def exponential(x):
    between()
    return np.exp(x)


@exponential.defvjp
def _(upstream, y, x):
    between()
    return upstream * y


def on_tape(x):
    with mg.GradientTape() as tape:
        x = tape.watch(x)
        y = np.sum(scaled(np.sin(x)) * shared)
    return tape.gradient(y, [x, shared])


def on_persistent_tape(x):
    with mg.GradientTape(persistent=True) as tape:
        x = tape.watch(x)
        slope = tape.gradient(np.sum(cube(x) * shared), x)
    return tape.jacobian(slope, [x, shared]), tape.gradient(slope, x, upstream=np.ones(3))


def on_nested_tapes(x):
    with mg.GradientTape() as outer:
        with mg.GradientTape() as inner:
            y = loss(x)
        size = np.sum(inner.gradient(y, shared) ** 2)
    return outer.gradient(size, shared)


def pulled_twice(x):
    pullback = mg.vjp(lambda x: mg.checkpoint(wave)(cube(x)), x)[1]
    return pullback(DATA[0]), pullback(DATA[1])


def watching_for_nans(x):
    with mg.debug_nans():
        return mg.grad(loss)(x), mg.jvp(wave, (x,), (x,))


def branch(t):
    return mg.cond(t > 0, lambda: np.sum(wave(t * DATA[0])), lambda: t**2)


def loop(t):
    def body(y):
        between()
        return y * 1.5 + shared[0]

    return mg.while_loop(lambda y: y < 3, body, t * t)


def recurrence(x):
    return mg.scan(lambda carry, row: (wave(carry + row), carry[0]), x, DATA)[0].sum()


def by_example(w, X):
    between()
    return np.tanh(X @ (w * shared))


@mg.jit
def jitted_loss(x):
    return loss(x) + branch(x[0])


def saved_and_loaded(f):
    with tempfile.TemporaryDirectory() as folder:
        mg.save(f"{folder}/f.mg", f, np.ones(3))
        return mg.load(f"{folder}/f.mg")


loaded = saved_and_loaded(lambda x: np.sum(cube(x)) + loop(x[0]))

WORKLOADS = {
    "grad": mg.grad(loss),
    "jvp": lambda x: mg.jvp(wave, (x,), (x,)),
    "vjp": pulled_twice,
    "jacobian": mg.jacobian(wave),
    "hessian": mg.hessian(loss),
    "elementwise_grad": mg.elementwise_grad(lambda x: exponential(x) * shared),
    "vmap": lambda x: mg.vmap(mg.grad(loss))(x * DATA),
    "tape": on_tape,
    "persistent tape": on_persistent_tape,
    "nested tapes": on_nested_tapes,
    "custom rule": lambda x: mg.hvp(lambda x: np.sum(cube(x)), x, x),
    "mapped custom rule": mg.grad(lambda x: np.sum(mg.vmap(cube)(x))),
    "primitive": mg.jacobian(exponential, mode="forward"),
    "checkpoint": mg.grad(lambda x: np.sum(mg.checkpoint(lambda: wave(x))() ** 2)),
    "cond": mg.vmap(mg.grad(branch)),
    "while_loop": mg.vmap(mg.grad(loop)),
    "scan": mg.value_and_grad(recurrence),
    "Batch": lambda x: mg.grad(by_example)(x, mg.Batch(DATA)),
    "Batch with a custom rule": lambda x: mg.grad(lambda w, X: cube(X @ w))(x, mg.Batch(DATA)),
    "debug_nans": watching_for_nans,
    "jit": mg.jit(mg.grad(lambda x: np.sum(cube(wave(x))) + loop(x[0]))),
    "grad of jit": mg.grad(jitted_loss),
    "jit, first call": lambda x: mg.jit(lambda x: np.sum(cube(x)) + branch(x[0]))(x),
    "loaded": loaded,
    "grad of loaded": mg.grad(loaded),
}


def point(seed):
    """Both signs are there, so that a `cond` under `vmap` takes both branches."""
    return np.random.default_rng(seed).uniform(0.3, 1.2, 3) * [1, -1, 1]


def assert_same(found, expected, where=""):
    __tracebackhide__ = True
    for a, b in zip(mg.tree_leaves(found), mg.tree_leaves(expected), strict=True):
        assert type(a) is type(b) and a.dtype == b.dtype and np.array_equal(a, b), f"{where}: {a!r} != {b!r}"
