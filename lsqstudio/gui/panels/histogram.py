"""The bin slider of a histogram series, and the edit that makes one."""

from PySide6.QtWidgets import QVBoxLayout, QWidget

from lsqstudio.document.histograms import add_histogram, set_bin_count
from lsqstudio.errors import FitError
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import LabeledSlider, make_label, make_link_button, pack_layout

MAKE_HISTOGRAM_TOOLTIP = "Count the values of y in bins, and fit their distribution"
SLIDER_RANGE = (4, 200)


def make_histogram(session: Session, column_index: int) -> None:
    try:
        session.edit("make histogram", add_histogram(session.document, column_index))
    except FitError as error:
        session.statusMessage.emit(str(error))


class HistogramControls(QWidget):
    """The slider for a histogram, or an offer to make one from a table of a single column."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._slider = LabeledSlider("bins", "Bins", "count")
        self._make_button = make_link_button(
            "offer_histogram", "Make a histogram", MAKE_HISTOGRAM_TOOLTIP, self._make_histogram
        )
        self.error_label = make_label(role="mistake", wrap=True)
        pack_layout(QVBoxLayout(self), self._slider, self._make_button, self.error_label, spacing=2)
        self._slider.valueChanged.connect(self._set_bin_count)
        self._slider.inputRejected.connect(self._show_error)
        self._slider.slider.sliderPressed.connect(session.start_drag)
        self._slider.slider.sliderReleased.connect(session.end_drag)
        session.editEnded.connect(self.show_document)

    def show_document(self) -> None:
        series = self._session.series
        is_offered = len(series.table.columns) == 1 and len(series) > 1
        self._make_button.setVisible(is_offered)
        self._slider.setVisible(series.histogram is not None)
        self.error_label.hide()
        self.setVisible(is_offered or series.histogram is not None)
        if series.histogram:
            self._slider.show_value(series.histogram.bin_count, SLIDER_RANGE)

    def _make_histogram(self) -> None:
        make_histogram(self._session, self._session.series.y)

    def _set_bin_count(self, value: float) -> None:
        session = self._session
        try:
            if session.series.histogram:
                session.edit_series("change bins", set_bin_count(session.series, round(value)))
        except FitError as error:
            self._show_error(str(error))

    def _show_error(self, message: str) -> None:
        self.error_label.setText(message)
        self.error_label.show()
