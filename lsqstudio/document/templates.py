"""Repeats the analysis of a document on other data files.

There is no separate recipe: each series records how it was read, stacked, grouped and calculated,
and is the prototype of the new series. Exclusions, hand edits and pins belong to the old data.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lsqstudio.document import column_formulas, edits, replicates, series_list
from lsqstudio.document.aggregates import QUOTED_NAME
from lsqstudio.document.batch_design import set_series_constant
from lsqstudio.document.data_files import read_series
from lsqstudio.document.document import (
    REPLICATE_COLUMN,
    Document,
    Normalization,
    Series,
    generate_id,
)
from lsqstudio.document.normalization import parse_control_value, update_normalizations
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.tables import ReadOptions


class MissingNamesError(FitError):
    """The new file lacks columns or series that the template uses. A mapping resolves it."""

    def __init__(self, source: str, noun: str, missing: list[str], available: list[str]) -> None:
        self.noun, self.missing, self.available = noun, missing, available
        names, others = (format_list([*map(repr, each)]) for each in (missing, available))
        super().__init__(
            f"{source} has no {noun} {names}, which the template uses. It has {others}."
        )


def apply_template(
    template: Document, paths: Sequence[Path], mapping: Mapping[str, str] | None = None
) -> Document:
    """Return `template` with the series of `paths`, which make one experiment.

    `mapping` gives the new name of each column or series that the template knows by another.
    """
    prototypes, mapping = _list_prototypes(template), mapping or {}
    names, series = series_list.make_short_names(paths, keep_suffix=False), list[Series]()
    for path, name in zip(paths, names, strict=True):
        parts = _FileAnalysis(prototypes, _read_like(prototypes[0], path), mapping).build_series()
        if len(paths) > 1:
            parts = [
                replace(p, name=f"{name}: {p.title}" if len(parts) > 1 else name) for p in parts
            ]
        series += parts
    if len(paths) > 1 and all(each.value is None for each in series):
        series = series_list.assign_series_values(series)
    reference = mapping.get(template.reference, template.reference)
    _require_series(template, series, reference)
    document = replace(
        template,
        series=tuple(series),
        index=next((i for i, s in enumerate(series) if s.title == template.current.title), 0),
        pins=(),
        view=replace(template.view, against=None, zoom=None),
        reference=reference,
        sample_column=template.sample_column
        and mapping.get(template.sample_column, template.sample_column),
        dilution_column=template.dilution_column
        and mapping.get(template.dilution_column, template.dilution_column),
        id=generate_id(),
    )
    document = update_normalizations(set_series_constant(document, document.constant))
    fitted = (index for index, each in enumerate(document.series) if not each.is_control)
    return replace(document, index=next(fitted, 0)) if document.current.is_control else document


def spans_several_files(template: Document) -> bool:
    """Whether one experiment of `template` takes several files, as opposed to one file each."""
    return len({series.origin.path for series in template.series if series.origin}) > 1


def _list_prototypes(template: Document) -> list[Series]:
    """Return the series of the file of the current series, without that file's name."""
    current = template.current
    path = current.origin and current.origin.path
    series = [each for each in template.series if (each.origin and each.origin.path) == path]
    if not path and len({each.y_name for each in series}) < len(series):
        raise FitError(
            "The template's series were not split by a column of their file, so the split can't be "
            "repeated."
        )
    if not spans_several_files(template):
        return series
    return [replace(each, name=each.name.partition(": ")[2], value=None) for each in series]


def _read_like(prototype: Series, path: Path) -> Series:
    """Fall back on the default sheet, since an instrument may name each sheet by its run."""
    options = prototype.origin.options if prototype.origin else ReadOptions()
    try:
        return read_series(path, options)
    except FitError:
        if options.sheet == "guess":
            raise
        return read_series(path, options.replace_fields(sheet="guess"))


def _require_series(template: Document, series: list[Series], reference: str) -> None:
    """Raise unless the reference and the controls are among `series`."""
    old_titles, titles = ({s.title for s in each} for each in (template.series, series))
    controls = (
        text
        for each in series
        if each.normalization
        for text in (each.normalization.zero, each.normalization.full)
        if text in old_titles and text not in each.table.names and parse_control_value(text) is None
    )
    needed = dict.fromkeys([*controls, *([reference] if reference and template.tests else [])])
    short_titles = {title.rpartition(": ")[2] for title in titles}
    if missing := [name for name in needed if name not in titles | short_titles]:
        available = [each.title for each in series]
        raise MissingNamesError(series[0].table.source, "series", missing, available)


