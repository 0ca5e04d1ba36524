"""Per-example gradients of a 64-128-10 MLP: growth with the batch size, and time beside PyTorch's."""

import numpy as np

import minigrad as mg
from _timing import best_times, describe_machine, peak_bytes

SIZES = (128, 1280)


def problem(size: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    params = [rng.normal(0, 0.1, shape).astype(np.float32) for shape in [(64, 128), (128,), (128, 10), (10,)]]
    return params, rng.normal(size=(size, 64)).astype(np.float32), rng.integers(10, size=size)


def losses(params: list[np.ndarray], X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    W1, b1, W2, b2 = params
    return mg.nn.cross_entropy(np.tanh(X @ W1 + b1) @ W2 + b2, labels)


def ours(size: int):
    params, X, labels = problem(size)
    return lambda: mg.grad(losses)(params, mg.Batch(X), mg.Batch(labels))


def pytorch(size: int):
    import torch

    def loss(params, x, label):
        W1, b1, W2, b2 = params
        return torch.nn.functional.cross_entropy(torch.tanh(x @ W1 + b1) @ W2 + b2, label)

    args = mg.tree_map(torch.from_numpy, problem(size))
    return lambda: torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))(*args)


def main() -> None:
    runs = {size: ours(size) for size in SIZES}
    times = best_times({str(size): run for size, run in runs.items()})
    for size, run in runs.items():
        print(f"B = {size:5}: {times[str(size)] * 1e3:6.2f} ms, peak {peak_bytes(run) / 1e6:5.1f} MB")
    try:
        theirs = pytorch(SIZES[0])
    except ImportError:
        print(f"PyTorch is not installed, so there is no comparison.\n{describe_machine()}")
        return
    for found, expected in zip(runs[SIZES[0]](), theirs()):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    # Long turns, so that one library's idle threads have stopped spinning for most of the other's turn.
    times = best_times({"minigrad": runs[SIZES[0]], "torch": theirs}, rounds=15, least=0.3)
    print(
        f"B = {SIZES[0]}: minigrad {times['minigrad'] * 1e3:.2f} ms, torch.func.vmap(grad) "
        f"{times['torch'] * 1e3:.2f} ms, ratio {times['minigrad'] / times['torch']:.2f} (target: at most 1.5)"
    )
    print(describe_machine("torch"))


if __name__ == "__main__":
    main()
