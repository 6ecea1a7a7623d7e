"""The field under the coefficients in which the user defines a derived quantity."""

from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from lsqstudio.errors import FitError
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import TextField, make_label, make_link_button, pack_layout
from lsqstudio.gui.widgets.hover_reveal import HoverReveal
from lsqstudio.solver.derived import expand_derived, split_definition, split_derived_label
from lsqstudio.solver.models.renaming import resolve_line_names

DERIVE_TEXT = "Add a derived quantity"
DERIVE_TOOLTIP = "Compute a quantity from the parameters, with its error and confidence interval"


def can_derive(session: Session) -> bool:
    return bool(session.fit and session.fit.params)


class DerivedQuantityEditor(QWidget):
    """A link that opens the field. A definition replaces an earlier one of the same name."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._button = make_link_button("add_derived", DERIVE_TEXT, DERIVE_TOOLTIP, self.open_field)
        self.field = TextField("derived_quantity")
        self.field.setToolTip(DERIVE_TOOLTIP)
        self.error_label = make_label(role="mistake", wrap=True)
        self._link_row = QWidget()
        pack_layout(QHBoxLayout(self._link_row), self._button).addStretch(1)
        pack_layout(QVBoxLayout(self), self._link_row, self.field, self.error_label, spacing=2)
        self.field.textEntered.connect(self._add_definition)
        self.field.editingFinished.connect(self._close_if_empty)
        session.fitSettled.connect(self._update_visibility)
        session.dataReplaced.connect(self._close)
        self._close()

    def reveal_link_in(self, area: QWidget) -> None:
        """Show the link only while the pointer is over `area`."""
        HoverReveal(self._button, area)

    def _update_visibility(self) -> None:
        self.setVisible(can_derive(self._session))

    def open_field(self) -> None:
        if fit := self._session.fit:
            example = f"inverse = 1/{list(fit.params)[-1]}"
            self.field.setPlaceholderText(f"{example}, or name (unit) = …")
        self.field.show()
        self.field.setFocus()
        self._link_row.hide()

    def _close(self) -> None:
        self.field.clear()
        self._link_row.show()
        if self.field.hasFocus():
            self.focusPreviousChild()
        self.field.hide()
        self.error_label.hide()

    def _close_if_empty(self) -> None:
        if not self.field.text().strip():
            self._close()

    def _add_definition(self, text: str) -> None:
        if not (text and (fit := self._session.fit)):
            return
        curve = fit.solution.curve
        try:
            label, expression = split_definition(text)
            name, _ = split_derived_label(label)
            # A quantity that is defined again keeps its row, but may have another unit.
            derived = {
                label if split_derived_label(other)[0] == name else other: definition
                for other, definition in self._session.document.options.derived.items()
            }
            derived = resolve_line_names(derived | {label: expression}, fit.solution.problem.model)
            expand_derived(derived, curve.names, curve.get_derived_quantities())
        except FitError as error:
            self.error_label.setText(str(error))
            self.error_label.show()
            return
        self._close()
        self._session.edit_options(f"derive {name}", derived=derived)
