"""Offers to reset a typed formula when it meets data that it was not written for."""

from dataclasses import replace

from PySide6.QtCore import QObject

from lsqstudio.document import Document
from lsqstudio.document.option_reconciliation import reset_data_dependent_options
from lsqstudio.errors import FitError
from lsqstudio.formatting import truncate_text
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.widgets.banner import Banner
from lsqstudio.solver import parse_model

MAX_FORMULA_LENGTH = 40


class FormulaNotice(QObject):
    """The notice appears once for each new dataset, and goes at the next edit."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._session, self._container = context.session, context.center_column
        self._previous = self._session.document
        self._seen_series_ids = {series.id for series in self._previous.series}
        self.banner: Banner | None = None
        self._session.editEnded.connect(self._on_edit_ended)

    def _on_edit_ended(self) -> None:
        session = self._session
        if self.banner:
            self.banner.hide()
        if session.is_temporary:
            return
        previous, self._previous = self._previous, session.document
        series_ids = {series.id for series in session.document.series}
        is_new_data = series_ids.isdisjoint(self._seen_series_ids)
        self._seen_series_ids |= series_ids
        if is_new_data and _has_inherited_typed_formula(previous, session.document):
            self._show_notice()

    def _show_notice(self) -> None:
        document = self._session.document
        text = truncate_text(" ".join(document.options.model.split()), MAX_FORMULA_LENGTH)
        self.banner = self.banner or Banner(self._container)
        self.banner.show_choices(
            f"These data are fitted with the formula that you typed for other data: {text}",
            {"Reset the model": self._reset_model, "Keep the formula": self.banner.hide},
        )

    def _reset_model(self) -> None:
        session = self._session
        model = "linear" if len(session.series.x) > 1 else "poly(1)"
        options = reset_data_dependent_options(session.document.options)
        options = options.replace_fields(model=model, penalised=())
        session.edit("reset the model", replace(session.document, options=options))


def _has_inherited_typed_formula(previous: Document, document: Document) -> bool:
    """A sum of named models is not typed in this sense, since it suits any data of its kind."""
    has_same_model = previous.options.model == document.options.model
    if not (has_same_model and previous.has_points and document.has_points):
        return False
    try:
        model = parse_model(document.options.model, len(document.current.x_names))
    except FitError:
        return True
    is_named = bool(model.terms) and all(term.model for term in model.terms)
    return model.is_formula and not is_named
