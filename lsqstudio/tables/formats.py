"""File formats, recognized by their first bytes. A new one is one function with `@register`.

Each reader imports its library on first use. Nothing is unpickled, and no XML entity or external
link is followed. The size limits apply to unpacked data, and are checked before unpacking.
"""

import io
import json
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import polars as pl

from lsqstudio.errors import FitError
from lsqstudio.progress import Cancelled, checkpoint
from lsqstudio.tables.arrays import build_table, convert_series, read_arrays, select_rows
from lsqstudio.tables.delimited import read_delimited
from lsqstudio.tables.header import complete_column_names
from lsqstudio.tables.options import ReadOptions, check_byte_count, check_row_count
from lsqstudio.tables.table import Table
from lsqstudio.tables.text_file import TextFile

Reader = Callable[[bytes, ReadOptions], Table]
_ArrayDict = dict[tuple[str, ...], np.ndarray]
_NamedArrays = Iterator[tuple[tuple[str, ...], np.ndarray]]

_SIGNATURE_BYTES = 8192
_UNPACK_CHUNK_BYTES = 1 << 20
_MATLAB_COMPRESSED = 15
_BOM = rb"(?:\xef\xbb\xbf)?\s*"
_ZIP_MEMBER = rb"PK\x03\x04.{26}"
_PRISM_SUBCOLUMNS = {
    "SD": ("", " SD"),
    "SDN": ("", " SD", " N"),
    "SE": ("", " SEM"),
    "SEN": ("", " SEM", " N"),
    "CV": ("", " %CV"),
    "CVN": ("", " %CV", " N"),
    "low-high": ("", " plus error", " minus error"),
    "upper-lower-limits": ("", " upper limit", " lower limit"),
}
"""The suffixes of a column's subcolumns, for each format other than replicates."""
_UNSUPPORTED_FORMATS = {
    rb"CPYU?A ": ("an Origin project", "In Origin, use File > Export > ASCII"),
    rb"PCFFGRA|" + _ZIP_MEMBER + rb"(document\.json|data/(tables|sheets|sets)/)": (
        "a Prism project",
        "In Prism, save it as .pzfx, or export the table as CSV",
    ),
    rb"\x80[\x02-\x05][\x95(}\]c]": (
        "a Python pickle, which could run code",
        "In Python, save the data as CSV, Parquet or .npz",
    ),
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf": (
        "a compressed file, or R data",
        "Unpack it first, or in R use write.csv",
    ),
    rb"SQLite format 3": ("an SQLite database", "Export a table with sqlite3 -csv"),
    rb"\$FL[23]": ("an SPSS file", "In SPSS, use File > Export > CSV Data"),
    rb"<stata_dta>": ("a Stata file", "In Stata, use export delimited"),
    rb"\0{12}\xc2\xea\x81\x60": ("a SAS data set", "In SAS, use PROC EXPORT"),
    rb"ARROW1|FEA1": ("an Arrow file", "Save it as Parquet"),
    rb"CDF[\x01\x02\x05]": ("a classic NetCDF file", "Convert it with nccopy -k nc4"),
    rb"SIMPLE  = ": ("a FITS file", "Export its table as CSV, as TOPCAT does"),
    rb"root\0": ("a ROOT file", "Export the tree or histogram as CSV"),
    rb"ABF[ 2]": ("an Axon binary file", "In Clampfit, save it as an Axon text file"),
    rb"WDF1": ("a Renishaw WiRE file", "In WiRE, save the spectrum as text"),
    rb"\n\n\xfe\xfe": ("a Bruker OPUS file", "In OPUS, save it as a data point table"),
    rb"Spectral Data File": ("an OMNIC spectrum", "In OMNIC, save it as CSV"),
    rb"BIO-LOGIC MODULAR": ("a BioLogic binary file", "In EC-Lab, export it as text"),
    rb"%PDF-": ("a PDF file", "Copy the table's cells, and paste them"),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": ("an image", "Digitize it instead"),
    _BOM + rb"(<[?!]|<html)": ("XML or HTML", "Copy the table's cells, or export them as CSV"),
}


class FileFormat(NamedTuple):
    name: str
    signature: re.Pattern[bytes]
    read: Reader
    is_text: bool


