"""Cell classification by shape: the text of a cell with every digit replaced by 9.

A column of a million cells has only a few shapes, so the regular expressions run once for each.
"""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl

_ASCII_FORMS = (
    dict(zip("０１２３４５６７８９", "0123456789", strict=True))
    | dict.fromkeys("−–—‐‑－", "-")
    | dict.fromkeys("\u00a0\u202f\u2009", " ")
    | {"’": "'", "．": ".", "＋": "+"}
)
_SHAPE_TRANSLATION = str.maketrans(
    _ASCII_FORMS | dict.fromkeys("0123456789０１２３４５６７８９", "9")
)
_MAX_NUMBER_LENGTH = 400  # fits any float64 in positional notation

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₽₩₺₪]|USD|EUR|GBP|CHF|kr\.?|zł|Kč)"
# Statistical offices flag a break in a series, an estimate and a provisional value as b, e and p.
FOOTNOTE = re.compile(r"[*#†‡:]|\[(9+|[a-z])\]|[bep]{1,3}")
OPTIONAL_UNIT = re.compile(f"{_CURRENCY}|±")  # often on the first row only
_SYMBOLIC_UNIT = re.compile(f"{OPTIONAL_UNIT.pattern}|{FOOTNOTE.pattern}|[%‰]")
_MISSING = re.compile(
    r"[+-]?nan(\(.*\))?|n[./ ]?[adv]\.?|nat|null|none|nil|missing|no data|undefined|<na>|\\n"
    r"|k\.a\.|:|-+|\?+|\*+|#+|\.+|…|\$ *-|#(n/?[av]|sat|low|high|[a-z/9]+[!?])|-?9\.#(ind|qnan)9*",
    re.I,
)
_INFINITY = re.compile(r"([+-]?)(inf(inity)?|∞|9\.#inf9*)", re.I)
_NUMBER = re.compile(
    rf"""(?:(?P<label>[^\W\d][\w ()/]{{0,30}}[=:])\ *)?
    (?P<leading>[(+-]?\ ?(?P<currency>{_CURRENCY})?\ *[(+-]?)
    (?P<mantissa>[.,]?9(?:[9.,' ]*9)?\.?)
    (?P<exponent>[eEdD][+-]?9+|(?<=9999)[+-]999)?
    (?P<trailing_minus>-?)\ ?
    (?P<unit>{_CURRENCY}|[%‰*#†‡:]|\[\w+\]|(?!.*99)(?:[^\W\d_]|[°*](?!9))[\w°/^*·-]{{0,11}}
        |\(9+\)|(?:±|\+/-)\ ?[9.,]+(?:[eE][+-]?9+)?(?:\ ?%)?)?
    (?P<closing>\)?)""",
    re.X,
)
_PAIR_MEMBER = r"[-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)? ?[A-Za-z°%µ]{0,5}"
BRACKETED_PAIR = rf"[(\[] *({_PAIR_MEMBER}) *[,;] *({_PAIR_MEMBER}) *[)\]]"
_POINT_MANTISSA = re.compile(r"(9*|9{1,3}([, ']999)+|99?(,99)+,999)(\.9*)?")
_COMMA_MANTISSA = re.compile(r"(9*|9{1,3}([. ']999)+)(,9+)?")

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month_name>{'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_SECONDS = r"(?::(?P<second>99?))?(?:(?:[.,]|:(?=999))(?P<fraction>9{1,12}))?"
_MERIDIEM = r"(?: ?(?P<meridiem>[ap])\.?m\.?)?"
_CLOCK = rf"(?P<hour>99?):(?P<minute>99){_SECONDS}{_MERIDIEM}"
_ZONE = r" ?(?P<utc>Z|UTC|GMT)?(?:(?P<zone_sign>[+-])(?P<zone_hour>99):?(?P<zone_minute>99)?)?"
_DATE_PATTERNS = (
    r"(?P<year>9999)[-/.](?P<month>99?)[-/.](?P<day>99?)",
    r"(?P<year>9999)(?P<month>99)(?P<day>99)(?=[T _])",
    r"(?P<first>99?)(?P<delimiter>[-/.]) ?(?P<middle>99?)(?P=delimiter) ?(?P<last>9999|99)",
    rf"(?P<day>99?)(?:st|nd|rd|th|\.)?[ /-]?{_MONTH}[ ,/-]*(?P<year>9999|99)",
    rf"{_MONTH}[ /-](?P<day>99?)(?:st|nd|rd|th)?[ ,/-]+(?P<year>9999)",
    rf"(?P<year>9999)[ /-]{_MONTH}(?:[ /-](?P<day>99?))?",
    rf"{_MONTH}(?:[ /](?=9999)|-)(?P<year>9999|99)",
    r"(?P<year>9999)(?:[-/]|-?M)(?P<month>99)",
    r"(?P<year>9999)[ -]?Q(?P<quarter>9)",
    r"Q(?P<quarter>9)[ /-](?P<year>9999)",
    r"(?P<month>99?)/(?P<year>9999)",
)
_TIME_PATTERNS = [
    *(rf"{_WEEKDAY}{date}(?:(?:T|_|,? +){_CLOCK}{_ZONE})?" for date in _DATE_PATTERNS),
    *(
        rf"{date}[T_ ](?P<hour>99?)[.-](?P<minute>99)[.-](?P<second>99)"
        for date in _DATE_PATTERNS[:3]
    ),
    r"(?P<year>9999)(?P<month>99)(?P<day>99)[T_-](?P<hour>99)(?P<minute>99)(?P<second>99)" + _ZONE,
    rf"{_WEEKDAY}{_MONTH} +(?P<day>99?) {_CLOCK}{_ZONE} (?P<year>9999)",
    rf"(?P<minus>-)?(?:(?P<days>9+) ?d(?:ays?)?,? )?(?P<hour>9{{1,6}}):(?P<minute>99)"
    rf"{_SECONDS}{_MERIDIEM}",
    r"(?P<days>9+)[.:](?P<hour>99):(?P<minute>99):(?P<second>99)(?:\.(?P<fraction>9{1,12}))?",
    r"(?=9+ ?[a-z]+ ?9)(?P<with_units>)(?:(?P<days>9+) ?d ?)?(?:(?P<hour>9+) ?h ?)?"
    r"(?:(?P<minute>9+) ?m(?:in)? ?)?(?:(?P<second>9+)(?:\.(?P<fraction>9{1,12}))? ?s)?",
]


class CellKind:
    """The type of a cell. The order matters: `INTEGER` and all above it are numbers.

    These are plain integers, as NumPy widens a uint8 array to compare it with an `IntEnum`.
    """

    EMPTY = 0
    MISSING = 1
    TEXT = 2
    TIME = 3
    PAIR = 4  # (19.4dB, -1.3°)
    INTEGER = 5
    POINT = 6  # a number only if the decimal mark is a point: 0.5 or 1,234.5
    COMMA = 7
    POINT_OR_THOUSANDS = 8  # 1.234
    COMMA_OR_THOUSANDS = 9  # 1,234


class CellFormat(NamedTuple):
    """For a number, `digit_span` is the range of its mantissa and exponent."""

    kind: int
    sign: int = 1
    digit_span: tuple[int, int] = (0, 0)
    prefix: str = ""
    suffix: str = ""

    @property
    def unit(self) -> str:
        return f"{self.prefix} {self.suffix}".strip()

    @property
    def is_plain_number(self) -> bool:
        return self.kind >= CellKind.INTEGER and not self.unit

    @property
    def has_word_unit(self) -> bool:
        """True of "5 mM", which may be a column name or a value, but not of "$5" or "5%"."""
        return bool(self.unit) and not _SYMBOLIC_UNIT.fullmatch(self.unit)


def compute_shape(text: str) -> str:
    """Replace every digit by 9, and Unicode signs and spaces by their ASCII forms."""
    return text.translate(_SHAPE_TRANSLATION)


@lru_cache(maxsize=8192)
def classify_shape(shape: str) -> CellFormat:
    if not shape:
        return CellFormat(CellKind.EMPTY)
    if len(shape) > _MAX_NUMBER_LENGTH:
        return CellFormat(CellKind.TEXT)
    if _MISSING.fullmatch(shape):
        return CellFormat(CellKind.MISSING)
    if infinity := _INFINITY.fullmatch(shape):
        return CellFormat(CellKind.INTEGER, -1 if infinity[1] == "-" else 1)
    if "9" not in shape:
        return CellFormat(CellKind.TEXT)
    if not _POINT_MANTISSA.fullmatch(shape.lstrip("-")) and match_time(shape):
        return CellFormat(CellKind.TIME)
    if re.fullmatch(BRACKETED_PAIR, shape) and not re.fullmatch(r"\(9+,9+\)", shape):
        return CellFormat(CellKind.PAIR)
    match = _NUMBER.fullmatch(shape)
    return _classify_number(match) if match else CellFormat(CellKind.TEXT)


def match_time(shape: str) -> re.Match[str] | None:
    """Match a date, clock time or duration, with a named group for each field."""
    if not re.search(r"[:/ A-Za-z]|9-|\..*\.", shape):
        return None
    matches = (re.fullmatch(pattern, shape, re.I) for pattern in _TIME_PATTERNS)
    return next(filter(None, matches), None)


def _classify_number(match: re.Match[str]) -> CellFormat:
    signs = re.sub(r"[^()+-]", "", match["leading"]) + match["trailing_minus"] + match["closing"]
    kind = _classify_mantissa(match["mantissa"], match["exponent"], match["currency"])
    unit = match["unit"] or ""
    is_name = re.fullmatch(_MONTH, unit, re.I) or (match["trailing_minus"] and unit.isalpha())
    if kind == CellKind.TEXT or signs not in ("", "+", "-", "()") or is_name:  # 14 Mar, 5-fold
        return CellFormat(CellKind.TEXT)
    digit_span = match.start("mantissa"), match.start("trailing_minus")
    prefix, suffix = match["label"] or match["currency"] or "", re.sub(r"^[(±+].*", "±", unit)
    return CellFormat(kind, -1 if signs in ("-", "()") else 1, digit_span, prefix, suffix)


def _classify_mantissa(mantissa: str, exponent: str | None, currency: str | None) -> int:
    is_point_valid = _POINT_MANTISSA.fullmatch(mantissa)
    if not _COMMA_MANTISSA.fullmatch(mantissa):
        return CellKind.POINT if is_point_valid else CellKind.TEXT
    if not is_point_valid:
        return CellKind.COMMA
    is_ambiguous = not exponent and re.fullmatch(r"9{1,3}[.,]999", mantissa)
    if "." in mantissa:
        return CellKind.POINT_OR_THOUSANDS if is_ambiguous else CellKind.POINT
    if "," not in mantissa:
        return CellKind.INTEGER
    if currency in ("$", "£"):
        return CellKind.POINT
    return CellKind.COMMA_OR_THOUSANDS if is_ambiguous else CellKind.COMMA


def normalize_characters(texts: "pl.Series") -> "pl.Series":
    """Replace Unicode digits, signs and spaces by their ASCII forms, one character for one."""
    if texts.str.len_bytes().sum() == texts.str.len_chars().sum():
        return texts
    return texts.str.replace_many(_ASCII_FORMS)


def encode_texts(texts: "pl.Series") -> tuple[NDArray[np.int32], "pl.Series"]:
    """Return each cell's index into the distinct texts, and those in order of first appearance."""
    import polars as pl

    distinct = texts.unique(maintain_order=True)
    if len(distinct) == len(texts):
        return np.arange(len(texts), dtype=np.int32), distinct
    return texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int32), distinct


def encode_shapes(texts: "pl.Series") -> tuple[NDArray[np.int32], list[str]]:
    """Return each cell's index into the distinct shapes, and those shapes."""
    first = compute_shape(texts[0]) if len(texts) else ""
    if len(first) < _MAX_NUMBER_LENGTH:
        pattern = "".join("[0-9]" if c == "9" else f"\\x{{{ord(c):x}}}" for c in first)
        if texts.str.contains(f"^{pattern}$").all():
            return np.zeros(len(texts), np.int32), [first]
    shapes = normalize_characters(texts).str.replace_many(dict.fromkeys("012345678", "9"))
    codes, distinct = encode_texts(shapes)
    return codes, distinct.to_list()
