"""Header detection: finds the rows of names, units and groups, and merges them into names."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from lsqstudio.tables.dialect import (
    COMMENT_PREFIX,
    BlockSample,
    SampleRow,
    find_column_boundaries,
    is_blank,
    split_line,
)
from lsqstudio.tables.options import check_column_count
from lsqstudio.tables.writer import deduplicate_names

_MAX_CANDIDATE_ROWS = 6  # above the data
_MAX_SEARCHED_LINES = 1000  # above the data
_HEADER_TAG = re.compile(r"#[A-Z]\s| *[;@*']+(?=[\s\w])|" + COMMENT_PREFIX.pattern)
_FORMAT_CELL = re.compile(
    r"\d+:\d+|%[-\d.]*l?[a-zA-Z]|[FEGD]\d+\.\d+|(?i:u?int|float|real\*?|double|string)\d*"
)
# Comments that name one column each: by number, or by axis as Grace and JCAMP-DX do.
_NUMBERED_NAME = re.compile(
    r"(?:\W*(?:col(?:umn)?|sig(?:nal)?)[ ._]*(\d+) *[:=.)-]*|\W+(\d+)[:.)])\s+(\S.*)", re.I
)
_AXIS_NAME = re.compile(r'(?:@ *([xy])axis +label +|(?:##)?([xy])units[=\s] *)"?([^"]+)"?', re.I)
_LEGEND_NAME = re.compile(r'@ *(?:s(\d+) +legend|legend +string +(\d+)) +"([^"]+)"')
_INLINE_LABEL = re.compile(r"([^\W\d][^=:]{0,40}?) *[=:] *[-+.\d]")
_NAME_LIST_PREFIX = re.compile(r"^ *((columns?|fields|variables|data|definition) *[:=]|~\w+)", re.I)
_DIRECTIVE_OR_ASSIGNMENT = re.compile(r"^[@*][A-Z_]{2}|^@ .*\"| =( |$)")
_NAME_AND_UNIT = re.compile(r"\S+(?: (?:\([^)]*\)|\[[^]]*\]|/ \S+))?")
_BRACKETED = re.compile(r"\(.*\)|\[.*\]|<[a-z]+>")
_UNIT = re.compile(
    r"[fpnuµμmcdhkMGT]?(m|g|s|A|K|mol|M|Hz|N|Pa|J|W|C|V|F|Ω|[Oo]hms?|S|T|H|[lL]|eV|bar|rad|B)"
    r"[23²³]?|(?i:(milli|micro|kilo)?(sec(ond)?|min(ute)?|h(ou)?r|day|year|volt|amp(ere)?|watt"
    r"|met(er|re)|gram|newton|deg(ree)?|count|unit|pixel|percent)s?|deg ?[cf]|celsius|kelvin"
    r"|h|d|yr|mo|deg[a-z]|ppm|ppb|psi|rpm|cps|a\.?u\.?|arb.*|dBm?|px|in|ft|lbs?|atm|torr|usd|eur|[$€£])"
    r"|[^ ]{0,8}[/^°%][^ ]{0,8}|" + _BRACKETED.pattern
)


@dataclass(frozen=True)
class TableHeader:
    """`line` is the number of the main row of names, or 0. `rows` has the cells by line number."""

    names: list[str] = field(default_factory=list)
    line: int = 0
    rows: dict[int, list[str]] = field(default_factory=dict)

    @property
    def main_cells(self) -> list[str]:
        return _normalize_cells(self.rows.get(self.line, []))

    def is_repeated_by(self, other: "TableHeader") -> bool:
        """Whether `other` has the same names and, if both have rows of units, the same units."""
        units, other_units = (header.rows.get(header.line + 1) for header in (self, other))
        if units and other_units and _normalize_cells(units) != _normalize_cells(other_units):
            return False
        other_rows = map(_normalize_cells, other.rows.values())
        return bool(self.line) and self.main_cells in other_rows


def _normalize_cells(cells: list[str]) -> list[str]:
    return [cell.casefold() for cell in cells if cell]


def find_header(
    sample: BlockSample, data_rows: list[SampleRow], line: int | None = None
) -> TableHeader:
    """Return the header above `data_rows`. `line`, if given, is its main row."""
    candidates = _collect_candidate_rows(sample, data_rows, line)
    if line:
        index = next((i for i, row in enumerate(candidates) if row.line == line), None)
    else:
        index = _find_main_row(sample, candidates)
    if index is None:
        return TableHeader()
    main = candidates[index]
    check_column_count(len(main.pattern.rstrip()))
    details = [row for row in candidates[index + 1 :] if _is_detail_row(sample, row, main)]
    groups = [row for row in candidates[:index][-1:] if _is_group_row(sample, row, main)]
    rows = {row.line: row.cells for row in [*groups, main, *details]}
    return TableHeader(_merge_header_rows(main, details, groups), main.line, rows)


def extract_inline_header(row: SampleRow) -> TableHeader:
    """Return the names in a data row such as "temp=23.5, rh=40" or "temp: 23.5 rh: 40"."""
    names = [match[1] if (match := _INLINE_LABEL.match(cell)) else "" for cell in row.cells]
    for i, (label, next_letter) in enumerate(zip(row.cells, row.pattern[1:], strict=False)):
        if next_letter in "nq" and re.fullmatch(r"([^\W\d].*)?[:=]", label):
            names[i + 1] = label[:-1] or row.cells[max(i - 1, 0)]
    return TableHeader(names) if any(names) else TableHeader()


def extract_listed_names(lines: list[str], width: int) -> list[str]:
    """Return the names that `lines` give one to a line, or an empty list."""
    numbered: dict[int, str] = {}
    by_axis: dict[int, str] = {}
    for line in lines:
        if match := _NUMBERED_NAME.fullmatch(line.strip()):
            numbered[int(match[1] or match[2])] = match[3]
        elif match := _AXIS_NAME.fullmatch(line.strip()):
            by_axis.setdefault("xy".index((match[1] or match[2]).lower()), match[3])
        elif match := _LEGEND_NAME.fullmatch(line.strip()):
            by_axis[int(match[1] or match[2]) + 1] = match[3]
    if len(numbered) == width > 1:
        return [numbered[number] for number in sorted(numbered)]
    return [by_axis.get(index, "") for index in range(width)] if by_axis else []


def complete_column_names(names: list[str]) -> list[str]:
    """Replace empty names by "Column N", and number the duplicates."""
    filled = (name or f"Column {number}" for number, name in enumerate(names, 1))
    return deduplicate_names(filled, separator=" #")


def _collect_candidate_rows(
    sample: BlockSample, data_rows: list[SampleRow], line: int | None
) -> list[SampleRow]:
    """Return the nearest non-data rows above the data, in file order."""
    rows: list[SampleRow] = []
    last_line = min(data_rows[0].line - 1, line + 3) if line else data_rows[0].line - 1
    for number in range(last_line, max(sample.floor, last_line - _MAX_SEARCHED_LINES), -1):
        text = sample.text[number]
        if is_blank(text):
            continue
        row = SampleRow.from_cells(number, text, _split_header_line(text, sample, data_rows))
        if number != line and _is_format_row(text):
            continue
        if number == line or not sample.is_data_row(row):
            rows.insert(0, row)
        elif rows and not line and not COMMENT_PREFIX.match(text):
            break
        if len(rows) == _MAX_CANDIDATE_ROWS:
            break
    return rows


def _is_format_row(text: str) -> bool:
    cells = re.findall(r'[^\s,;|"]+', text[:1000])
    return len(cells) > 1 and all(map(_FORMAT_CELL.fullmatch, cells))


def _split_header_line(text: str, sample: BlockSample, data_rows: list[SampleRow]) -> list[str]:
    """Split with the data's delimiter or, failing that, in any way that matches its width."""
    width, is_spaced = sample.width, sample.separator == "space"
    if width > 1 and (quoted_line := re.fullmatch(r'"([^"]*)"', text)):
        text = quoted_line[1]
    cells = split_line(text, sample.separator)
    comment = (COMMENT_PREFIX if sample.separator == "semicolon" else _HEADER_TAG).match(text)
    if comment and (is_spaced or cells[0] not in ("#", "%")):
        text = " " * comment.end() + _NAME_LIST_PREFIX.sub("", text[comment.end() :])
        cells = split_line(text, sample.separator)
    elif not is_spaced and len(cells) > 1:
        cells[0] = _NAME_LIST_PREFIX.sub("", cells[0]).strip() or cells[0]
    indent = len(sample.pattern) - len(sample.pattern.lstrip())
    is_indented = indent and not any(any(row.cells[:indent]) for row in data_rows)
    if is_indented and cells[0] and sum(map(bool, cells)) == width - indent:
        return [""] * indent + cells  # only the rows of data start with a delimiter
    names = [cell.removeprefix("#") for cell in cells if cell]
    if len(names) == width == len(sample.pattern.strip()) and any(cells[width:]) and "\t\t" in text:
        return names  # extra tabs align the names
    if ('"' in text and len(cells) > 1) or width == 1 or (len(cells) > 1 and not is_spaced):
        return cells
    for attempt in _list_alternative_splits(text, try_spaces=bool(comment) or is_spaced):
        is_prose = any(cell.endswith((":", "=", ",", "<<")) for cell in attempt)
        if len(attempt) == width and not is_prose:
            return attempt
    if is_spaced and text[0] == " ":
        boundaries = find_column_boundaries(
            [row.text for row in data_rows[:50] if len(row.cells) == width]
        )
        for name_pattern in (r"\S+", r"\S+( \S+)*") if len(boundaries) + 1 == width else ():
            if aligned := _align_names(text, name_pattern, boundaries):
                return aligned
    return [] if comment else cells


