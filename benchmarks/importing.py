"""The time of `import minigrad`, NumPy included, beside that of `import numpy`, each in a new process.

minigrad loads its parts on first use, so the time up to a first gradient is shown too.
"""

import os
import subprocess
import sys
import tempfile

from _timing import describe_machine

STATEMENTS = ["import numpy", "import minigrad", "import minigrad; minigrad.grad(abs)(1.0)"]
SCRIPT = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def main():
    print(describe_machine())
    with tempfile.TemporaryDirectory() as cache:  # With compiled bytecode, as an installed package has.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}

        def seconds(statement):
            command = [sys.executable, "-c", SCRIPT.format(statement)]
            return float(subprocess.check_output(command, env=environment))

        times = list(map(min, zip(*[list(map(seconds, STATEMENTS)) for _ in range(20)])))
    for statement, best in zip(STATEMENTS, times):
        print(f"{statement:<44}{best * 1e3:>6.0f} ms{best / times[0]:>6.2f}")


if __name__ == "__main__":
    main()
