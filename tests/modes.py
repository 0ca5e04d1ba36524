"""The ways to take the derivative of a function of one scalar. Each maps a function to a function."""

import itertools

import minigrad as mg


def reverse(f):
    return mg.grad(f)


def forward(f):
    return lambda x: mg.jvp(f, (x,), (1.0,))[1]


def tape(f):
    def derivative(x):
        with mg.GradientTape() as recording:
            x = recording.watch(x)
            y = f(x)
        return recording.gradient(y, x)

    return derivative


def nested(f, modes):
    for mode in modes:
        f = mode(f)
    return f


def mixes(order, modes=(reverse, forward, tape)):
    return list(itertools.product(modes, repeat=order))


def on_one_tape(f, x, order):
    """Derivatives 1 to `order`, from a persistent tape that differentiates its own gradients."""
    with mg.GradientTape(persistent=True) as recording:
        x = recording.watch(x)
        found = [f(x)]
        for _ in range(order):
            found.append(recording.gradient(found[-1], x))
    return [float(y) for y in found[1:]]


def derivative(f, *modes):
    """A Jacobian of any `f` for each of `modes`, such as "forward", the innermost first."""
    for mode in modes:
        f = mg.jacobian(f, mode=mode)
    return f
