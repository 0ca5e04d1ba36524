"""Timing that survives a noisy machine, shared by the benchmarks."""

import os
import platform
import time
import tracemalloc
from collections.abc import Callable, Mapping
from importlib.metadata import version
from math import ceil
from pathlib import Path


def best_times(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 30,
    least: float = 0.02,
    clock: Callable[[], float] = time.perf_counter,
    pause: float = 0,
) -> dict[str, float]:
    """Each contender's seconds for one call: the minimum over `rounds`, since noise only ever adds time.

    The contenders take turns, so that a slow spell of the machine hits them all. A turn repeats the call for
    about `least` seconds. The garbage collector stays on, as it is for users. For code that runs on one core,
    `clock=time.process_time` leaves out the time given to other processes. Each turn starts after a `pause`.
    """

    def seconds(name: str, calls: int) -> float:
        start = clock()
        for _ in range(calls):
            contenders[name]()
        return (clock() - start) / calls

    calls = {name: ceil(least / max(min(seconds(name, 1), seconds(name, 1)), 1e-6)) for name in contenders}

    def turn(name: str) -> float:
        time.sleep(pause)
        return seconds(name, calls[name])

    turns = [{name: turn(name) for name in contenders} for _ in range(rounds)]
    return {name: min(times[name] for times in turns) for name in contenders}


def peak_bytes(run: Callable[[], object]) -> int:
    """The most memory that one call holds at a time, NumPy's buffers included."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def describe_machine(*libraries: str) -> str:
    """One line with the processor, and the versions of Python, NumPy and `libraries`."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor() or platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", *libraries))
    return f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}"
