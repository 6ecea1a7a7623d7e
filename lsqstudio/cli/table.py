"""The `table` command, which shows how a file is parsed."""

import click
import msgspec

from lsqstudio.cli import flags
from lsqstudio.formatting import format_count, sanitize_line
from lsqstudio.tables import Column, ReadOptions, Table, read_table
from lsqstudio.tables.writer import format_number_cell

_MAX_PREVIEW_ROWS = 20


@click.command()
@click.argument("file")
@flags.text_or_json_flag
@flags.read_flags
def table(file: str, format: str, read_options: ReadOptions) -> None:
    """Show what is read from FILE (- for standard input)."""
    render = _render_json if format == "json" else _render_text
    click.echo(render(read_table(file, read_options)))


def _render_json(table: Table) -> str:
    record = {
        "columns": [_build_column_record(column) for column in table.columns],
        "notes": table.notes,
        "lines": table.lines.tolist(),
        "options": table.options,
        "sheets": table.sheets,
    }
    return msgspec.json.encode(record).decode()


def _build_column_record(column: Column) -> dict[str, object]:
    record: dict[str, object] = {"name": column.name, "values": column.values.tolist()}
    if column.labels is not None:
        record["labels"] = column.labels.tolist()
    if column.time:
        record["time"] = column.time
    return record


def _render_text(table: Table) -> str:
    x, y = table.guess_columns()
    shape = f"{format_count(len(table), 'row')}, {format_count(len(table.columns), 'column')}"
    axes = sanitize_line(f"x: {'row number' if x is None else table.names[x]}; y: {table.names[y]}")
    return "\n".join([f"{shape} ({axes})", "", *_format_preview(table), "", *table.notes]).rstrip()


def _format_preview(table: Table) -> list[str]:
    """Format the first and last rows in right-aligned columns."""
    row_count, half = len(table), _MAX_PREVIEW_ROWS // 2
    header = [sanitize_line(name) for name in ("line", *table.names)]
    if row_count <= _MAX_PREVIEW_ROWS:
        body = _format_rows(table, range(row_count))
    else:
        tail = _format_rows(table, range(row_count - half, row_count))
        body = [*_format_rows(table, range(half)), ["..."] * len(header), *tail]
    widths = [max(map(len, cells)) for cells in zip(header, *body, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)).rstrip() for row in (header, *body)]


def _format_rows(table: Table, rows: range) -> list[list[str]]:
    return [
        [str(table.lines[row]), *(_format_cell(column, row) for column in table.columns)]
        for row in rows
    ]


def _format_cell(column: Column, row: int) -> str:
    if column.labels is None:
        return format_number_cell(column.values[row])
    return sanitize_line(column.labels[row])
