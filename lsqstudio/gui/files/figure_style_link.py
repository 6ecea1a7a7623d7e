"""Connects the export dialog's figure options to the style that the document saves."""

from dataclasses import replace

from PySide6.QtCore import QObject

from lsqstudio.document.figure_style import FigureStyle
from lsqstudio.document.replicates import has_replicates
from lsqstudio.errors import FitError
from lsqstudio.gui.files.export_options import ExportOptionsForm, ExportPreferences
from lsqstudio.gui.session import Session

UNDO_LABEL = "change figure style"
SURFACE_FIELDS = {
    *("preset", "black_white", "plot", "legend", "legend_position", "title", "x_label", "y_label"),
    *("font", "font_size", "width", "height", "unit", "dpi"),
}


class FigureStyleLink(QObject):
    """A document with no style of its own shows the one that was last used."""

    def __init__(
        self, session: Session, form: ExportOptionsForm, preferences: ExportPreferences
    ) -> None:
        super().__init__(form)
        self._session, self._form, self._preferences = session, form, preferences
        self._document_id: int | None = None
        self._style = FigureStyle()
        session.documentChanged.connect(self._show_style)
        form.changed.connect(self._store_style)
        self._show_style()

    def _show_style(self) -> None:
        document = self._session.document
        if document.id == self._document_id and document.figure == self._style:
            return
        is_unstyled = document.id != self._document_id and document.figure == FigureStyle()
        self._document_id, self._style = document.id, document.figure
        self._form.show_style(self._preferences.options if is_unstyled else document.figure)

    def _store_style(self) -> None:
        """Consecutive changes are one undo step. The dialog reports an invalid one."""
        try:
            style = self._form.get_options(FigureStyle.__struct_fields__).figure_style
        except FitError:
            return
        session = self._session
        if style != self._style and self._form.controls["legend"].isVisible():
            self._style = style
            is_continued = session.history.undo_label == UNDO_LABEL
            apply_edit = session.replace_last_edit if is_continued else session.edit
            apply_edit(UNDO_LABEL, replace(session.document, figure=style))


def list_inapplicable_fields(
    session: Session, form: ExportOptionsForm, is_surface: bool
) -> set[str]:
    """Return the options of a figure that would have no effect on this one."""
    series_list, fit = session.document.series, session.fit
    has_peaks = fit and fit.solution.curve.terms and fit.solution.curve.peak_labels
    has_range = session.document.options.x_range != (None, None)
    applies = {
        "legend_position": form.get_value("legend"),
        "column_names": form.get_value("box_equation"),
        "replicate_style": has_replicates(session.series),
        "hide_excluded": has_range or any(len(series.excluded) for series in series_list),
        "fill_peaks": has_peaks,
        "label_peaks": has_peaks,
    }
    fields = {field for field, is_applicable in applies.items() if not is_applicable}
    return fields | (set(FigureStyle.__struct_fields__) - SURFACE_FIELDS if is_surface else set())
