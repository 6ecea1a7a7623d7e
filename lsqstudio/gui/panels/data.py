"""The Data panel, which selects the x and y columns, the errors and the weights."""

from dataclasses import replace
from typing import Any

from PySide6.QtWidgets import QCheckBox, QVBoxLayout, QWidget

from lsqstudio.errors import FitError
from lsqstudio.gui.compatibility import find_option_conflict
from lsqstudio.gui.panels.column_selectors import (
    PlotAxisSelector,
    PredictorSelector,
    ResponseSelector,
)
from lsqstudio.gui.panels.error_selectors import (
    ErrorSourceSelector,
    TrialsSelector,
    YErrorSelector,
    find_named_weighting,
    uses_count_loss,
)
from lsqstudio.gui.panels.fit_range import FitRangeFields
from lsqstudio.gui.panels.histogram import HistogramControls
from lsqstudio.gui.panels.hyperparameters import HyperparameterControls
from lsqstudio.gui.predictors.levels import CategoryControls
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import (
    PanelSection,
    make_link_button,
    pack_layout,
    set_checked_silently,
    set_disabled_reason,
)
from lsqstudio.solver.noise import AR1Correlation, parse_correlation

RELATIVE_SIGMA_TOOLTIP = (
    "The errors give only each point's share. The scatter about the curve sets their size."
)


class DataPanel(PanelSection):
    def __init__(self, session: Session) -> None:
        self._advanced_settings = AdvancedErrorSettings(session)
        super().__init__(
            "Data",
            PredictorSelector(session),
            ResponseSelector(session),
            category_controls := CategoryControls(session),
            axis_selector := PlotAxisSelector(session),
            histogram_controls := HistogramControls(session),
            trials_selector := TrialsSelector(session),
            error_selector := YErrorSelector(session),
            self._advanced_settings,
        )
        for widget in (
            category_controls,
            axis_selector,
            histogram_controls,
            trials_selector,
            error_selector,
        ):
            widget.show_document()  # It can set its visibility only once it has a parent.
        self._was_in_use = False
        self._more_button = make_link_button(
            "more_data", "", "Fit range, weights, errors in x, correlation", self._toggle_expanded
        )
        self.add_to_heading(self._more_button)
        self._set_expanded(False)
        session.editEnded.connect(self._expand_if_newly_in_use)
        self._expand_if_newly_in_use()

    def _toggle_expanded(self) -> None:
        self._set_expanded(self._advanced_settings.isHidden())

    def _set_expanded(self, is_expanded: bool) -> None:
        self._advanced_settings.setVisible(is_expanded)
        collapsed_text = "More (in use)" if self._advanced_settings.is_in_use() else "More"
        self._more_button.setText("Less" if is_expanded else collapsed_text)

    def _expand_if_newly_in_use(self) -> None:
        is_in_use = self._advanced_settings.is_in_use()
        if is_in_use != self._was_in_use:
            self._was_in_use = is_in_use
            self._set_expanded(is_in_use or not self._advanced_settings.isHidden())


class AdvancedErrorSettings(QWidget):
    """Less common settings: fit range, x errors, weights, relative errors and autocorrelation."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._selectors = (
            ErrorSourceSelector(session, "sigma_x", "Error in x", "None: x is exact"),
            ErrorSourceSelector(session, "weight", "Weight", "None"),
        )
        self._relative_box = QCheckBox("Scale errors by reduced χ²")
        self._relative_box.setObjectName("relative_sigma")
        self._correlated_box = QCheckBox("Autocorrelated errors: AR(1)")
        self._correlated_box.setObjectName("correlated")
        self._correlation_controls = HyperparameterControls(session, "correlation")
        check_boxes = self._relative_box, self._correlated_box
        pack_layout(
            QVBoxLayout(self),
            FitRangeFields(session),
            *self._selectors,
            *check_boxes,
            self._correlation_controls,
        )
        self._relative_box.toggled.connect(self._set_relative)
        self._correlated_box.toggled.connect(self._set_correlated)
        session.editEnded.connect(self._show_document)
        session.fitSettled.connect(self._disable_conflicting_controls)
        session.fitFailed.connect(self._disable_conflicting_controls)
        self._show_document()

    def is_in_use(self) -> bool:
        series = self._session.series
        has_weight = series.weight is not None and not find_named_weighting(series)
        has_source = series.sigma_x is not None or has_weight
        has_range = self._session.document.options.x_range != (None, None)
        return (
            has_source
            or has_range
            or self._relative_box.isChecked()
            or self._correlated_box.isChecked()
        )

    def _show_document(self) -> None:
        options, has_sigma = self._session.document.options, self._session.series.sigma is not None
        has_sigma |= uses_count_loss(self._session)
        try:
            correlation = parse_correlation(options.correlation)
        except FitError:
            correlation = AR1Correlation()  # The result panel shows the error.
        set_checked_silently(self._relative_box, options.relative_sigma and has_sigma)
        set_checked_silently(self._correlated_box, correlation is not None)
        reason = None if has_sigma else "Give an error in y first."
        set_disabled_reason(self._relative_box, reason, RELATIVE_SIGMA_TOOLTIP)
        self._correlation_controls.show_component(correlation)

    def _disable_conflicting_controls(self) -> None:
        session, fit = self._session, self._session.fit
        if session.is_dragging:
            return
        for selector in self._selectors:
            # Only the presence of the field matters, so y serves as its placeholder values.
            changes: dict[str, Any] = {selector.field_name: fit.data.y} if fit else {}
            data = replace(fit.data, **changes) if fit else None
            set_disabled_reason(selector, find_option_conflict(session, data))
        conflict = find_option_conflict(session, correlation=AR1Correlation.name)
        set_disabled_reason(self._correlated_box, conflict, AR1Correlation.description)

    def _set_relative(self, is_relative: bool) -> None:
        self._session.edit_options("change the kind of error", relative_sigma=is_relative)

    def _set_correlated(self, is_correlated: bool) -> None:
        correlation = AR1Correlation.name if is_correlated else "none"
        self._session.edit_options("change correlation", correlation=correlation)
