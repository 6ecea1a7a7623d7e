"""One series of a batch, with its data and its fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from lsqstudio.api import Fit, copy_numeric_argument
from lsqstudio.document import Series
from lsqstudio.errors import FitError
from lsqstudio.export.experiment import BatchEntry
from lsqstudio.solver import Data

CANCELLED_MESSAGE = "Canceled before it was fitted."
_get_data_settings = attrgetter(
    "x", "y", "sigma", "sigma_x", "weight", "trials", "sd", "count", "normalization"
)


@dataclass(eq=False)
class BatchItem:
    """One series of a batch, with its data and fit, or the error that prevented either."""

    name: str
    data: Data | None = None
    fit: Fit | None = None
    error: str | None = None
    series: Series | None = None
    value: float | None = None
    """The number that the series stands for."""
    is_control: bool = False
    """Whether the series only serves to normalize the others, so that it needs no fit."""

    @classmethod
    def from_series(cls, series: Series) -> "BatchItem":
        try:
            return cls(series.title, series.data, series=series, value=series.value)
        except FitError as error:
            return cls(
                series.title,
                error=str(error),
                series=series,
                value=series.value,
                is_control=series.is_control,
            )

    @classmethod
    def from_arguments(cls, name: str, arguments: Mapping[str, Any]) -> "BatchItem":
        try:
            arrays = {key: copy_numeric_argument(value, key) for key, value in arguments.items()}
            return cls(name, Data.from_arrays(**arrays))
        except FitError as error:
            return cls(name, error=str(error))

    @property
    def entry(self) -> BatchEntry:
        error = None if self.fit else self.error or CANCELLED_MESSAGE
        return BatchEntry(self.name, self.fit, error, self.value, self.series)

    def reuse_for(self, series: Series) -> "BatchItem | None":
        """Return a copy for `series`, if at most its name, value or visibility has changed."""
        if (previous := self.series) is None or self.data is None:
            return None
        has_same_rows = previous.table is series.table and previous.excluded is series.excluded
        if has_same_rows and _get_data_settings(previous) == _get_data_settings(series):
            return replace(self, name=series.title, series=series, value=series.value)
        return None
