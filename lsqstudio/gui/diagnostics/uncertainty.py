"""The bar that selects the level and runs the bootstrap."""

from functools import partial

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QHBoxLayout, QMenu, QProgressBar, QWidget, QWidgetAction

from lsqstudio.api import Fit
from lsqstudio.batch import GlobalSeriesFit
from lsqstudio.formatting import format_percent
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import NumberField, make_label, make_link_button, pack_layout

BOOTSTRAP_JOB, METHOD_NAME_JOB = "bootstrap", "method"
CONFIDENCE_LEVELS = (0.68, 0.9, 0.95, 0.99)
MIN_LEVEL_PERCENT, MAX_LEVEL_PERCENT = 1, 99.999


def can_bootstrap(session: Session) -> bool:
    fit = session.fit
    return bool(
        fit
        and fit.params
        and fit.bootstrap_uncertainty is None
        and not isinstance(fit, GlobalSeriesFit)
    )


class ErrorMethodBar(QWidget):
    """The row under the coefficients: the method of their errors, the level and the bootstrap."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._shown_fit: Fit | None = None
        self._bootstrapping_fit: Fit | None = None
        self._method_label = make_label(role="muted", wrap=True)
        self._method_label.setObjectName("method")
        self._method_label.setIndent(3)
        self._progress_bar = QProgressBar(textVisible=False)
        self._progress_bar.setAccessibleName("Bootstrap")
        self._level_button = make_link_button(
            "level", "", "The confidence level of intervals and bands"
        )
        self._level_button.setMenu(self._create_level_menu())
        self._level_button.setPopupMode(self._level_button.ToolButtonPopupMode.InstantPopup)
        self._bootstrap_button = make_link_button(
            "bootstrap_button", "", "Take the errors from 1,000 refits", self._toggle_bootstrap
        )
        layout = pack_layout(QHBoxLayout(self), spacing=2)
        layout.addWidget(self._method_label, 1)
        layout.addWidget(self._progress_bar, 1)
        layout.addWidget(self._level_button)
        layout.addWidget(self._bootstrap_button)
        session.fitChanged.connect(self._on_fit_changed)
        session.draggingChanged.connect(self._on_fit_changed)
        session.fitSettled.connect(self._request_method_name)
        self._refresh()

    def start_bootstrap(self) -> None:
        if fit := self._session.fit:
            self._bootstrapping_fit = fit
            self._progress_bar.setValue(0)
            self._session.worker.submit(
                BOOTSTRAP_JOB,
                fit.bootstrap,
                self._session.refine_fit,
                on_error=self._on_bootstrap_failed,
                on_progress=self._show_progress,
                defer_during_drag=True,
            )
            self._refresh()

    def _toggle_bootstrap(self) -> None:
        if self._bootstrapping_fit:
            self._cancel_bootstrap()
        else:
            self.start_bootstrap()

    def _cancel_bootstrap(self) -> None:
        self._session.worker.cancel(BOOTSTRAP_JOB)
        self._bootstrapping_fit = None
        self._refresh()

    def _on_bootstrap_failed(self, message: str) -> None:
        self._cancel_bootstrap()
        self._session.errorMessage.emit(f"No bootstrap: {message}")

    def _show_progress(self, fraction: float) -> None:
        self._progress_bar.setValue(round(100 * fraction))

    def _on_fit_changed(self) -> None:
        session = self._session
        if session.is_dragging and not self._bootstrapping_fit:
            self._show_method_name()  # The buttons stay as they are until the release.
        elif session.fit is not self._shown_fit:
            self._shown_fit = session.fit
            self._session.worker.cancel(METHOD_NAME_JOB)
            self._cancel_bootstrap()

    def _request_method_name(self) -> None:
        """Replace the provisional method name once the worker has run the refits."""
        if (fit := self._session.fit) and (self._session.is_dragging or fit.needs_refit_for_errors):
            task = partial(_get_method_name, fit)
            self._session.run_follow_up(METHOD_NAME_JOB, task, self._method_label.setText)

    def _refresh(self) -> None:
        fit, is_running = self._session.fit, self._bootstrapping_fit is not None
        self._progress_bar.setVisible(is_running)
        self._method_label.setVisible(not is_running)
        self._bootstrap_button.setText("Cancel" if is_running else "Bootstrap")
        self._level_button.setText(f"{format_percent(self._session.document.options.level)} ▾")
        if fit:
            tooltip = fit.fast_uncertainty.reason or "How the errors and intervals are found"
            self._show_method_name()
            self._method_label.setToolTip(tooltip)
            self._bootstrap_button.setVisible(can_bootstrap(self._session))

    def _show_method_name(self) -> None:
        if fit := self._session.fit:
            is_provisional = self._session.is_dragging or fit.needs_refit_for_errors
            self._method_label.setText(_get_method_name(fit, is_provisional))

    def _create_level_menu(self) -> QMenu:
        menu = QMenu(self)
        for level in CONFIDENCE_LEVELS:
            menu.addAction(format_percent(level)).setData(level)
        field, field_action = NumberField("other_level", "Other, in %"), QWidgetAction(menu)
        field_action.setDefaultWidget(field)
        menu.addAction(field_action)
        field.valueChanged.connect(self._on_level_entered)
        field.inputRejected.connect(self._session.errorMessage)
        field.returnPressed.connect(menu.close)
        menu.triggered.connect(self._on_level_selected)
        return menu

    def _on_level_selected(self, action: QAction) -> None:
        if level := action.data():
            self._session.edit_options("confidence level", level=level)

    def _on_level_entered(self, percent: float | None) -> None:
        if percent is None:
            return
        if MIN_LEVEL_PERCENT <= percent <= MAX_LEVEL_PERCENT:
            self._session.edit_options("confidence level", level=round(percent / 100, 5))
        else:
            self._session.errorMessage.emit(
                f"The level must be from {MIN_LEVEL_PERCENT} to {MAX_LEVEL_PERCENT} percent."
            )


def _get_method_name(fit: Fit, is_provisional: bool = False) -> str:
    """Name the source of the standard errors. With `is_provisional`, this never refits."""
    if not fit.params:
        return "Band from the smoother"
    return (fit.fast_uncertainty.method if is_provisional else fit.method) or "No standard errors"
