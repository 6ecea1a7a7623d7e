"""Extracts the errors of cells such as `12 ± 1` and `1.234(5)` into a column of their own."""

import numpy as np
import polars as pl

from lsqstudio.tables.cell_shapes import normalize_characters
from lsqstudio.tables.numbers import RawColumn
from lsqstudio.tables.options import DecimalMark
from lsqstudio.typing import Floats

_EXPLICIT_ERROR = r"(?:±|\+/-) ?([0-9.,]+(?:[eE][-+]?[0-9]+)?) ?(%?)"
_CONCISE_ERROR = r"[0-9](?:{mark}([0-9]*))?(?:[eEdD]([-+]?[0-9]+))? ?\(([0-9]+)\)"
"""The digits in brackets are in units of the value's last digit."""


def extract_cell_errors(raw: RawColumn, mark: DecimalMark) -> Floats:
    """Return the error in each cell, and NaN where there is none. `raw.values` must be final."""
    errors = np.full(len(raw.values), np.nan)
    texts = normalize_characters(raw.get_texts(raw.has_unit))
    decimal, thousands = (".", ",") if mark == "point" else (",", ".")
    number, percent = texts.str.extract_groups(_EXPLICIT_ERROR).struct.unnest()
    number = number.str.replace_all(thousands, "", literal=True).str.replace(",", ".")
    explicit = number.cast(pl.Float64, strict=False).to_numpy()
    is_relative = (percent == "%").fill_null(False).to_numpy()
    explicit = np.where(is_relative, explicit * np.abs(raw.values[raw.has_unit]) / 100, explicit)
    pattern = _CONCISE_ERROR.format(mark=f"[{decimal}]")
    fraction, exponent, digits = texts.str.extract_groups(pattern).struct.unnest()
    powers = exponent.cast(pl.Int64, strict=False).fill_null(
        0
    ) - fraction.str.len_chars().fill_null(0)
    concise = (digits + "e" + powers.cast(pl.String)).cast(pl.Float64, strict=False).to_numpy()
    errors[raw.has_unit] = np.where(np.isnan(explicit), concise, explicit)
    return np.where(np.isnan(raw.values), np.nan, errors)