FORMATS: list[FileFormat] = []


def register(name: str, signature: bytes, is_text: bool = False) -> Callable[[Reader], Reader]:
    """Register the reader of files whose first bytes match the regular expression `signature`."""

    def add_format(read: Reader) -> Reader:
        FORMATS.append(FileFormat(name, re.compile(signature, re.S), read, is_text))
        return read

    return add_format


def find_format(data: bytes) -> FileFormat | None:
    """Return the format of `data`, or None for delimited text. Raise for one that is not read."""
    head = data[:_SIGNATURE_BYTES]
    file_format = next((each for each in FORMATS if each.signature.match(head)), None)
    for signature, (name, remedy) in _UNSUPPORTED_FORMATS.items():
        if not (file_format and file_format.is_text) and re.match(signature, head, re.S):
            raise FitError(f"it is {name}, which can't be read. {remedy}.")
    return file_format


def parse_bytes(data: bytes, options: ReadOptions) -> Table:
    if (file_format := find_format(data)) is None:
        return read_delimited(TextFile(data, options.encoding), options, options.separator)
    try:
        return file_format.read(data, options)
    except (FitError, Cancelled, MemoryError, ImportError):
        raise
    except (Exception, pl.exceptions.PanicException):  # Libraries raise many types for bad data.
        raise FitError(f"this {file_format.name} file is damaged or cut off.") from None


@register("NumPy", rb"\x93NUMPY")
def read_npy(data: bytes, options: ReadOptions) -> Table:
    return read_arrays({("",): _load_npy(data)}, options)


@register("NumPy", _ZIP_MEMBER + rb"[^\0\x01]{0,200}?\.npy")
def read_npz(data: bytes, options: ReadOptions) -> Table:
    archive = zipfile.ZipFile(io.BytesIO(data))
    check_byte_count(sum(entry.file_size for entry in archive.infolist()))
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    return read_arrays({(name[:-4],): _load_npy(archive.read(name)) for name in names}, options)


def _load_npy(data: bytes) -> np.ndarray:
    if re.search(rb"'\|O'", data[:_SIGNATURE_BYTES].partition(b"\n")[0]):
        raise FitError("this NumPy file holds Python objects, which are not loaded.")
    return np.load(io.BytesIO(data), allow_pickle=False)


@register("workbook", rb"PK\x03\x04|\xd0\xcf\x11\xe0")
def read_excel_or_opendocument(data: bytes, options: ReadOptions) -> Table:
    from lsqstudio.tables.workbooks import read_workbook

    return read_workbook(data, options)


@register("Parquet", rb"PAR1\x15")
def read_parquet(data: bytes, options: ReadOptions) -> Table:
    frame = pl.scan_parquet(io.BytesIO(data))
    names, row_count = frame.collect_schema().names(), frame.select(pl.len()).collect().item()
    rows = select_rows(row_count, len(names), options)
    frame, columns = frame.slice(rows.start, len(rows)), []
    for index, name in enumerate(complete_column_names(names)):
        checkpoint(index / len(names))
        columns.append(convert_series(name, frame.select(pl.nth(index)).collect().to_series()))
    return build_table(columns, rows, options)


@register("HDF5", rb"(.{512})?\x89HDF\r\n\x1a\n")
def read_hdf5(data: bytes, options: ReadOptions) -> Table:
    import h5py

    datasets = {}

    def collect_dataset(name: str, node: Any) -> None:
        is_internal = isinstance(node, h5py.Dataset) and not (node.is_virtual or node.external)
        if is_internal and not name.startswith("#") and node.shape and len(node.shape) <= 2:
            datasets[tuple(name.split("/"))] = node

    with h5py.File(io.BytesIO(data)) as file:
        file.visititems(collect_dataset)  # It follows neither soft nor external links.
        check_byte_count(sum(dataset.nbytes for dataset in datasets.values()))
        arrays = {
            path: dataset.asstr(errors="replace")[()].astype(str) if is_text else dataset[()]
            for path, dataset in datasets.items()
            if (is_text := h5py.check_string_dtype(dataset.dtype)) or not dataset.dtype.hasobject
        }
    is_matlab = data.startswith(b"MATLAB")  # It stores matrices in column-major order.
    return read_arrays({path: a.T if is_matlab else a for path, a in arrays.items()}, options)


