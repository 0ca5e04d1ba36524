"""Trains a small convolutional network on scikit-learn's 8 × 8 digits, and prints accuracy and time."""

import time

import numpy as np
from sklearn.datasets import load_digits

import minigrad as mg
from minigrad import nn, optim

EPOCHS, BATCH = 8, 32


def initial_weights(rng):
    shapes = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "last": (10, 32 * 2 * 2)}
    return {
        name: (
            np.float32(rng.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:]))),
            np.zeros(shape[0], np.float32),
        )
        for name, shape in shapes.items()
    }


def logits(params, x):
    for layer in ("first", "second"):
        x = nn.relu(nn.max_pool2d(nn.conv2d(x, *params[layer], padding=1), 2))
    weight, bias = params["last"]
    return x.reshape(len(x), -1) @ weight.T + bias


def loss(params, images, labels):
    return np.mean(nn.cross_entropy(logits(params, images), labels))


def held_out_accuracy(seed=0):
    """Train on a random three quarters of the images, and score the rest."""
    rng, digits = np.random.default_rng(seed), load_digits()
    images, labels = np.float32(digits.images[:, None] / 16), digits.target
    held_out, training = np.split(rng.permutation(len(images)), [len(images) // 4])
    batches = len(training) // BATCH
    params, opt = initial_weights(rng), optim.Adam(lambda step: 0.01 * (1 - step / (EPOCHS * batches)))
    state = opt.init(params)
    for _ in range(EPOCHS):
        for batch in np.array_split(rng.permutation(training), batches):
            params, state = opt.update(params, mg.grad(loss)(params, images[batch], labels[batch]), state)
    return np.mean(logits(params, images[held_out]).argmax(axis=1) == labels[held_out])


if __name__ == "__main__":
    for seed in range(5):
        start = time.perf_counter()
        accuracy, seconds = held_out_accuracy(seed), time.perf_counter() - start
        print(f"seed {seed}: {accuracy:.1%} of held-out digits, {EPOCHS} epochs in {seconds:.1f} s")
