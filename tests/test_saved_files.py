"""Files of every format version that was ever written still open, whole. `saved/write.py` made them."""

from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.core.primitive import PRIMITIVES
from minigrad.saving import container
from modes import forward, nested, reverse
from programs import opaque_sine

SAVED = Path(__file__).parent / "saved"
versions = pytest.mark.parametrize("version", range(1, container.VERSION + 1))


@versions
def test_operations(version):
    stored = np.load(SAVED / f"version-{version}" / "operations.npz")
    args, expected = (
        [stored[key] for key in stored if key.startswith(word)] for word in ("argument", "result")
    )
    found = mg.load(SAVED / f"version-{version}" / "operations.mg")(*args)
    for y, wanted in zip(found, expected, strict=True):
        tolerance = 1e-4 if wanted.dtype == np.float32 else 1e-9
        np.testing.assert_allclose(y, wanted, rtol=tolerance, atol=tolerance, strict=True)


@versions
def test_rules_control_flow_variables_and_trees(version):
    stored = np.load(SAVED / f"version-{version}" / "rules.npz")
    model = mg.load(SAVED / f"version-{version}" / "rules.mg", [opaque_sine])
    assert [(v.name, v.value) for v in model.variables] == [("scale", 1.5)]
    assert model({"x": 1.0})[0].label == "sample"
    weights = np.linspace(1, 2, stored["derivatives"].shape[-1])
    total = lambda x: weights @ np.stack(model({"x": x})[0].values)
    for x, derivatives in zip(stored["points"], stored["derivatives"]):
        found = [nested(total, [reverse] * order)(x) for order in range(3)]
        np.testing.assert_allclose(found, derivatives @ weights, rtol=1e-10)
    assert model({"x": 8.0})[1] == pytest.approx(1 / 12)
    for mode in (reverse, forward):
        with pytest.raises(mg.MinigradError, match="no higher one"):
            mode(lambda x: model({"x": x})[1])(8.0)


def test_version_1_uses_every_operation_that_it_could_hold():
    """A primitive that is added later needs no new version, and is listed here."""
    document, _ = container.read(SAVED / "version-1" / "operations.mg", 2**30)
    used = {step["op"] for program in document["programs"] for step in program["equations"]}
    assert PRIMITIVES.keys() - used == {"nonzero"}
