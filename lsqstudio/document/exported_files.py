"""Recognizes the files that lsqstudio exported, by how their content starts."""

import codecs
import re
import zipfile
from contextlib import suppress
from pathlib import Path

_HEAD_BYTES = 1 << 16
_CELL = rb"[,;\t]"


def _join_signatures(*patterns: bytes) -> bytes:
    """Each pattern matches from the start of a file. `~` stands for the delimiter of cells."""
    return b"|".join(patterns).replace(b"~", _CELL)


_RESULT_SIGNATURES = _join_signatures(
    rb"(?:series~)?name~value~stderr~",  # coefficients
    rb"name~(?P<first>[^,;\t\n]+)[^\n]*\n(?P=first)~",  # covariance
    rb"(?:series~)?peak~shape~position~",  # peaks
    rb"(?:series~)?sample~dilution~n~mean~[^\n]*~flag",  # unknowns
    rb"series~[^\n]*~points~[^\n]*~verdict~error",  # batch table
    rb"Model: [\s\S]*?\nLoss: .*\nPenalty: |Fitted 0 of [\d,]+ series",  # batch text
    rb"(?:(?:[^\n=]+ = |(?:[^\n]+: )?Warning: |The coefficients apply )[^\n]*\n){2,}\Z",  # quote
    rb"Data +.* against .*\nModel +",  # text
    rb'\{\s*"model": [\s\S]*?"loss": |\[\s*\{\s*"series": [\s\S]*?"(?:model|error)": ',  # JSON
    rb"(?:.*\n){0,12}?[#%/].* fitted by lsqstudio to ",  # code
    rb"=[^\n]*\n\Z|(?:This curve has no formula|A spreadsheet has no) ",  # spreadsheet formula
    rb"\x89PNG|%PDF|<\?xml[^>]*>\s*<!DOCTYPE svg|<!doctype html>\n<html lang=\"en\">\n<head>",
)
_DATA_SIGNATURES = _join_signatures(
    rb"(?:line|row)~[^\n]*~fitted[^\n]*~residual[^\n]*~status",  # data
    rb"[^\n]*~fitted[^\n]*~stderr[^\n]*~[\d.]+% \w+ low~",  # curve
)
_WORKBOOK_SIGNATURE = re.compile(rb'<sheet name="(?:Series|Curve)"[\s\S]*<sheet name="About"')


def is_exported_result(path: Path) -> bool:
    """Whether `path` is an export other than a table of points, so that it is no data to fit."""
    head = _read_head(path)
    if head.startswith(b"PK"):
        with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return bool(
                _WORKBOOK_SIGNATURE.search(archive.open("xl/workbook.xml").read(_HEAD_BYTES))
            )
    return bool(re.match(_RESULT_SIGNATURES, head))


def is_exported_file(path: Path) -> bool:
    """Whether `path` is an export in any format."""
    return is_exported_result(path) or bool(re.match(_DATA_SIGNATURES, _read_head(path)))


def _read_head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return b""
