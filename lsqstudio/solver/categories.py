"""Categorical predictors. Each is one column of x, which holds the code of each row's level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.typing import Floats


@dataclass(frozen=True)
class Category:
    labels: tuple[str, ...]
    """The text of each code, in order of first appearance."""
    codes: tuple[int, ...] = ()
    """The codes that occur in the fitted rows. A subset of those rows keeps them all."""

    @property
    def levels(self) -> list[str]:
        return [self.labels[code] for code in self.codes]

    def restrict_to(self, values: Floats) -> "Category":
        """Return the category with the `codes` that occur in `values`."""
        counts = np.bincount(values.astype(np.intp))
        return replace(self, codes=tuple(np.flatnonzero(counts).tolist()))

    def encode(self, texts: Sequence[str], name: str) -> Floats:
        """Return the code of each text, or NaN if it is empty. `name` is that of the column."""
        codes = dict(zip(self.levels, self.codes, strict=True)) | {"": np.nan}
        if unseen := [text for text in dict.fromkeys(texts) if text not in codes]:
            raise FitError(self.describe_unseen(unseen, name))
        return np.array([codes[text] for text in texts], float)

    def describe_unseen(self, texts: Sequence[str], name: str) -> str:
        """Explain that `texts` are not levels of the column `name`."""
        unseen = format_list(list(map(repr, texts)), conjunction="or")
        levels = format_list(list(map(repr, self.levels)), 12)
        return f"The fit has no rows in which {name} is {unseen}. Its levels are {levels}."

    def decode(self, values: Floats) -> list[str]:
        """Return the text of each code, or "" for NaN."""
        indices = np.nan_to_num(values, nan=-1).astype(np.intp)
        return np.array([*self.labels, ""], object)[indices].tolist()


def encode_levels(texts: NDArray, indices: NDArray) -> tuple[Floats, Category]:
    """Code the column `texts[indices]` in order of first appearance. An empty text becomes NaN."""
    first_rows = np.full(len(texts), len(indices))
    np.minimum.at(first_rows, indices, np.arange(len(indices)))
    order = np.argsort(first_rows, kind="stable")
    order = order[(first_rows[order] < len(indices)) & (texts[order] != "")]
    codes = np.full(len(texts), np.nan)
    codes[order] = np.arange(len(order))
    return codes[indices], Category(tuple(map(str, texts[order])))