def _list_alternative_splits(text: str, try_spaces: bool) -> list[list[str]]:
    unprefixed = _NAME_LIST_PREFIX.sub("", text)
    splits = [re.split(r"\s{2,}|\t", text.strip())]
    has_number = re.search(r"(?<![\w^(\[-])\d", text)
    if has_number and not try_spaces:
        return []
    if not has_number:
        splits += [split_line(unprefixed, "comma"), split_line(unprefixed, "semicolon")]
    if try_spaces or '"' in text:
        splits.append(split_line(unprefixed, "space"))
    if try_spaces or re.search(r"[)\]] .*[)\]] *$", text):
        splits.append(_NAME_AND_UNIT.findall(unprefixed))
    return splits


def _align_names(text: str, name_pattern: str, boundaries: tuple[int, ...]) -> list[str]:
    """Assign names to fixed-width columns, some of which are unnamed. Empty on failure."""
    cells = [""] * (len(boundaries) + 1)
    for match in re.finditer(name_pattern, text):
        column = sum(boundary < match.end() - 1 for boundary in boundaries)
        if cells[column]:
            return []
        cells[column] = match[0]
    return cells if 0 < cells.count("") <= len(cells) / 2 else []


def _find_main_row(sample: BlockSample, candidates: list[SampleRow]) -> int | None:
    """Return the index of the lowest row that names every column, passing over unit rows."""
    complete = [i for i, row in enumerate(candidates) if _is_complete_header(sample, row)]
    if not complete or len(candidates) - complete[-1] > 4:
        is_partial = candidates and _is_partial_header(sample, candidates[-1])
        return len(candidates) - 1 if is_partial else None
    index = complete[-1]
    if index and _has_values(sample, candidates[index]):
        above = candidates[index - 1]
        has_names_above = (
            index - 1 in complete and not _has_values(sample, above) and above.cells[0]
        )
        if has_names_above and index == len(candidates) - 1:
            index -= 1  # the row with numbers is malformed data
        elif candidates[index].pattern.rstrip() == "tn" and len(above.cells) == 2:
            return None  # the last entry of a metadata list
    while index - 1 in complete and _is_multirow_header(sample, candidates[index - 1 :]):
        index -= 1
    return index


