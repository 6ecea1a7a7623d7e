"""The import graph of the package, including lazy and type-only imports."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("lsqstudio", cache_dir=None)
    dependencies = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert set(TopologicalSorter(dependencies).static_order()) == graph.modules


def test_spin_limit_is_set_only_while_numpy_loads():
    script = """
import os, sys
def report(event, arguments):
    if event == "import" and arguments[0] == "numpy._core._multiarray_umath":
        print(os.environ.get("OPENBLAS_THREAD_TIMEOUT"))
os.environ.pop("OPENBLAS_THREAD_TIMEOUT", None)
sys.addaudithook(report)
import lsqstudio
print(os.environ.get("OPENBLAS_THREAD_TIMEOUT"))
"""
    *while_loading, afterwards = subprocess.check_output([sys.executable, "-c", script]).split()
    assert set(while_loading) == {b"21"} and afterwards == b"None"
