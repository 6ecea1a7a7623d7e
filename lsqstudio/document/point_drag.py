"""Successive moves of one point, whose fits share the work on all the other rows."""

import weakref
from collections import defaultdict
from dataclasses import replace

import numpy as np

from lsqstudio.document import edits
from lsqstudio.document.document import Series
from lsqstudio.errors import FitError
from lsqstudio.solver import Data
from lsqstudio.solver.data import MAX_MAGNITUDE
from lsqstudio.typing import Floats


class ColumnVersions:
    """Makes versions of one column that differ only at one index.

    The memory of a version that nothing refers to is reused, which spares copying the other rows.
    """

    def __init__(self) -> None:
        self._buffers: list[tuple[weakref.ref[Floats], Floats]] = []

    def replace_value(self, values: Floats, index: int, value: float) -> Floats:
        unused = (i for i, (reference, _) in enumerate(self._buffers) if reference() is None)
        position = next(unused, None)
        buffer = np.array(values, float) if position is None else self._buffers.pop(position)[1]
        buffer[index] = value
        # Views of this array keep it alive, whereas views of a plain view would bypass it.
        version = np.frombuffer(buffer.data)
        self._buffers.append((weakref.ref(version), buffer))
        return version


class PointDrag:
    """Produces series that differ only in `row`. `series` is the latest of them."""

    def __init__(self, series: Series, row: int) -> None:
        self.series, self.row = series, row
        self._moved_series: weakref.WeakSet[Series] = weakref.WeakSet()
        self._data: Data | None = None
        """The `data` of `series`, if that of the next series can be derived from it."""
        self._versions: defaultdict[int | str, ColumnVersions] = defaultdict(ColumnVersions)
        """By the index of a table column, or the name of a field of `Data`."""

    def __contains__(self, series: Series) -> bool:
        """Whether `series` is a result of `move_to`."""
        return series in self._moved_series

    def move_to(self, x: float, y: float) -> Series:
        if self._data and abs(x) + abs(y) < MAX_MAGNITUDE:
            self.series = self._derive_series(x, y)
            self._data = vars(self.series)["data"] = self._derive_data(self._data)
        else:
            self.series = edits.move_point(self.series, self.row, x, y)
            self._data = self._build_data()
        self._moved_series.add(self.series)
        return self.series

    def _build_data(self) -> Data | None:
        """Return the series' data, unless moving the row can change more than its x and y."""
        series = self.series
        sources = series.sigma, series.sigma_x, series.weight, series.trials
        has_dependents = series.formulas or any(
            isinstance(source, str) or source in (*series.x, series.y) for source in sources
        )
        is_transformed = series.normalization or series.count is not None
        # The move that marks the row as edited also changes the notes of the data.
        is_marked = self.row in series.moved or self.row in series.added
        if has_dependents or is_transformed or series.categories or not is_marked:
            return None
        try:
            data = series.data
        except FitError:
            return None  # The fit reports it.
        is_fitted = data.x.ndim == 1 and len(data) > 1 and self.row in data.row_indices
        return data if is_fitted else None

    def _derive_series(self, x: float, y: float) -> Series:
        series, row, columns = self.series, self.row, list(self.series.table.columns)
        for index, value in edits.make_point_cells(series, x, y, slice(row, row + 1)).items():
            values = self._versions[index].replace_value(columns[index].values, row, value)
            columns[index] = replace(columns[index], values=values)
        return replace(series, table=replace(series.table, columns=tuple(columns)))

    def _derive_data(self, data: Data) -> Data:
        series, index = self.series, int(data.row_indices.searchsorted(self.row))

        def select_rows(name: str, column: Floats) -> Floats:
            if len(data) == len(column):
                return column
            return self._versions[name].replace_value(getattr(data, name), index, column[self.row])

        x, y = select_rows("x", series.x_values), select_rows("y", series.y_values)
        return data.move_row(index, x, y)
