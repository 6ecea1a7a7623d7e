"""Fixtures that provide data and export contexts."""

from dataclasses import replace

import numpy as np
import pytest

from lsqstudio.api import Fit
from lsqstudio.document import Series
from lsqstudio.document.edits import move_point, set_excluded
from lsqstudio.export import ExportContext
from lsqstudio.solver import FitOptions
from lsqstudio.tables import Column, Table


@pytest.fixture
def make_context():
    """A factory, called as `make_context({"t": x, "v": y}, model=...)`. The last column is y."""

    def build_context(columns, edit=lambda series: series, sigma=None, **options):
        table_columns = tuple(
            Column(name, np.array(values, float)) for name, values in columns.items()
        )
        table = Table(table_columns, np.arange(len(table_columns[0].values)) + 2, source="data.csv")
        series = Series(table, tuple(range(len(table_columns) - 1)), len(table_columns) - 1)
        series = edit(replace(series, sigma=sigma))
        return ExportContext(Fit.from_data(series.data, FitOptions(**options)), series)

    return build_context


@pytest.fixture
def parabola_data():
    """30 noisy points on a parabola."""
    x = np.linspace(1, 10, 30)
    return {"Time (s)": x, "Height (m)": 2 + 3 * x - x**2 / 4 + np.sin(37 * x) / 3}


@pytest.fixture
def timestamp_data():
    """60 points whose x is a Unix time, so that a polynomial must be centered."""
    x = 1.7e9 + np.linspace(0, 86_400, 60)
    return {"t": x, "v": np.sin((x - x[0]) / 15_000) + np.sin(np.arange(60.0) ** 2) / 50}


@pytest.fixture
def plane_data():
    """25 noisy points on a plane in two predictors."""
    x1, x2, noise = np.random.default_rng(0).normal(size=(3, 25))
    return {"a": x1, "b": x2, "c": 1 + 2 * x1 - x2 + noise / 10}


@pytest.fixture
def edit_series():
    """An `edit` for `make_context` that excludes rows 3 and 4 and moves row 7."""
    return lambda series: move_point(set_excluded(series, np.array([3, 4]), True), 7, 3.3, 9.0)
