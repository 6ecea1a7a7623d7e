"""Loading of a command's input file as a document, with the flags applied to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lsqstudio import formula
from lsqstudio.api import build_fit_options
from lsqstudio.document import Document, ErrorSource, Series
from lsqstudio.document.data_files import read_series
from lsqstudio.document.histograms import DEFAULT_LOSS, DEFAULT_MODEL, count_column, set_bin_count
from lsqstudio.document.normalization import set_normalization
from lsqstudio.document.option_reconciliation import reconcile_options
from lsqstudio.document.propagation import carry_errors, select_error
from lsqstudio.document.series_list import split_by_headers
from lsqstudio.document.storage import is_document, load_document
from lsqstudio.document.templates import MissingNamesError, apply_template
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.solver import FitOptions
from lsqstudio.solver.data import WEIGHTING_FIELDS
from lsqstudio.tables import ReadOptions, Table
from lsqstudio.tables.table import list_distinct_values


@dataclass(frozen=True)
class ColumnSelection:
    """The unparsed values of the flags that choose columns and controls."""

    x: tuple[str, ...] = ()
    y: tuple[str, ...] = ()
    sigma: str | None = None
    sigma_x: str | None = None
    weight: str | None = None
    trials: str | None = None
    histogram: str | None = None
    zero: str | None = None
    full: str | None = None

    def split_by_headers(self, series: Series) -> list[Series]:
        """Return the sets of replicates, or of mean, SD and n, that the flags select, if any."""
        base = replace(self, y=()).apply_to(series)
        if (parts := split_by_headers(base))[0] is base:
            return []
        by_name = {part.y_name: part for part in parts} | {part.title: part for part in parts}
        table = series.table
        names = [y if y in by_name else table.names[table.get_column_index(y)] for y in self.y]
        return [by_name[name] for name in names] or parts if by_name.keys() >= set(names) else []

    def normalize(self, document: Document) -> Document:
        if self.zero is None and self.full is None:
            return document
        if self.zero is None or self.full is None:
            raise FitError("To normalize, give both --zero and --full.")
        return set_normalization(document, (self.zero, self.full))

    def apply_to(self, series: Series) -> Series:
        """Return `series` with the selected columns. A role that has no flag keeps its column."""
        if self == ColumnSelection():
            return series
        if self.histogram is not None:
            return self._count_values(series, self.histogram)
        table = series.table
        x = tuple(map(table.get_column_index, self.x)) or series.x
        ys = tuple(dict.fromkeys(_find_numeric_column(table, key) for key in self.y))
        y = ys[0] if ys else series.y
        if y in x and not self.y:
            y = _find_unused_column(table, preferred=series.x, used=x)
        elif set(ys) & set(x) and not self.x:
            is_full = len(table.columns) == len(ys)
            x = () if is_full else (_find_unused_column(table, (series.y,), ys),)
        if ys:
            series = replace(series, responses=ys if len(ys) > 1 else ())
        sources: dict[str, Any] = {
            name: _parse_error_source(table, text, used=(*x, y))
            for name in WEIGHTING_FIELDS
            if (text := getattr(self, name)) is not None
        }
        series = carry_errors(series, replace(series, x=x, y=y))
        for name, source in sources.items():
            series = select_error(series, name, source)
        return series

    def _count_values(self, series: Series, bins: str) -> Series:
        if replace(self, y=(), histogram=None) != ColumnSelection():
            raise FitError("--histogram counts one column, so it takes --y and no other column.")
        if not (bins.isdecimal() or bins == "auto"):
            raise FitError(f"--histogram takes a number of bins or auto, not {bins!r}.")
        bin_count = None if bins == "auto" else int(bins)
        if series.histogram:
            return set_bin_count(series, bin_count)
        y = _find_numeric_column(series.table, self.y[0]) if self.y else series.y
        return count_column(series, y, bin_count)


@dataclass(frozen=True)
class Template:
    """The values of --template and --map."""

    path: str
    document: Document
    mapping: dict[str, str]

    @classmethod
    def from_flags(
        cls, template_path: str | None = None, mapping: Sequence[tuple[str, str]] = ()
    ) -> "Template | None":
        if template_path is None and mapping:
            raise FitError("--map renames the columns of a template. Give --template too.")
        return (
            cls(template_path, load_document(template_path), dict(mapping))
            if template_path
            else None
        )

    def apply_to(self, paths: Sequence[Path], fit_keywords: dict[str, Any]) -> Document:
        try:
            document = apply_template(self.document, paths, self.mapping)
        except MissingNamesError as error:
            example = f"{error.missing[0]}={error.available[0]}"
            raise FitError(f"{error} Give its name with --map, as in --map {example!r}.") from None
        return replace(document, options=_merge_options(document, fit_keywords))

    def check_flags(
        self, read_options: ReadOptions, columns: ColumnSelection, *others: object
    ) -> None:
        if read_options != ReadOptions() or columns != ColumnSelection() or any(others):
            raise FitError(
                "The template says how to read the file and its columns. Drop those flags."
            )


def load_input(
    file: str, read_options: ReadOptions, columns: ColumnSelection, fit_keywords: dict[str, Any]
) -> Document:
    """Load a data table or a saved document. The flags override a document's settings."""
    if not is_document(file):
        if columns.histogram is not None:
            fit_keywords = {"model": DEFAULT_MODEL, "loss": DEFAULT_LOSS} | fit_keywords
        series = read_series(file, read_options)
        _require_one_block(series.table)
        options = build_fit_options(**fit_keywords)
        if len(columns.y) < 2 and (parts := columns.split_by_headers(series)):
            siblings = replace(columns, y=()).split_by_headers(series)
            controls = [each for each in siblings if each.title in (columns.zero, columns.full)]
            return columns.normalize(Document((parts[0], *controls), options=options))
        return columns.normalize(Document((columns.apply_to(series),), options=options))
    if read_options != ReadOptions():
        raise FitError(
            f"{file} is a document that contains its data. Drop the flags for reading a table."
        )
    saved = load_document(file)
    document = columns.normalize(saved.with_current(columns.apply_to(saved.current)))
    return replace(document, options=_merge_options(document, fit_keywords))


