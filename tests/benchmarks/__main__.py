"""Runs benchmarks, each in a process of its own: python -m tests.benchmarks [NAME...]

With no name, it runs those that docs/performance.md starts with. `all` runs every one.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

DEFAULT_NAMES = ("peers", "frames", "stalls", "startup", "memory")
WINDOW_NAMES = ("frames", "stalls", "surface", "teaching")
"""These import lsqstudio before numpy, as the application does: see `lsqstudio.blas_threads`."""
ALL_NAMES = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))


def main(names):
    for name in ALL_NAMES if names == ["all"] else names or DEFAULT_NAMES:
        if name not in ALL_NAMES:
            sys.exit(f"There is no benchmark '{name}'. Choose from: all, {', '.join(ALL_NAMES)}.")
        print(f"\n== {name} ==", flush=True)
        with tempfile.TemporaryDirectory() as home_directory:
            environment = {
                "QT_QPA_PLATFORM": "offscreen",
                **os.environ,
                "LSQSTUDIO_HOME": home_directory,
            }
            environment["QT_LOGGING_RULES"] = "default.warning=false"  # the offscreen plugin's
            imports = "runpy, lsqstudio" if name in WINDOW_NAMES else "runpy"
            run = f"runpy.run_module('tests.benchmarks.{name}', run_name='__main__')"
            command = [sys.executable, "-c", f"import {imports}; {run}"]
            subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
