"""The device itself: its name, its memory and its clock, which is the host's."""

import time
from types import SimpleNamespace

from .counts import record

_MEMORY = 16 * 10**9


class Event:
    def record(self, stream=None):
        self._time = time.perf_counter()

    def synchronize(self):
        record("synchronize", "syncs")


def get_elapsed_time(start_event, end_event):
    """In milliseconds."""
    return 1000 * (end_event._time - start_event._time)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)


CUPY_CUDA = {"Event": Event, "get_elapsed_time": get_elapsed_time, "is_available": lambda: True}
CUPY_RUNTIME = {
    "deviceSynchronize": lambda: record("synchronize", "syncs"),
    "getDevice": lambda: 0,
    "getDeviceCount": lambda: 1,
    "getDeviceProperties": lambda device: {"name": b"a stand-in on the CPU, not a GPU"},
    "memGetInfo": lambda: (_MEMORY, _MEMORY),
}
