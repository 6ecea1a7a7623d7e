"""The digitizer's section of the window. It is empty until a series has a picture."""

from PySide6.QtWidgets import QVBoxLayout, QWidget

from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.plots.canvas import FitPlot
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import pack_layout


class PictureSection(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._plot: FitPlot | None = None
        self.hide()

    def attach_to(self, plot: FitPlot) -> None:
        self._plot = plot
        self._session.editEnded.connect(self._sync_with_document)
        self._sync_with_document()

    def _sync_with_document(self) -> None:
        has_picture = self._session.series.digitization is not None
        if has_picture and self._plot and not self.layout():
            self._build_digitizer(self._plot)
        self.setVisible(has_picture)

    def _build_digitizer(self, plot: FitPlot) -> None:
        from lsqstudio.gui.digitizer.controller import Digitizer
        from lsqstudio.gui.digitizer.layers import PictureLayer
        from lsqstudio.gui.digitizer.panel import PicturePanel
        from lsqstudio.gui.digitizer.tool import DigitizerTool

        digitizer = Digitizer(self._session)
        DigitizerTool(PictureLayer(plot, digitizer), digitizer)
        pack_layout(QVBoxLayout(self), PicturePanel(digitizer))


def install_digitizer(context: WindowContext) -> None:
    get_feature(context, PictureSection).attach_to(context.canvas.fit_plot)