@register("MATLAB", rb"MATLAB 5\.0 MAT-file")
def read_matlab(data: bytes, options: ReadOptions) -> Table:
    from scipy.io import loadmat

    def iter_arrays(path: tuple[str, ...], value: Any) -> _NamedArrays:
        if isinstance(value, dict):
            for name, member in value.items():
                yield from iter_arrays((*path, name), member)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            yield path, value
        elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
            for number, member in enumerate(value, 1):
                yield from iter_arrays((*path, str(number)), member)

    _check_matlab_size(data)
    variables = loadmat(io.BytesIO(data), simplify_cells=True)
    user_variables = {name: value for name, value in variables.items() if name[:2] != "__"}
    return read_arrays(dict(iter_arrays((), user_variables)), options)


def _check_matlab_size(data: bytes) -> None:
    """Add up the size that each compressed variable declares in its first eight bytes."""
    tag, offset, total = struct.Struct("<II" if data[126:128] == b"IM" else ">II"), 128, 0
    while offset + tag.size <= len(data):
        element_type, size = tag.unpack_from(data, offset)
        offset += tag.size
        if element_type == _MATLAB_COMPRESSED:
            start = data[offset : offset + min(size, _UNPACK_CHUNK_BYTES)]
            total += tag.unpack(zlib.decompressobj().decompress(start, tag.size))[1]
        offset += size
    check_byte_count(total)


@register("TDMS", rb"TDSm")
def read_tdms(data: bytes, options: ReadOptions) -> Table:
    from nptdms import TdmsFile

    arrays: _ArrayDict = {}
    with TdmsFile.open(io.BytesIO(data)) as file:
        for channel in (channel for group in file.groups() for channel in group.channels()):
            check_row_count(len(channel))
            if {"wf_increment", "wf_start_offset"} <= channel.properties.keys() and len(channel):
                # Channels of one length share a table, and so a time axis.
                name = str(channel.properties.get("wf_xname") or "Time")
                path = channel.group_name, name
                if len(arrays.setdefault(path, channel.time_track())) != len(channel):
                    arrays[(*path[:1], f"{name} {len(channel)}")] = channel.time_track()
            values = channel[:]
            arrays[channel.group_name, channel.name] = (
                values.astype(str) if values.dtype == object else values
            )
    return read_arrays(arrays, options)


@register("JCAMP-DX", _BOM + rb"##.*##XYDATA= *\(X\+\+\(Y\.\.Y\)\)", is_text=True)
def read_jcamp(data: bytes, options: ReadOptions) -> Table:
    """Read the compressed form. A list of x, y pairs is ordinary delimited text."""
    import jcamp

    lines = TextFile(data, options.encoding).lines
    for count in lines.str.extract(r"(?i)^##NPOINTS= *(\d+)").drop_nulls():
        check_row_count(int(count))
    with redirect_stdout(io.StringIO()) as warnings:
        root = jcamp.read(lines.str.replace(r"\$\$.*", "").str.strip_chars().to_list())
    arrays: _ArrayDict = {}
    for number, spectrum in enumerate(root.get("children", [root]), 1):
        if len(spectrum["x"]) != len(spectrum["y"]) or "Y-Check" in warnings.getvalue():
            raise FitError("this JCAMP-DX file is damaged: its values fail their own checks.")
        for axis in "xy":
            arrays[f"Spectrum {number}", str(spectrum.get(f"{axis}units", axis))] = spectrum[axis]
    return read_arrays(arrays, options)


@register("Prism", _BOM + rb"(<\?xml[^>]*>\s*)?(<!.*)?<GraphPadPrismFile", is_text=True)
def read_prism(data: bytes, options: ReadOptions) -> Table:
    """Read a .pzfx file. Replicates repeat their column's name, and excluded values are missing."""
    if re.search(rb"<!(DOCTYPE|ENTITY)", data):
        raise FitError("this Prism file declares XML entities, which are not followed.")
    root = ElementTree.fromstring(data)
    arrays: _ArrayDict = {}
    for number, element in enumerate(
        [*root.iterfind("{*}Table"), *root.iterfind("{*}HugeTable")], 1
    ):
        title = _get_prism_text(element.find("{*}Title")) or f"Table {number}"
        columns = list(_iter_prism_columns(element))
        names = complete_column_names([name for name, _ in columns])
        padded = np.array(list(zip_longest(*(cells for _, cells in columns), fillvalue="")), object)
        arrays |= {(title, name): cells for name, cells in zip(names, padded.T, strict=False)}
    table = read_arrays(arrays, options)
    note = "Values that are excluded in Prism count as missing."
    return replace(table, notes=(*table.notes, note)) if b'Excluded="1"' in data else table


