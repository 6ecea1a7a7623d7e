"""Excel and OpenDocument workbooks. A sheet is converted to text and read like a CSV file."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list, format_shortest
from lsqstudio.tables.delimited import read_delimited
from lsqstudio.tables.options import Ambiguous, ReadOptions, check_byte_count, select_name
from lsqstudio.tables.table import Table
from lsqstudio.tables.text_file import TextFile

_SHEET_DIMENSION = re.compile(rb'<dimension ref="(?:[A-Z]+\d+:)([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_MAX_EMPTY_CELLS = 2_000_000
"""Calamine allocates a sheet's whole bounding rectangle, at 32 bytes for each cell."""
_EXCEL_EPOCH = datetime.datetime(1899, 12, 31)
_FIRST_REAL_DATE = datetime.datetime(1900, 3, 1)
"""Earlier dates in a workbook are durations of a day or more, formatted as a time of day."""


def read_workbook(data: bytes, options: ReadOptions) -> Table:
    """Read `options.sheet`, or else the active sheet or the first other one with a table."""
    workbook = _open_workbook(data)
    sheets = tuple(workbook.sheet_names)
    errors, best = [], None
    for name in _list_candidate_sheets(workbook, data, options.sheet):
        try:
            table = read_delimited(_convert_sheet(workbook, name), options, "tab")
        except Ambiguous:
            raise
        except FitError as error:
            errors.append(f"in sheet {name!r}, {error}")
            continue
        if best is None or len(table) > len(best):
            best = replace(table, sheets=sheets, options=table.options.replace_fields(sheet=name))
        if len(table) > 2:  # a cover sheet may hold a date or a version number
            break
    if best is None:
        raise FitError(errors[0] if errors else "it has no sheets.")
    others = [repr(name) for name in sheets if name != best.options.sheet]
    note = f"Read sheet {best.options.sheet!r}. The workbook also has {format_list(others)}."
    return replace(best, notes=(note, *best.notes)) if others else best


def read_sheet_text(data: bytes, sheet: str) -> TextFile:
    """Return one sheet as tab-delimited text."""
    workbook = _open_workbook(data)
    return _convert_sheet(workbook, _list_candidate_sheets(workbook, data, sheet)[0])


def _open_workbook(data: bytes) -> CalamineWorkbook:
    try:
        if data.startswith(b"PK"):
            _check_archive_size(zipfile.ZipFile(io.BytesIO(data)))
        return CalamineWorkbook.from_filelike(io.BytesIO(data))
    except FitError:
        raise
    except Exception:  # a corrupt archive raises many exception types
        raise FitError(
            "it is not a workbook that can be opened. It may be damaged, cut off or locked."
        ) from None


def _check_archive_size(archive: zipfile.ZipFile) -> None:
    check_byte_count(sum(entry.file_size for entry in archive.infolist()))
    for entry in archive.infolist():
        if not re.search(r"worksheets/[^/]*\.xml$", entry.filename):
            continue
        declared = _SHEET_DIMENSION.findall(archive.open(entry).read(4096))
        max_cells = _MAX_EMPTY_CELLS + entry.file_size / 4  # A filled cell takes over 4 bytes.
        if declared and _count_bounding_cells(declared) <= max_cells:
            continue
        # The declared range includes cells that are only formatted, which are not allocated.
        filled = _FILLED_CELL.findall(archive.read(entry))
        if filled and _count_bounding_cells(filled) > max_cells:
            corner = b"".join(max(filled, key=lambda cell: _count_bounding_cells([cell]))).decode()
            raise FitError(
                f"a sheet extends to cell {corner} but is nearly empty, which is too large to "
                "read. Delete the stray cells."
            )


def _count_bounding_cells(references: list[tuple[bytes, bytes]]) -> int:
    letters = max((column for column, _ in references), key=lambda column: (len(column), column))
    width = sum((letter - ord("A") + 1) * 26**i for i, letter in enumerate(letters[::-1]))
    return width * max(int(row) for _, row in references)


def _list_candidate_sheets(workbook: CalamineWorkbook, data: bytes, requested: str) -> list[str]:
    """Return the requested sheet, or all: the active one first, and hidden ones last."""
    if requested != "guess":
        return [select_name(workbook.sheet_names, requested)]
    active_index = 0
    if (
        data.startswith(b"PK")
        and "xl/workbook.xml" in (archive := zipfile.ZipFile(io.BytesIO(data))).namelist()
    ):
        match = re.search(rb'activeTab="(\d+)"', archive.read("xl/workbook.xml"))
        active_index = int(match[1]) if match else 0
    ranked = sorted(
        (sheet.visible != SheetVisibleEnum.Visible, index != active_index, index, sheet.name)
        for index, sheet in enumerate(workbook.sheets_metadata)
    )
    return [name for *_, name in ranked]


def _convert_sheet(workbook: CalamineWorkbook, name: str) -> TextFile:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    except CalamineError:
        raise FitError("the cells can't be read. The workbook may be damaged.") from None
    return TextFile.from_rows(_iter_sheet_rows(sheet))


def _iter_sheet_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    """Start at the sheet's row 1, so that line numbers equal row numbers."""
    time_columns: set[int] = set()
    for row in sheet.iter_rows() if sheet.start is not None else ():
        time_columns.update(i for i, cell in enumerate(row) if isinstance(cell, datetime.time))
        yield [_format_sheet_cell(cell, i in time_columns) for i, cell in enumerate(row)]


def _format_sheet_cell(cell: object, follows_times: bool) -> str:
    if isinstance(cell, float):
        text = format_shortest(cell)
        # A fourth decimal keeps 1.234 from being read as 1234.
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    if isinstance(cell, datetime.date):
        timestamp = datetime.datetime.fromisoformat(cell.isoformat())
        is_duration = _EXCEL_EPOCH <= timestamp < _FIRST_REAL_DATE and follows_times
        cell = timestamp - _EXCEL_EPOCH if is_duration else cell
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(abs(cell).total_seconds(), 60)
        sign = "-" * (cell.days < 0)
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell)
