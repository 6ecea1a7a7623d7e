"""The options of an export. Each format reads those in its `ExportFormat.option_names`."""

from typing import Any, Literal

import msgspec
import numpy as np

from lsqstudio.document.figure_style import FigureStyle, check_range
from lsqstudio.errors import FitError
from lsqstudio.solver.data import as_float_array


class ExportOptions(FigureStyle, frozen=True):
    """The keywords of `Fit.export`, whose docstring describes them."""

    at: tuple[tuple[float | str, ...], ...] = ()
    """Prediction points, each with one value or level per predictor. They replace the grid."""
    grid_points: int = 201
    grid_from: float | None = None
    grid_to: float | None = None
    grid_log: bool = False

    decimal: Literal[".", ","] = "."
    single: bool = False
    """Whether C code uses float rather than double."""
    function_name: str = "model"
    inverse: bool = False
    """Whether code also defines x as a function of y."""
    lookup_error: float | None = None
    """If set, code interpolates in the shortest table that is within this error of the curve."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("The number of points in the grid", self.grid_points, 2, 1_000_000)

    @classmethod
    def from_keywords(cls, saved: FigureStyle | None = None, /, **keywords: Any) -> "ExportOptions":
        """Validate keyword arguments. A value of None selects the `saved` one, or the default."""
        values = msgspec.structs.asdict(saved) if saved else {}
        values |= {name: value for name, value in keywords.items() if value is not None}
        if isinstance(names := values.get("box_parameters"), list | tuple):
            values["box_parameters"] = ", ".join(map(str, names))
        values = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in values.items()
        }
        if "at" in values:
            values["at"] = _normalize_points(values["at"])
        try:
            return msgspec.convert(values, cls)
        except msgspec.ValidationError as error:
            if isinstance(error.__cause__, FitError):
                raise error.__cause__ from None
            raise FitError(f"Invalid export option: {error}.") from None

    @property
    def figure_style(self) -> FigureStyle:
        return FigureStyle(**{name: getattr(self, name) for name in FigureStyle.__struct_fields__})

    def fit_to_page(self) -> "ExportOptions":
        """Return the options for a figure inside a report or a workbook."""
        return self.replace_fields(preset="none", font_size=None, width=16, height=10.5, unit="cm")

    def replace_fields(self, **changes: Any) -> "ExportOptions":
        return msgspec.structs.replace(self, **changes)


def _normalize_points(at: Any) -> list[list[float | str]]:
    """Convert a scalar, or an array of shape (n,) or (n, k), to one list per point."""
    points = np.atleast_1d(np.array(at, dtype=object))
    is_number = np.vectorize(lambda value: not isinstance(value, str), [bool])(points)
    points[is_number] = as_float_array(at if is_number.all() else points[is_number], "at").ravel()
    return (points[:, None] if points.ndim == 1 else points).tolist()
