"""Protects the files that `--output` and `--save` would replace."""

from collections.abc import Sequence
from pathlib import Path

import click

from lsqstudio.document import Series
from lsqstudio.document.exported_files import is_exported_file
from lsqstudio.document.row_hashes import hash_rows
from lsqstudio.document.storage import is_document, load_document
from lsqstudio.errors import FitError
from lsqstudio.export.formats import CODE, FIGURES, FORMATS
from lsqstudio.tables import Ambiguous, read_table

_NON_TABLE_SUFFIXES = {
    suffix.lower()
    for format in FORMATS.values()
    if format.group in (CODE, FIGURES)
    for suffix in format.suffixes
} - {".txt"}
_MAX_INSPECTED_BYTES = 10_000_000
"""A larger file counts as a data table without being read."""
_REMEDY = "Choose another name, or add --force to replace it."

force_flag = click.option(
    "--force",
    is_flag=True,
    help="Let --output replace a data table, or --save a document made from other data.",
)


def check_replaceable(output: str | None, save: str | None, series: Sequence[Series]) -> None:
    """Raise `FitError` if writing would destroy anything but an earlier result of this kind."""
    if output and _has_content(Path(output)) and not is_exported_file(Path(output)):
        if is_document(output):
            raise FitError(f"{output} is a document. {_REMEDY}")
        if _is_data_table(Path(output)):
            raise FitError(f"{output} is a data table that lsqstudio did not export. {_REMEDY}")
    is_existing_document = save and _has_content(Path(save)) and is_document(save)
    if save and is_existing_document and not _is_made_from(Path(save), series):
        raise FitError(f"{save} is a document made from other data. {_REMEDY}")


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _is_data_table(path: Path) -> bool:
    if path.suffix.lower() in _NON_TABLE_SUFFIXES:
        return False
    if path.stat().st_size > _MAX_INSPECTED_BYTES:
        return True
    try:
        read_table(path)
    except FitError as error:
        # A table may need import options, so several lines under a table's suffix also count.
        has_table_suffix = path.suffix.lower() in (".csv", ".tsv", ".xlsx")
        return isinstance(error, Ambiguous) or (
            has_table_suffix and path.read_bytes().count(b"\n") > 1
        )
    return True


def _is_made_from(path: Path, series: Sequence[Series]) -> bool:
    """Whether each series of the document comes from a file of `series`, or equals one of them."""
    try:
        saved = load_document(path).series
    except FitError as error:
        raise FitError(f"{error} {_REMEDY}") from None
    files = {each.origin.path.resolve() for each in series if each.origin}
    others = [
        each
        for each in saved
        if len(each) and not (each.origin and each.origin.path.resolve() in files)
    ]
    return not others or set(map(_hash_cells, others)) <= set(map(_hash_cells, series))


def _hash_cells(series: Series) -> bytes:
    return hash_rows(series.table, series.table.columns).tobytes()
