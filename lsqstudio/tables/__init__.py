"""Readers and writers of tabular data: delimited text, workbooks and array formats."""

from lsqstudio.tables.options import Ambiguous, ReadOptions
from lsqstudio.tables.reader import read_preview, read_table, read_text
from lsqstudio.tables.table import Column, Labels, Table, TimeAxis

__all__ = [
    "Ambiguous",
    "Column",
    "Labels",
    "ReadOptions",
    "Table",
    "TimeAxis",
    "read_preview",
    "read_table",
    "read_text",
]