def _require_one_block(table: Table) -> None:
    if (index := table.title_column) is not None:
        titles = list(map(repr, list_distinct_values(table.columns[index], len(table))))
        raise FitError(
            f"{table.source} has the blocks {format_list(titles)}, which are separate series. "
            "Choose one with --block, join them with --block all, or use `lsqstudio batch`."
        )


def _merge_options(document: Document, fit_keywords: dict[str, Any]) -> FitOptions:
    """Merge `fit_keywords` into the saved options. Dicts such as `fix` are merged by key.

    If the model changes, a saved constraint is kept only if the new model has its parameters.
    """
    options, validated = document.options, build_fit_options(**fit_keywords)
    changes = {name: getattr(validated, name) for name in fit_keywords}
    if components := {name: changes[name] for name in ("model", "penalty") if name in changes}:
        options = reconcile_options(document, document.with_options(**components)).options
    merged = {
        name: getattr(options, name) | value if isinstance(value, dict) else value
        for name, value in changes.items()
    }
    return options.replace_fields(**merged)


def _find_numeric_column(table: Table, key: str) -> int:
    index = table.get_column_index(key)
    if table.columns[index].labels is not None:
        raise FitError(f"Column {table.names[index]!r} holds text, not numbers.")
    return index


def _find_unused_column(table: Table, preferred: tuple[int, ...], used: tuple[int, ...]) -> int:
    for index in (*preferred, *range(len(table.columns))):
        if index not in used and table.columns[index].labels is None:
            return index
    raise FitError("The table has no other numeric column. Give both --x and --y.")


def _parse_error_source(table: Table, text: str, used: tuple[int, ...]) -> ErrorSource:
    """Return the index of the column that `text` names, else `text` as a constant or formula."""
    if text.isdecimal() and text not in table.names and int(text) - 1 in used:
        raise FitError(f"Column {text} is already x or y. For the constant, write {text}.0.")
    try:
        return _find_numeric_column(table, text)
    except FitError as column_error:
        if text.isdecimal():
            raise FitError(f"{column_error} For the constant, write {text}.0.") from None
        try:
            names = formula.list_names(formula.parse(text))
        except FitError:
            raise column_error from None
        if not all(re.fullmatch(r"[yf]|x\d*", name) for name in names):
            raise
        return text
