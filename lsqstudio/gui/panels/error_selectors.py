"""The combo boxes that choose the errors, weights and trials of a series."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from PySide6.QtCore import Qt

from lsqstudio.document import Series
from lsqstudio.document.propagation import (
    accept_error_offer,
    find_error_offer,
    select_error,
)
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_shortest
from lsqstudio.gui.panels.column_selectors import ColumnChoices, ColumnSelector
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import (
    TextField,
    make_labeled_row,
    make_link_button,
    parse_number_input,
)
from lsqstudio.solver import LOSSES

OFFER_NAME_WIDTH = 70
FORMULA_CHOICE = "formula"
NAMED_WEIGHTINGS = {
    "cv": ("Constant CV", "sigma", "0.05*f"),
    "sqrt": ("Square root of f", "sigma", "sqrt(f)"),
    "inverse": ("Weight 1/f", "weight", "1/f"),
    "inverse_square": ("Weight 1/f²", "weight", "1/f^2"),
}
"""The label, field and formula of the common errors that follow the fitted value f."""
FORMULA_PLACEHOLDERS = {"sigma_x": "0.1 or 0.02*x", "weight": "1/f or 1/x^2", "trials": "20"}
CV_PATTERN = re.compile(r"[\d.]+(e-\d+)?\*f")


class ErrorSourceSelector(ColumnSelector):
    """Selects the source of an error or weight: none, a column, or a constant or formula."""

    def __init__(self, session: Session, field_name: str, title: str, none_label: str) -> None:
        self._none_label = none_label
        self._formula_field = TextField(
            f"{field_name}_formula", FORMULA_PLACEHOLDERS.get(field_name, "0.1, sqrt(f) or 0.05*f")
        )
        self._formula_row = make_labeled_row("", self._formula_field)
        super().__init__(session, field_name, title)
        self.body.addWidget(self._formula_row)
        self._formula_field.setAccessibleName(f"{title} as a constant or formula")
        self._formula_field.textEntered.connect(self._set_formula)
        self.show_document()

    def build_choices(self, series: Series) -> ColumnChoices:
        columns = super().build_choices(series)
        return {None: self._none_label, **columns, FORMULA_CHOICE: "Constant or formula"}

    def get_value(self) -> Any:
        source = super().get_value()
        return FORMULA_CHOICE if isinstance(source, str) else source

    def set_value(self, value: Any) -> None:
        if value != FORMULA_CHOICE:
            super().set_value(value)
            return
        super().set_value(self._suggest_constant())
        self._focus_formula()

    def _focus_formula(self) -> None:
        self._formula_field.setFocus()
        self._formula_field.selectAll()

    def show_document(self) -> None:
        super().show_document()
        source = super().get_value()
        if self._formula_row.parent():  # Otherwise it would open as a window.
            self._formula_row.setVisible(isinstance(source, str))
        self._formula_field.show_text(source if isinstance(source, str) else "")

    def _suggest_constant(self) -> str:
        """Return a constant of plausible magnitude, for the user to overwrite."""
        fit = self.session.fit
        if self.field_name == "trials":
            series = self.session.series
            return f"{np.nanmax(series.table.columns[series.y].values, initial=1):g}"
        if not fit or self.field_name == "weight":
            return "1"
        magnitude = fit.rmse if self.field_name == "sigma" else fit.data.x.std() / 30
        return f"{magnitude or 1:.2g}"

    def _set_formula(self, text: str) -> None:
        with suppress(FitError):  # Normalize a plain number, which may have a decimal comma.
            text = format_shortest(parse_number_input(text))
        super().set_value(text or None)


class TrialsSelector(ErrorSourceSelector):
    """Selects the number of trials. It is visible only under the binomial loss, or while in use."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "trials", "Trials", "One: y is 0 or 1")

    def show_document(self) -> None:
        super().show_document()
        loss = LOSSES.get(self.session.document.options.loss)
        if self.parent():  # Otherwise it would open as a window.
            self.setVisible(bool(loss and loss.is_proportion) or self.get_value() is not None)


class YErrorSelector(ErrorSourceSelector):
    """Also offers errors that follow the curve by name, and a column that is named as an error."""

    def __init__(self, session: Session) -> None:
        self._offer_button = make_link_button("error_offer", "", "", self._accept_offer)
        super().__init__(session, "sigma", "Error in y", "None: equal weights")
        self.body.addWidget(self._offer_button)

    def build_choices(self, series: Series) -> ColumnChoices:
        labels = {key: label for key, (label, _, _) in NAMED_WEIGHTINGS.items()}
        return super().build_choices(series) | labels

    def get_value(self) -> Any:
        return find_named_weighting(self.session.series) or super().get_value()

    def set_value(self, value: Any) -> None:
        session, series = self.session, self.session.series
        if series.sigma is None and find_named_weighting(series):
            series = replace(series, weight=None)
        if value in NAMED_WEIGHTINGS:
            _, field_name, text = NAMED_WEIGHTINGS[value]
            text = self._suggest_cv() if value == "cv" else text
            series = select_error(select_error(series, "sigma", None), field_name, text)
        else:
            source = self._suggest_constant() if value == FORMULA_CHOICE else value
            series = select_error(series, "sigma", source)
        session.edit_series("choose error in y", series)
        if value == FORMULA_CHOICE:
            self._focus_formula()

    def show_document(self) -> None:
        super().show_document()
        series, has_count_loss = self.session.series, uses_count_loss(self.session)
        offer = None if has_count_loss else find_error_offer(series)
        if offer:
            axis = "y" if offer.field_name == "sigma" else "x"
            name = self.fontMetrics().elidedText(
                offer.column_name, Qt.TextElideMode.ElideRight, OFFER_NAME_WIDTH
            )
            text = (
                f"Use {name} as the error in {axis}" if name else f"Propagate the errors to {axis}"
            )
            self._offer_button.setText(text.replace("&", "&&"))
        if self.parent():  # Otherwise it would open as a window.
            self._offer_button.setVisible(offer is not None)
            self.setVisible(not has_count_loss or self.get_value() is not None)

    def _accept_offer(self) -> None:
        if offer := find_error_offer(self.session.series):
            self.session.edit_series("use errors", accept_error_offer(self.session.series, offer))

    def _suggest_cv(self) -> str:
        """Return the relative scatter of the fit, for the user to overwrite."""
        fit = self.session.fit
        cv = float(np.sqrt(np.sum(fit.residuals**2) / (np.sum(fit.fitted**2) or 1))) if fit else 0
        return f"{cv:.2g}*f" if 1e-9 < cv < 1 else NAMED_WEIGHTINGS["cv"][2]


def uses_count_loss(session: Session) -> bool:
    loss = LOSSES.get(session.document.options.loss)
    return bool(loss and loss.is_count)


def find_named_weighting(series: Series) -> str | None:
    """Return the key in `NAMED_WEIGHTINGS` of the series' error or, without one, its weight."""
    if isinstance(series.sigma, str) and CV_PATTERN.fullmatch(series.sigma):
        return "cv"
    source = ("weight", series.weight) if series.sigma is None else ("sigma", series.sigma)
    return next((key for key, entry in NAMED_WEIGHTINGS.items() if entry[1:] == source), None)
