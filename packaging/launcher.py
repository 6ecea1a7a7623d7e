"""The entry point of the bundled application, which also serves as joblib's child processes.

joblib starts them by running `sys.executable` with the arguments of a Python interpreter. In a
bundle that is this program, so it recognizes those arguments. It never executes them as code.
"""

import multiprocessing
import re
import runpy
import sys
from importlib import import_module

_BACKEND = "joblib.externals.loky.backend"
_TRACKER_COMMAND = re.compile(
    rf"from ({_BACKEND}\.resource_tracker) import main; main\((\d+), (True|False|\d+)\)"
)


def run_child_process(arguments: list[str]) -> bool:
    """Run the joblib worker or resource tracker that `arguments` name. Return False if neither."""
    if arguments[:2] == ["-m", f"{_BACKEND}.popen_loky_posix"]:
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__")
    elif (
        arguments[:1] == ["--multiprocessing-fork"] and arguments[1:2] and arguments[1].isdecimal()
    ):
        import_module(f"{_BACKEND}.popen_loky_win32").main(pipe_handle=int(arguments[1]))
    elif "-c" in arguments and (match := _TRACKER_COMMAND.fullmatch(arguments[-1])):
        import_module(match[1]).main(int(match[2]), match[3] not in ("False", "0"))
    else:
        return False
    return True


if __name__ == "__main__" and not run_child_process(sys.argv[1:]):
    multiprocessing.freeze_support()
    from lsqstudio.cli import main

    sys.exit(main())