def _has_values(sample: BlockSample, row: SampleRow) -> bool:
    return "v" in sample.classify_value_cells(row)


def _is_complete_header(sample: BlockSample, row: SampleRow) -> bool:
    """Whether the row names every value column, except perhaps the one in the corner."""
    filled_count = sum(bool(cell) for cell in row.cells)
    if not row.pattern.strip(" m") or (COMMENT_PREFIX.match(row.text) and "=" in row.text):
        return False
    if sample.separator == "space" and (
        len(sample.pattern) - len(row.cells) not in (0, 1)
        or _DIRECTIVE_OR_ASSIGNMENT.search(row.text)
    ):
        return False
    if len(sample.pattern) == 1:
        return filled_count == 1 and not re.search(r"[:=] *\S|[<>]{2}|^[\W\d]*$", row.text)
    if _is_metadata_row(row) or (filled_count == 1 and row.cells[0]):
        return False
    columns = sample.value_columns
    named_count = sum(bool("".join(row.cells[i : i + 1])) for i in columns)
    lacks_corner = not "".join(row.cells[:1]) or len(row.cells) == len(sample.pattern) - 1
    return named_count > 0 and named_count >= len(columns) - (lacks_corner and columns[0] < 2)


def _is_partial_header(sample: BlockSample, row: SampleRow) -> bool:
    return sample.separator != "space" and row.pattern.count("t") >= 2 and not _is_metadata_row(row)


