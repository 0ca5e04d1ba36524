"""Peak memory and time of a gradient through 100 layers, stored whole and in 10 checkpointed segments."""

import numpy as np

import minigrad as mg
from _timing import best_times, describe_machine, peak_bytes

LAYERS, SEGMENTS, BATCH, WIDTH = 100, 10, 2048, 64


def gradient(wrap):
    def segment(h, weights):
        for W in weights:
            h = np.tanh(h @ W)
        return h

    def loss(weights, h):
        step = LAYERS // SEGMENTS
        for start in range(0, LAYERS, step):
            h = wrap(segment)(h, weights[start : start + step])
        return np.mean(h**2)

    rng = np.random.default_rng(0)
    weights = list(rng.normal(0, WIDTH**-0.5, (LAYERS, WIDTH, WIDTH)).astype(np.float32))
    X = rng.normal(size=(BATCH, WIDTH)).astype(np.float32)
    return lambda: mg.grad(loss)(weights, X)


def main() -> None:
    runs = {"stored": gradient(lambda f: f), "checkpointed": gradient(mg.checkpoint)}
    np.testing.assert_array_equal(runs["stored"](), runs["checkpointed"]())
    peaks, times = {name: peak_bytes(run) for name, run in runs.items()}, best_times(runs, rounds=10)
    for name in runs:
        print(f"{name:13} peak {peaks[name] / 1e6:5.1f} MB, {times[name] * 1e3:4.0f} ms")
    print(f"Memory falls {peaks['stored'] / peaks['checkpointed']:.1f}-fold (target: at least 3)")
    print(describe_machine())


if __name__ == "__main__":
    main()