class _FileAnalysis:
    """Builds the series of `fresh`, a file as it was read, after the `prototypes`."""

    def __init__(self, prototypes: list[Series], fresh: Series, mapping: Mapping[str, str]) -> None:
        self._prototypes, self._fresh, self._mapping = prototypes, fresh, mapping
        self._by_title = {self._map_name(each.title): each for each in prototypes}
        first = prototypes[0]
        self._has_replicate_headers = bool(first.origin and first.origin.has_replicate_headers)

    def build_series(self) -> list[Series]:
        self._require_columns()
        series, sources = [], list(self._iter_sources())
        for prototype, source in sources:
            parts = [whole := self._copy_columns(prototype, source)]
            for name, _ in prototype.origin.group if prototype.origin else ():
                column = source.table.names.index(self._map_name(name))
                parts = [g for part in parts for g in series_list.split_by_group(part, column)]
            if parts[0] is not whole and len(sources) > 1:
                parts = [replace(p, name=series_list.join_names(p.name, p.y_name)) for p in parts]
            series += [self._copy_settings(prototype, part) for part in parts]
        return series

    def _map_name(self, name: str) -> str:
        return self._mapping.get(name, name)

    def _require_columns(self) -> None:
        needed = dict.fromkeys(
            name for prototype in self._prototypes for name in self._list_used_columns(prototype)
        )
        names = self._fresh.table.names
        if missing := [name for name in needed if self._map_name(name) not in names]:
            used = set(map(self._map_name, needed))
            available = [name for name in names if name not in used] or list(names)
            raise MissingNamesError(self._fresh.table.source, "column", missing, available)

    def _list_used_columns(self, prototype: Series) -> list[str]:
        """Return names in the old file. Headers define their own replicates, under any names."""
        names, origin = prototype.table.names, prototype.origin
        file_names = _get_file_names(prototype)
        used = [names[index] for index in sorted(edits.get_column_roles(prototype))]
        used += [
            n
            for text in prototype.formulas.values()
            for n in column_formulas.list_formula_inputs(text)
        ]
        if typed := [name for name in used if name not in (*file_names, *prototype.formulas)]:
            raise FitError(
                f"The template's column {typed[0]!r} was typed, so it can't be repeated."
            )
        if normalization := prototype.normalization:
            used += [
                text.partition("=")[0].strip() for text in (normalization.zero, normalization.full)
            ]
        columns = [file_names[name] for name in used if name in file_names]
        if origin is None:
            return columns
        columns += [name for name, _ in origin.group]
        columns = [name for name in columns if name != REPLICATE_COLUMN or not origin.replicates]
        if self._has_replicate_headers:
            return [name for name in columns if name not in origin.replicates]
        return [*columns, *origin.replicates]

    def _iter_sources(self) -> Iterator[tuple[Series, Series]]:
        """Yield each prototype with the table that it applies to, before any grouping."""
        fresh, names = self._fresh, self._fresh.table.names
        if self._has_replicate_headers:
            default = next((p for p in self._prototypes if not p.is_control), self._prototypes[0])
            file_names = [_get_file_names(default).get(name, "") for name in default.x_names]
            x = [names.index(name) for name in map(self._map_name, file_names) if name in names]
            fresh = replace(fresh, x=tuple(x) or fresh.x)
            groups = replicates.find_replicate_groups(fresh, needs_replicates=False)
            for source in replicates.stack_replicates(fresh, groups, has_headers=True):
                yield self._by_title.get(source.title, default), source
            return
        by_response = {
            (each.y_name, each.origin and each.origin.replicates): each
            for each in reversed(self._prototypes)
        }
        for prototype in (each for each in self._prototypes if each in by_response.values()):
            if stacked := prototype.origin and prototype.origin.replicates:
                groups = [
                    [names.index(self._map_name(name)) for name in replicate_names]
                    for _, replicate_names in by_response
                    if replicate_names
                ]
                group = [names.index(self._map_name(name)) for name in stacked]
                yield prototype, replicates.stack_group(replace(fresh, x=()), group, groups)
            else:
                yield prototype, fresh

    def _copy_columns(self, prototype: Series, source: Series) -> Series:
        """Give `source` the column names, calculated columns and roles of `prototype`."""
        new_names = {name: name for name in prototype.formulas}
        for name, file_name in _get_file_names(prototype).items():
            is_response = prototype.origin and file_name in prototype.origin.replicates
            new_name = source.y_name if is_response else self._map_name(file_name)
            is_renamed = name != file_name and not (is_response and new_name != file_name)
            if is_renamed and new_name in source.table.names and name not in source.table.names:
                source = edits.rename_column(source, source.table.names.index(new_name), name)
                new_name = name
            new_names[name] = new_name
        quoted = {
            column_formulas.quote_name(old): column_formulas.quote_name(new)
            for old, new in new_names.items()
        }
        for name, text in prototype.formulas.items():
            new_names[name] = edits.make_unique_column_name(source, name)
            text = re.sub(QUOTED_NAME, lambda match: quoted[match[0]], text)
            source = edits.add_column(source, new_names[name], text)
            quoted[column_formulas.quote_name(name)] = column_formulas.quote_name(new_names[name])

        def find_column(index: int) -> int:
            name = new_names[prototype.table.names[index]]
            index = source.table.names.index(name)
            if source.table.columns[index].labels is not None:
                raise FitError(f"Column {name!r} of {source.table.source} holds text, not numbers.")
            return index

        roles: dict[str, Any] = {
            field: find_column(each) if isinstance(each := getattr(prototype, field), int) else each
            for field in ("y", *edits.ERROR_ROLES)
        }
        name = source.title if self._has_replicate_headers else self._map_name(prototype.name)
        x = tuple(map(find_column, prototype.x))
        return replace(source, x=x, name=name, id=generate_id(), **roles)

    def _copy_settings(self, default: Series, series: Series) -> Series:
        """Copy from the prototype with the same title, if there is one."""
        prototype = self._by_title.get(series.title, default)
        if self._map_name(prototype.title) == series.title:
            value = series.value if prototype.value is None else prototype.value
            series = replace(series, value=value, visible=prototype.visible)
        if normalization := prototype.normalization:
            controls = map(self._map_control, (normalization.zero, normalization.full))
            series = replace(series, normalization=Normalization(next(controls), next(controls)))
        return series

    def _map_control(self, text: str) -> str:
        name, separator, value = text.partition("=")
        return self._mapping.get(text) or self._map_name(name.strip()) + separator + value


def _get_file_names(series: Series) -> Mapping[str, str]:
    """Map each column that came from a file, or from the clipboard, to its name there."""
    if series.origin:
        return series.origin.names
    return {name: name for name in series.table.names if name not in series.formulas}
