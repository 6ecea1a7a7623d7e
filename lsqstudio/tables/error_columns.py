"""Recognizes the columns that are named as the error of another column."""

import re
from collections.abc import Sequence

from lsqstudio.formula.program import UNIT_AFTER_IN

ERROR_PREFIX = "± "
"""Before a column's name, it names the column that was made for its errors."""
_ERROR_WORD = re.compile(
    r"(?<![a-z])(?:(?:standard|std\.?) ?(?:dev(?:iation)?|err(?:or)?)|sigma|err(?:or)?s?|sd|sem?"
    r"|std|stdev|unc(?:ert(?:ainty)?)?)(?![a-z])|σ|±|\+/-",
    re.I,
)
_AFFIXED_NAME = re.compile(r"u\((.+)\)|(?:[dD]elta|[dΔδsu])[ _]?(.+)|(.+?)_?(?:err|error|sd|se)")
_UNIT = re.compile(r"(?<!^u)\s*[(\[].*| / .*")
_FILLER = re.compile(r"^[\s_.,:-]*(?:(?:of|in|on) )?|[\s_.,:-]*$")


def find_error_columns(names: Sequence[str]) -> dict[int, int]:
    """Return the index of each column's error column. An empty name is skipped.

    A name such as "dT" or "T error" says whose error it is. A plain "SD" is that of the column
    before it.
    """
    short_names = [_UNIT.sub("", UNIT_AFTER_IN.sub("", name)).strip() for name in names]
    indices = {name: index for index, name in reversed(list(enumerate(short_names))) if name}
    owners: dict[int, int] = {}
    for index, name in enumerate(short_names):
        subject = _FILLER.sub("", _ERROR_WORD.sub("", name))
        if subject == name:
            match = _AFFIXED_NAME.fullmatch(name)
            subject = match[match.lastindex or 0] if match else name
        owner = indices.get(subject)
        if names[index].removeprefix(ERROR_PREFIX) in names and names[index].startswith(
            ERROR_PREFIX
        ):
            owner = names.index(names[index].removeprefix(ERROR_PREFIX))
        elif owner is None and name and subject in ("", "y"):
            earlier = (i for i in reversed(range(index)) if names[i] and i not in owners.values())
            owner = next(earlier, None)
        if owner is not None and owner != index:
            owners.setdefault(owner, index)
    return owners


def is_extracted_error(name: str, names: Sequence[str]) -> bool:
    """Return whether `name` is the column of errors that was made for one of `names`."""
    return name.startswith(ERROR_PREFIX) and name.removeprefix(ERROR_PREFIX) in names
