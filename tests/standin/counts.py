"""Counts of what costs time on a GPU: copies between host and device, and waits for the device."""

from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class Counts:
    to_device: int = 0
    to_host: int = 0
    # Apart from to_device, because host index arrays are allowed where host data is not.
    index_uploads: int = 0
    syncs: int = 0
    largest_to_host: int = 0  # in entries
    causes: list = field(default_factory=list)
    # The source of each RawKernel that was launched. A launch stalls nothing, so it is no cause.
    kernels: list = field(default_factory=list)


_open = []


@contextmanager
def counting():
    """Count what happens inside the block, on any thread. Blocks nest."""
    counts = Counts()
    _open.append(counts)
    try:
        yield counts
    finally:
        _open.remove(counts)


def record(cause, *counters):
    for counts in _open:
        counts.causes.append(cause)
        for counter in counters:
            setattr(counts, counter, getattr(counts, counter) + 1)


def record_download(cause, size):
    record(cause, "to_host", "syncs")
    for counts in _open:
        counts.largest_to_host = max(counts.largest_to_host, size)


def record_launch(source):
    for counts in _open:
        counts.kernels.append(source)
