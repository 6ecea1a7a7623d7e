"""How long large files take to open, and how much memory that needs.

python -m tests.benchmarks.reading [ROWS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

PREAMBLE = "Simulated log\nRoom: 21 °C\n\n"
# A new process for each file, so that imports count and the peak is this file's own.
READER = """
import sys, time
from lsqstudio.tables import read_table

def read_memory(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))

idle, wall, cpu = read_memory("VmRSS"), time.perf_counter(), time.process_time()
table = read_table(sys.argv[1])
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
print(wall, cpu, read_memory("VmHWM") - idle, len(table) * len(table.columns))
"""


def simulate_layouts(row_count):
    """Return simulated tables, each with its arguments to `write_csv`."""
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": np.arange(row_count) / 1000, "y": rng.normal(size=row_count)})
    timestamps = np.datetime64("2026-01-01", "ms") + np.arange(row_count) * 1000
    groups = pl.Series(["control", "low dose", "high dose"]).gather(rng.integers(3, size=row_count))
    return {
        "comma, full precision": (frame, {}),
        "comma, 3 decimals": (frame, {"float_precision": 3}),
        "semicolon, decimal comma": (frame, {"separator": ";", "decimal_comma": True}),
        "spaces": (frame, {"separator": " ", "float_precision": 6}),
        "all quoted": (frame, {"quote_style": "always"}),
        "timestamps": (frame.with_columns(x=timestamps), {}),
        "with a text column": (frame.select(groups.alias("group"), pl.all()), {}),
        "a tenth missing": (frame.with_columns(y=pl.when(pl.col("y") < 1.28).then("y")), {}),
        "quoted text with commas": (frame.with_columns(group=groups + ", fed"), {}),
        "all of these, day first": (
            frame.with_columns(x=timestamps, group=groups + "; fed"),
            {"separator": ";", "decimal_comma": True, "datetime_format": "%d.%m.%Y %H:%M:%S"},
        ),
    }


def main(row_count=1_000_000):
    print(f"{row_count:,} rows{'':18}file MB  wall s   CPU s  peak MB  bound MB")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for name, (frame, dialect) in simulate_layouts(row_count).items():
            with path.open("wb") as file:
                file.write(PREAMBLE.encode())
                frame.write_csv(file, **dialect)
            output = subprocess.check_output([sys.executable, "-c", READER, path])
            wall, cpu, peak, cell_count = map(float, output.split())
            size = path.stat().st_size
            bound = 3 * size + 16 * cell_count
            print(
                f"{name:30}{size / 1e6:9.0f}{wall:8.2f}{cpu:8.2f}"
                f"{peak / 1e6:9.0f}{bound / 1e6:10.0f}"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