def _is_metadata_row(row: SampleRow) -> bool:
    """Whether it is a key and a value, such as "Date, 2026-03-09" or "Operator:, Ann"."""
    pattern = row.pattern.rstrip()
    is_key = [cell.endswith((":", "=")) for cell in row.cells[:2]]
    return len(pattern) == 2 and (pattern == "td" or is_key == [True, False])


def _is_multirow_header(sample: BlockSample, rows: list[SampleRow]) -> bool:
    """Whether the first two of `rows` belong to the same header."""
    upper, lower = rows[:2]
    if lower.line - upper.line > 1 and not sample.text[upper.line + 1].strip(" \t,;"):
        return False
    if _is_unit_row(upper) and upper.cells[0] and not lower.cells[0] and not _is_unit_row(lower):
        return True
    if sum(map(bool, upper.cells)) < sum(map(bool, lower.cells)) or _is_metadata_row(upper):
        return not upper.cells[0] and _is_unit_row(lower)
    if _is_unit_row(lower) or (_is_symbol_row(lower) and any(map(_is_unit_row, rows[2:]))):
        return True
    if set(upper.pattern) == {"t"} and set(lower.pattern) == {"q"}:
        return True  # formats or quantities under the names
    is_prose = sample.separator == "space" or COMMENT_PREFIX.match(upper.text) or ", " in upper.text
    is_distinct_from_metadata = len(sample.value_columns) > 2 or upper.line == 1
    is_similar = upper.pattern == lower.pattern and len(set(lower.cells)) == len(lower.cells)
    return is_similar and is_distinct_from_metadata and not is_prose


def _is_unit_row(row: SampleRow) -> bool:
    cells = [cell for cell, letter in zip(row.cells, row.pattern, strict=False) if letter in "tq"]
    unit_count = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    return unit_count > 0 and unit_count >= len(cells) / 2 and not {"x", "y", "t"} & set(cells)


def _is_symbol_row(row: SampleRow) -> bool:
    return all(len(cell) <= 3 for cell in row.cells)


def _is_detail_row(sample: BlockSample, row: SampleRow, main: SampleRow) -> bool:
    """Whether a row between the names and the data has a cell for each column, such as a unit."""
    if not row.pattern.strip(" m"):
        return set(row.cells) <= {"", "-"}  # the units of dimensionless quantities
    if _has_values(sample, row):
        return False
    if COMMENT_PREFIX.match(row.text) or sample.separator == "space":
        return _is_unit_row(row) and len(row.cells) == len(main.cells)
    return any(row.cells[1:]) or _is_unit_row(row)


def _is_group_row(sample: BlockSample, row: SampleRow, main: SampleRow) -> bool:
    """Whether its names span several columns, or distinguish duplicate names in `main`."""
    if main.line - row.line > 1 or COMMENT_PREFIX.match(row.text) or sample.separator == "space":
        return False
    names = [name for name in main.cells if name]
    filled = [i for i, cell in enumerate(row.cells) if cell]
    if filled in ([], [0]) or filled[-1] >= len(main.cells) or _is_metadata_row(row):
        return False
    has_spans = filled[0] > 0 or any(right - left > 1 for left, right in pairwise(filled))
    return has_spans or (len(set(names)) < len(names) and len(filled) > 2)


def _has_unit_suffix(name: str, unit: str) -> bool:
    unit = unit.strip("()[]")
    return name.endswith((f"({unit})", f"[{unit}]"))


def _merge_header_rows(
    main: SampleRow, details: list[SampleRow], groups: list[SampleRow]
) -> list[str]:
    """Return names of the form "group name detail (unit)"."""
    names = list(main.cells)
    has_unit_row = any(map(_is_unit_row, details))
    for row in details:
        is_unit_row = _is_unit_row(row)
        if has_unit_row and not is_unit_row and _is_symbol_row(row):
            continue
        for i, cell in enumerate(row.cells[: len(names)]):
            if cell.strip("-") and cell != names[i] and not _has_unit_suffix(names[i], cell):
                needs_brackets = is_unit_row and names[i] and not _BRACKETED.fullmatch(cell)
                names[i] += f" ({cell})" if needs_brackets else f" {cell}"
    for row in groups:
        group = ""
        for i, name in enumerate(names):
            group = "".join(row.cells[i : i + 1]) or (group if name else "")
            names[i] = f"{group} {name}"
    return [" ".join(name.split()) for name in names]