def _iter_prism_columns(table: ElementTree.Element) -> Iterator[tuple[str, list[str]]]:
    y_suffixes = _PRISM_SUBCOLUMNS.get(table.get("YFormat", ""), ())
    for column in table:
        kind = column.tag.rpartition("}")[2]
        title = _get_prism_text(column.find("{*}Title")) or kind.removesuffix("Column")
        suffixes = y_suffixes if kind == "YColumn" else ("", " error")
        for index, subcolumn in enumerate(column.iterfind("{*}Subcolumn")):
            if kind != "XAdvancedColumn" and (len(subcolumn) or kind == "YColumn"):
                yield (
                    title + "".join(suffixes[index : index + 1]),
                    list(map(_get_prism_text, subcolumn)),
                )


def _get_prism_text(element: ElementTree.Element | None) -> str:
    if element is None or element.get("Excluded") == "1":
        return ""
    return " ".join("".join(element.itertext()).split())


@register("JSON", _BOM + rb'(\[\s*)?\{\s*"|' + _BOM + rb"\[\s*\[[^\]]*\]\s*,\s*\[", is_text=True)
def read_json(data: bytes, options: ReadOptions) -> Table:
    """Read columns by name, records or rows, at any depth. Each line may also be one record."""
    text = TextFile(data, options.encoding).data.decode("utf-8-sig")
    try:
        is_record_per_line = re.match(r"\s*\{[^\n]*\}\s*\n\s*\{", text)
        lines = [line for line in text.splitlines() if line.strip()] if is_record_per_line else []
        # Numbers stay text, so that every column is converted as in a CSV file.
        decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
        root = list(map(decoder.decode, lines)) if lines else decoder.decode(text)
    except json.JSONDecodeError as error:
        if text.lstrip().startswith("[["):  # a list in the syntax of another language
            return read_delimited(TextFile(text.encode()), options, options.separator)
        raise FitError(f"this JSON file is damaged in line {error.lineno}: {error.msg}.") from None
    return read_arrays(dict(_iter_json_arrays((), root)), options)


def _iter_json_arrays(path: tuple[str, ...], value: Any) -> _NamedArrays:
    if isinstance(value, dict) and isinstance(rows := value.get("data"), list):
        names = value.get("columns")
        if isinstance(names, list) and all(isinstance(row, list) for row in rows):
            value = [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if isinstance(value, dict) and value and all(map(str.isdecimal, value)):
        value = list(value.values())  # pandas writes a column by row number
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _iter_json_arrays((*path, name), member)
    elif not isinstance(value, list) or not value:
        return
    elif all(isinstance(row, list) for row in value):
        has_names = all(isinstance(c, str) and c[:1].isalpha() for c in value[0])
        columns = list(zip_longest(*value[has_names:]))
        if has_names:
            yield from _iter_json_arrays(
                path, dict(zip(value[0], map(list, columns), strict=False))
            )
        else:
            yield (
                path or ("",),
                np.array([list(map(_format_json_cell, c)) for c in columns], object).T,
            )
    elif all(isinstance(record, dict) for record in value):
        if any(isinstance(member, list) and len(member) > 4 for member in value[0].values()):
            for number, record in enumerate(value, 1):
                yield from _iter_json_arrays((*path, str(record.get("name", number))), record)
            return
        for name in dict.fromkeys(name for record in value for name in record):
            column = [record.get(name) for record in value]
            for member_path, array in _iter_json_arrays((name,), column):
                yield (*path, " ".join(member_path)), array
    else:
        yield path or ("",), np.array(list(map(_format_json_cell, value)), object)


def _format_json_cell(value: Any) -> str:
    return value if isinstance(value, str) else str(int(value)) if isinstance(value, bool) else ""
