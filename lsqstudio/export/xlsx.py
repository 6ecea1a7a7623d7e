"""Encodes tables as an .xlsx file.

XlsxWriter builds the package: styles, header rows and pictures. The data rows are then inserted as
SpreadsheetML (ECMA-376, 18.3.1), a column at a time. Its own cell methods are 6 times as slow, and
round numbers to 16 digits.
"""

import io
import math
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from lsqstudio.formatting import sanitize_line
from lsqstudio.progress import checkpoint
from lsqstudio.tables.writer import Sheet
from lsqstudio.typing import Mask

FIRST_DATA_ROW = 2
"""In A1 notation, which counts the header as row 1."""
ROW_PLACEHOLDER = "#"

_BLOCK_ROWS = 500
_MAX_CELL_CHARACTERS = 32_767
_ENCODED_CHARACTER = re.compile(
    r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)"
)
"""What XML cannot hold is written as _xHHHH_, and so is the underscore of text in that form."""
_END_OF_ROWS = b"</sheetData>"


class ColumnFormulas(NamedTuple):
    templates: Mapping[int, str]
    """By column index, a formula with `ROW_PLACEHOLDER` for the row number."""
    is_computable: Mask
    """The rows that get the formulas. The others get plain numbers."""


def get_column_letters(index: int) -> str:
    from xlsxwriter.utility import xl_col_to_name

    return str(xl_col_to_name(index))


def write_workbook(
    sheets: Mapping[str, Sheet],
    formulas: Mapping[str, ColumnFormulas | None] | None = None,
    figures: Sequence[bytes] = (),
) -> bytes:
    """Encode `sheets`. Both mappings are keyed by worksheet name.

    Each of `figures`, a PNG image, gets a worksheet of its own.
    """
    names_by_part = {f"xl/worksheets/sheet{n}.xml": name for n, name in enumerate(sheets, 1)}
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(_build_package(sheets, figures)) as source,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        for part in source.namelist():
            with target.open(part, "w") as file:
                content = source.read(part)
                if name := names_by_part.get(part):
                    file.writelines(_insert_rows(content, sheets[name], (formulas or {}).get(name)))
                else:
                    file.write(content)
    return buffer.getvalue()


def _build_package(sheets: Mapping[str, Sheet], figures: Sequence[bytes]) -> io.BytesIO:
    """Build the workbook without its data rows."""
    import xlsxwriter

    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        header_format = workbook.add_format({"bold": True, "bottom": 1})
        for sheet_name, sheet in sheets.items():
            worksheet = workbook.add_worksheet(sheet_name)
            worksheet.freeze_panes(1, 0)
            for column, name in enumerate(sheet.names):
                worksheet.set_column(column, column, min(max(len(name) + 3, 14), 50))
                worksheet.write_string(0, column, sanitize_line(name), header_format)
        for number, image in enumerate(figures, 1):
            worksheet = workbook.add_worksheet("Figure" + f" {number}" * (len(figures) > 1))
            worksheet.insert_image(1, 1, "figure.png", {"image_data": io.BytesIO(image)})
    return buffer


def _insert_rows(xml: bytes, sheet: Sheet, formulas: ColumnFormulas | None) -> Iterator[bytes]:
    """Yield `xml`, a worksheet that has only its header row, with the rows of `sheet`."""
    letters = [get_column_letters(index) for index in range(len(sheet.columns))]
    dimension = f'<dimension ref="A1:{letters[-1]}{len(sheet) + 1}"/>'.encode()
    head, tail = re.sub(rb"<dimension [^>]*>", dimension, xml, count=1).split(_END_OF_ROWS)
    yield head
    for start in range(0, len(sheet), _BLOCK_ROWS):
        checkpoint(start / len(sheet))
        block = slice(start, min(start + _BLOCK_ROWS, len(sheet)))
        numbers = [str(row + FIRST_DATA_ROW) for row in range(block.start, block.stop)]
        columns = []
        for index, (_, cells) in enumerate(sheet.columns):
            values = cells[block] if isinstance(cells, Sequence) else cells[block].tolist()
            elements = _encode_formulas(formulas, index, block, numbers)
            rows = zip(numbers, values, elements, strict=True)
            columns.append([_encode_cell(letters[index] + n, value, f) for n, value, f in rows])
        yield "".join(
            f'<row r="{number}">{"".join(cells)}</row>'
            for number, *cells in zip(numbers, *columns, strict=True)
        ).encode()
    yield _END_OF_ROWS + tail


def _encode_formulas(
    formulas: ColumnFormulas | None, column: int, block: slice, numbers: list[str]
) -> list[str]:
    """Return the formula element of each cell, which is empty for a plain number."""
    if formulas is None or column not in formulas.templates:
        return [""] * len(numbers)
    element = f"<f>{escape(formulas.templates[column].removeprefix('='), quote=False)}</f>"
    return [
        element.replace(ROW_PLACEHOLDER, number) if is_computable else ""
        for number, is_computable in zip(numbers, formulas.is_computable[block], strict=True)
    ]


def _encode_cell(reference: str, value: str | float, formula_element: str) -> str:
    """An empty string or a non-finite number leaves the cell blank."""
    if not isinstance(value, str):
        is_finite = math.isfinite(value)
        return f'<c r="{reference}">{formula_element}<v>{value}</v></c>' if is_finite else ""
    text = escape(value[:_MAX_CELL_CHARACTERS], quote=False)
    text = _ENCODED_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    return text and (
        f'<c r="{reference}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'
    )
