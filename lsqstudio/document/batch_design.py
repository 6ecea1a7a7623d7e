"""How the series of a document relate: shared parameters, a series constant, and tests."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.sharing import PARALLELISM
from lsqstudio.document.document import Document
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.formula.program import to_variable_name
from lsqstudio.solver import FitOptions, Model, parse_model
from lsqstudio.solver.models import LIBRARY


class BatchDesign(NamedTuple):
    """The fields of these names in `Document`."""

    shared: tuple[str, ...] = ()
    constant: str = ""
    tests: tuple[str, ...] = ()
    reference: str = ""

    @classmethod
    def from_document(cls, document: Document) -> "BatchDesign":
        """Keep the names that the current model has and does not fix."""
        if not (document.shared or document.constant or document.tests):
            return cls()
        names = list_parameter_names(document)
        constant = document.constant if document.constant in names else ""
        if len(document.series) < 2:
            return cls(constant=constant if document.current.value is not None else "")
        free = [name for name in names if name not in document.options.fix and name != constant]
        tests = tuple(name for name in (*free, PARALLELISM) if name in document.tests)
        shared = tuple(name for name in free if name in document.shared)
        return cls(shared, constant, tests, document.reference if tests else "")

    def apply_constant(self, options: FitOptions, value: float | None, title: str) -> FitOptions:
        """Return the options of the series `title`, whose own value is `value`."""
        if not self.constant:
            return options
        if value is None:
            raise FitError(
                f"Series {title} has no value for {self.constant}. Type one in the Batch drawer, "
                "group by a numeric column, or put the number in the series' name."
            )
        return options.replace_fields(fix=options.fix | {self.constant: value})

    def require_reference(self, titles: Sequence[str]) -> None:
        """Raise `FitError` if the reference is not among `titles`, or nothing is tested."""
        if self.reference and self.reference not in titles:
            names = format_list([repr(title) for title in titles])
            raise FitError(f"There is no series {self.reference!r} as the reference, only {names}.")
        if self.reference and not set(self.tests) - {PARALLELISM}:
            raise FitError("A reference needs a parameter to test, whose ratios it gives.")


def apply_default_design(document: Document) -> Document:
    """If the model names a series constant, use it, and share all its other parameters.

    Any other constant of the model, such as a dose, is used if a column of its name gives it.
    """
    model = LIBRARY.get(document.options.model)
    for name in model.constants if model and len(document.series) > 1 else ():
        if name not in document.options.fix and _read_column_values(document, name):
            document = set_series_constant(document, name)
    has_values = sum(series.value is not None for series in document.series) > 1
    if not (model and model.series_constant and has_values):
        return document
    shared = tuple(name for name in model.example_values if name != model.series_constant)
    return replace(document, constant=model.series_constant, shared=shared)


def set_series_constant(document: Document, name: str) -> Document:
    """A column called `name` that has one number in each series replaces the series' values."""
    series = document.series
    if values := _read_column_values(document, name):
        series = tuple(replace(each, value=v) for each, v in zip(series, values, strict=True))
    shared = tuple(each for each in document.shared if each != name)
    return replace(document, series=series, constant=name, shared=shared)


def _read_column_values(document: Document, name: str) -> list[float]:
    """Return that number for every series, or nothing if one lacks it. Blank cells don't count."""
    values = []
    for series in document.series:
        columns = {to_variable_name(c.name).casefold(): c.values for c in series.table.columns}
        cells = columns.get(name.casefold(), np.empty(0)) if name else np.empty(0)
        numbers = cells[np.isfinite(cells)]
        if not len(numbers) or np.ptp(numbers):
            return []
        values.append(float(numbers[0]))
    return values


def parse_document_model(document: Document) -> Model:
    return parse_model(document.options.model, document.current.column_names)


def list_parameter_names(document: Document) -> tuple[str, ...]:
    """Return no names while the model's text is invalid."""
    with suppress(FitError):
        return parse_document_model(document).get_parameter_names(len(document.current.x_names))
    return ()
