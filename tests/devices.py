"""Where a test's arrays live: on the host, on the stand-in for CuPy, or on a real GPU."""

import numpy as np

import minigrad as mg

NAMES = ("numpy", "standin", "cupy")


class DeviceUnavailableError(RuntimeError):
    pass


class Device:
    """Moves trees of arrays to and from one device, and compares them.

    It walks trees by itself, so that a fault in minigrad's trees cannot hide in both sides of a comparison.
    """

    def __init__(self, name, xp):
        self.name = name
        self.xp = xp

    def __repr__(self):
        return f"Device({self.name!r})"

    def put(self, tree):
        """Copy the tree's NumPy arrays to the device. Python and NumPy scalars stay as they are."""
        # The host copies too, so that a test sees the same aliasing on every device.
        return _map(lambda x: self.xp.array(x) if isinstance(x, np.ndarray) else x, tree)

    def get(self, tree):
        """Bring the tree's device arrays back as NumPy arrays."""
        if self.xp is np:
            return tree
        return _map(lambda x: x.get() if isinstance(x, self.xp.ndarray) else x, tree)

    def wait(self):
        """Raise what the device has met so far. Put it last in a `pytest.raises` block."""
        if self.xp is not np:
            mg.to_device(None, "cpu")

    def holds(self, x):
        """Whether `x` is an ordinary array of this device. On the host a NumPy scalar is one too."""
        return type(x) is self.xp.ndarray or (self.xp is np and isinstance(x, np.generic))

    def assert_close(self, actual, expected, rtol=1e-7, atol=0):
        """Compare two trees in structure, shapes and values. A NaN passes only where one is expected.

        A list may stand for a tuple, and a nested list in `expected` for an array.
        """
        __tracebackhide__ = True
        for path, got, wanted in _pair_leaves(self.get(actual), self.get(expected), "result"):
            got, wanted = np.asarray(got), np.asarray(wanted)
            # assert_allclose alone would broadcast a scalar against any shape.
            assert got.shape == wanted.shape, f"{path} has shape {got.shape}, expected {wanted.shape}"
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol, equal_nan=True, err_msg=path)


def open_device(name):
    if name == "numpy":
        return Device(name, np)
    if name == "standin":
        import standin

        return Device(name, standin.install())
    try:
        import cupy
    except ImportError as error:
        raise DeviceUnavailableError(f"CuPy cannot be imported: {error}") from error
    # CuPy imports without a GPU, so only running a kernel proves that there is one.
    try:
        float(cupy.ones(2).sum())
    except Exception as error:
        raise DeviceUnavailableError(f"CuPy finds no working GPU: {error}") from error
    return Device(name, cupy)


def _map(function, tree):
    if isinstance(tree, dict):
        return {key: _map(function, branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        branches = [_map(function, branch) for branch in tree]
        return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)
    return function(tree)


def _pair_leaves(actual, expected, path):
    mismatch = f"{path} is {type(actual).__name__}, expected {type(expected).__name__}"
    if actual is None or expected is None:
        assert actual is expected, mismatch
    elif isinstance(actual, dict) or isinstance(expected, dict):
        assert isinstance(actual, dict) and isinstance(expected, dict), mismatch
        assert actual.keys() == expected.keys(), f"{path} has keys {list(actual)}, expected {list(expected)}"
        for key in actual:
            yield from _pair_leaves(actual[key], expected[key], f"{path}[{key!r}]")
    elif isinstance(actual, list | tuple):
        assert isinstance(expected, list | tuple), mismatch
        assert len(actual) == len(expected), f"{path} has {len(actual)} entries, expected {len(expected)}"
        for i, branch in enumerate(actual):
            yield from _pair_leaves(branch, expected[i], f"{path}[{i}]")
    else:
        assert not isinstance(expected, tuple), mismatch
        yield path, actual, expected
