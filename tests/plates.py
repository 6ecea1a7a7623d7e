"""Simulated plates and standard curves, written as CSV files."""

import numpy as np

DOSES = np.array([0, 1, 3, 10, 30, 100, 300, 1000.0])


def write_plate(path, ec50_by_name, seed=0, x_name="Dose", controls=True):
    """Write three replicates of each compound under blank headers, with one blank well."""
    rng = np.random.default_rng(seed)
    means = {name: 200 + 1800 / (1 + DOSES / ec50) for name, ec50 in ec50_by_name.items()}
    means |= {"Blank": 200 + 0 * DOSES, "DMSO": 2000 + 0 * DOSES} if controls else {}
    cells = np.column_stack([y + rng.normal(0, 25, len(y)) for y in means.values() for _ in "123"])
    rows = [[f"{x:g}", *(f"{y:.1f}" for y in row)] for x, row in zip(DOSES, cells, strict=True)]
    rows[3][2] = ""
    header = [x_name, *(cell for name in means for cell in (name, "", ""))]
    path.write_text("".join(",".join(row) + "\n" for row in (header, *rows)))
    return path


def write_standard_curve(path):
    """Write duplicate standards on y = 0.05 + 0.02 x, and three unknown samples."""
    rng = np.random.default_rng(1)
    rows = [
        f"Std,{x},,{0.05 + 0.02 * x + rng.normal(0, 0.01):.4f}"
        for x in (0, 5, 10, 20, 40, 80)
        for _ in range(2)
    ]
    rows += ["P1,,10,0.64", "P1,,10,0.66", "P2,,,2.5", "P3,,2,0.06"]
    path.write_text("\n".join(["Sample,Conc,Dilution,OD", *rows, ""]))
    return path
