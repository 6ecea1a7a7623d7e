"""The two fields for the limits of the fit range."""

from PySide6.QtWidgets import QVBoxLayout, QWidget

from lsqstudio.errors import FitError
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import NumberField, make_label, make_labeled_row, pack_layout

TOOLTIP = "Fit only the points in this range of x. Its edges can be dragged on the plot"


class FitRangeFields(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._lower_field = NumberField("x_range_from", "From")
        self._upper_field = NumberField("x_range_to", "To")
        self.error_label = make_label(role="mistake", wrap=True)
        self._row = make_labeled_row("Fit range", self._lower_field, self._upper_field)
        self._row.setToolTip(TOOLTIP)
        pack_layout(QVBoxLayout(self), self._row, self.error_label, spacing=2)
        self._lower_field.valueChanged.connect(self._set_lower_limit)
        self._upper_field.valueChanged.connect(self._set_upper_limit)
        self._lower_field.inputRejected.connect(self._show_error)
        self._upper_field.inputRejected.connect(self._show_error)
        session.editEnded.connect(self._show_document)
        self._show_document()

    def _show_document(self) -> None:
        lower, upper = self._session.document.options.x_range
        self._lower_field.show_value(lower)
        self._upper_field.show_value(upper)
        self._row.setVisible(len(self._session.series.x) < 2)
        self.error_label.hide()

    def _set_lower_limit(self, lower: float | None) -> None:
        self._set_limits(lower, self._upper_field.value)

    def _set_upper_limit(self, upper: float | None) -> None:
        """A new range may be typed downward, as wavenumbers and binding energies are read."""
        lower, old_upper = self._session.document.options.x_range
        if old_upper is None and lower is not None and upper is not None and upper < lower:
            self._set_limits(upper, lower)
        else:
            self._set_limits(self._lower_field.value, upper)

    def _set_limits(self, lower: float | None, upper: float | None) -> None:
        """Keep the fit and show the error beside the fields, if the range would be empty."""
        session = self._session
        try:
            if session.fit:
                session.series.data.restrict_x_range((lower, upper))
        except FitError as error:
            self._show_error(str(error))
            return
        self.error_label.hide()
        session.edit_options("set fit range", x_range=(lower, upper))

    def _show_error(self, message: str) -> None:
        self.error_label.setText(message)
        self.error_label.show()
