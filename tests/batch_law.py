"""The shape law, worked out from the full Jacobian: the reference for every test of `mg.Batch`."""

import numpy as np


def by_law(jacobian, rank, output_axis, input_axis):
    """What the law keeps of a full Jacobian with `rank` output axes, and the largest entry that it drops."""
    if output_axis is None:
        return jacobian, 0.0
    if input_axis is None:
        return np.moveaxis(jacobian, output_axis, 0), 0.0
    blocks = np.moveaxis(jacobian, (output_axis, rank + input_axis), (0, 1))
    same = np.eye(len(blocks), dtype=bool)
    return blocks[same], np.abs(blocks[~same]).max(initial=0.0)


def batch_axis(labels):
    return labels.index("batch") if "batch" in labels else None
