"""`RawKernel`: the same CUDA source, compiled for the host, with its threads run one after another.

CuPy hands a kernel the bare bytes of its arguments, and a wrong type gives garbage. Here it raises.
Compiled libraries are kept in `.cache/kernels/`.
"""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from .array import ndarray
from .counts import record_launch

_PRELUDE = (Path(__file__).parent / "prelude.h").read_text()
_CACHE = Path(__file__).parents[2] / ".cache" / "kernels"
_FLAGS = ["-std=c++17", "-O0", "-ffp-contract=off", "-shared", "-fPIC", "-pipe"]
if sys.platform == "linux":  # Linking the C++ library would take as long as all the rest.
    _FLAGS += ["-nostdlib", "-fsanitize=alignment", "-lm"]

_CODES = {
    "bool": "?",
    "signed char": "i1",
    "short": "i2",
    "int": "i4",
    "long long": "i8",
    "unsigned char": "u1",
    "unsigned short": "u2",
    "unsigned int": "u4",
    "unsigned long long": "u8",
    "float": "f4",
    "double": "f8",
}
_MOST_ARGUMENT_BYTES = 4096  # Before CUDA 12.1, and on older cards since.

_LAUNCHER = """
extern "C" int launch(unsigned blocks, unsigned threads, void** arguments) {{
    misaligned = 0;
    blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x--;)  // Backwards: a GPU promises no order.
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) device::{name}({arguments});
    return misaligned;
}}
"""


class RawKernel:
    def __init__(self, code, name, options=()):
        self.code, self.name, self.options = code, name, options
        self._parameters = _parameters(code, name)
        self._launch = None

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        if not (0 < blocks < 2**31 and 0 < threads <= 1024):
            raise RuntimeError(
                f"CUDA_ERROR_INVALID_VALUE: cannot launch {blocks} blocks of {threads} threads"
            )
        values = [_as_bytes(x, *parameter) for x, parameter in zip(args, self._parameters, strict=True)]
        if sum(value.nbytes for value in values) > _MOST_ARGUMENT_BYTES:
            raise RuntimeError("Formal parameter space overflowed")
        self._launch = self._launch or _load(self._host_source()).launch
        record_launch(self.code)
        addresses = (ctypes.c_void_p * len(values))(*[value.ctypes.data for value in values])
        if self._launch(blocks, threads, addresses):
            raise RuntimeError("CUDA_ERROR_MISALIGNED_ADDRESS: misaligned address")

    def _host_source(self):
        arguments = [
            f"*({kind}{'*' * is_pointer}*)arguments[{n}]"
            for n, (kind, is_pointer) in enumerate(self._parameters)
        ]
        launcher = _LAUNCHER.format(name=self.name, arguments=", ".join(arguments))
        return f"{_PRELUDE}\nnamespace device {{\n{self.code}\n}}\n{launcher}"


def _parameters(code, name):
    """For each parameter of the kernel, its C type and whether it points to that type."""
    aliases = {alias: kind for kind, alias in re.findall(r"typedef ([\w ]+) (\w+);", code)}
    declared = re.search(rf'extern "C" __global__ void {name}\(([^)]*)\)', code)[1]
    found = []
    for parameter in declared.split(","):
        kind = " ".join(
            word for word in re.findall(r"\w+", parameter)[:-1] if word not in ("const", "__restrict__")
        )
        found.append((aliases.get(kind, kind), "*" in parameter))
    return found


def _as_bytes(x, kind, is_pointer):
    dtype = np.dtype(_CODES[kind])
    if not isinstance(x, ndarray if is_pointer else np.generic) or x.dtype != dtype:
        raise TypeError(f"A parameter of type {kind}{'*' * is_pointer} was given {type(x)}")
    return np.array(x.data.ptr, np.uintp) if is_pointer else np.array(x)


def _load(source):
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if compiler is None:
        pytest.skip("the stand-in runs kernels by compiling them for the host, and found no C++ compiler")
    library = _CACHE / (hashlib.sha256(repr((source, _FLAGS)).encode()).hexdigest()[:32] + ".so")
    if not library.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            built = Path(folder) / library.name
            command = [compiler, "-x", "c++", "-", "-o", built, *_FLAGS]
            done = subprocess.run(command, input=source, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"The kernel does not compile:\n{done.stderr}")
            built.replace(library)  # In one step, since another process may be about to load it.
    return ctypes.CDLL(str(library))
