"""The Picture panel: the digitizer's modes, and the settings of the current one."""

from functools import partial

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import (
    QButtonGroup,
    QCheckBox,
    QGridLayout,
    QHBoxLayout,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.digitizing import Digitization
from lsqstudio.document.digitized import is_plotted_on_picture
from lsqstudio.gui.digitizer.controller import MARK_NAMES, Digitizer, Mode
from lsqstudio.gui.widgets.controls import (
    ComboBox,
    LabeledSlider,
    NumberField,
    PanelSection,
    make_label,
    make_labeled_row,
    make_link_button,
    make_tool_button,
    pack_layout,
    set_checked_silently,
    set_disabled_reason,
)

MODE_TOOLTIPS = {
    Mode.AXES: "Calibrate: mark two known values on each axis",
    Mode.CLICK: "Click in points under a magnifier",
    Mode.TRACE: "Pick a curve, and have its line or markers traced",
    Mode.BRUSH: "Paint over what tracing should leave out",
}
MODE_HINTS = {
    Mode.AXES: "Drag a mark or change a value, and the points follow.",
    Mode.CLICK: "Click to add a point, and drag to correct it. Or use Trace.",
    Mode.TRACE: "Click the curve or a marker. Its points replace those of this series.",
    Mode.BRUSH: "Paint over the legend, or whatever else tracing should leave out.",
}
MARK_PROMPTS = (
    "Click a tick near the left end of the x axis, and type its value.",
    "Click a tick near the right end of the x axis, and type its value.",
    "Click a tick near the bottom of the y axis, and type its value.",
    "Click a tick near the top of the y axis, and type its value.",
)
TOLERANCE_RANGE, POINT_COUNT_RANGE, BRUSH_SIZE_RANGE = (0.02, 0.5), (10, 1000), (4, 120)


class PicturePanel(PanelSection):
    def __init__(self, digitizer: Digitizer) -> None:
        super().__init__("Picture")
        self._digitizer = digitizer
        self.add_to_heading(
            make_link_button(
                "remove_picture", "Remove", "Drop it, and keep the points", digitizer.remove_picture
            )
        )
        self._mode_buttons = QButtonGroup(self)
        self._hint_label = make_label(role="muted", wrap=True)
        self._problem_label = make_label(role="problem", wrap=True)
        self._problem_label.setObjectName("picture_problem")
        self._add_curve_button = make_link_button(
            "add_curve", "Add a curve", "Digitize another series", digitizer.add_curve
        )
        self.body.addLayout(self._make_mode_row())
        self._pages = {
            Mode.AXES: self._make_axes_page(),
            Mode.TRACE: self._make_trace_page(),
            Mode.BRUSH: self._make_brush_page(),
        }
        labels = self._hint_label, self._problem_label
        for widget in (*self._pages.values(), *labels, self._add_curve_button):
            self.body.addWidget(widget)
        digitizer.changed.connect(self._refresh)
        digitizer.markPlaced.connect(self._focus_value_field)
        self._refresh()

    def _make_mode_row(self) -> QHBoxLayout:
        row = pack_layout(QHBoxLayout(), spacing=2)
        for index, mode in enumerate(Mode):
            button = make_tool_button(mode.value.capitalize(), name=f"picture_{mode.value}")
            button.setCheckable(True)
            self._mode_buttons.addButton(button, index)
            row.addWidget(button)
        row.addStretch(1)
        self._mode_buttons.idClicked.connect(self._select_mode)
        return row

    def _make_axes_page(self) -> QWidget:
        page, digitizer = QWidget(), self._digitizer
        grid = QGridLayout(page)
        grid.setContentsMargins(0, 0, 0, 0)
        self._value_fields = [NumberField(f"mark_{name}") for name in ("x1", "x2", "y1", "y2")]
        for index, field in enumerate(self._value_fields):
            field.setMinimumWidth(1)
            field.valueChanged.connect(partial(digitizer.set_mark_value, index))
            field.inputRejected.connect(digitizer.show_error)
            row, column = index // 2, 2 * (index % 2)
            grid.addWidget(make_label(MARK_NAMES[index], "muted"), row, column)
            grid.addWidget(field, row, column + 1)
        self._log_boxes = {axis: QCheckBox("Log") for axis in "xy"}
        for row, (axis, box) in enumerate(self._log_boxes.items()):
            box.setObjectName(f"picture_log_{axis}")
            box.setAccessibleName(f"The picture's {axis} axis is logarithmic")
            box.toggled.connect(partial(digitizer.set_log_axis, axis))
            grid.addWidget(box, row, 4)
        return page

    def _make_trace_page(self) -> QWidget:
        self._kind_box = ComboBox("trace_kind")
        self._kind_box.addItems(["A line", "Markers"])
        self._kind_box.currentIndexChanged.connect(self._set_kind)
        self._tolerance_slider = LabeledSlider("trace_tolerance", "Tolerance", "linear")
        self._tolerance_slider.setToolTip("How far a pixel's color may be from the picked one")
        self._tolerance_slider.valueChanged.connect(self._set_tolerance)
        self._count_slider = LabeledSlider("trace_points", "Points", "linear", digits=4)
        self._count_slider.valueChanged.connect(self._set_point_count)
        for slider in (self._tolerance_slider, self._count_slider):
            slider.slider.setTracking(False)
            slider.inputRejected.connect(self._digitizer.show_error)
        page, kind_row = QWidget(), make_labeled_row("Find", self._kind_box)
        pack_layout(QVBoxLayout(page), kind_row, self._tolerance_slider, self._count_slider)
        return page

    def _make_brush_page(self) -> QWidget:
        self._size_slider = LabeledSlider("brush_size", "Size", "count")
        self._size_slider.valueChanged.connect(self._set_brush_size)
        self._clear_button = make_link_button(
            "clear_brush", "Clear", "Remove all that was painted", self._clear_masks
        )
        page = QWidget()
        pack_layout(QVBoxLayout(page), self._size_slider, self._clear_button)
        return page

    def _select_mode(self, index: int) -> None:
        self._digitizer.set_mode(list(Mode)[index])

    def _set_kind(self, index: int) -> None:
        self._digitizer.set_trace_settings(finds_markers=bool(index))

    def _set_tolerance(self, tolerance: float) -> None:
        self._digitizer.set_trace_settings(tolerance=min(max(tolerance, TOLERANCE_RANGE[0]), 1))

    def _set_point_count(self, count: float) -> None:
        self._digitizer.set_trace_settings(point_count=int(min(max(count, 2), 1e6)))

    def _set_brush_size(self, size: float) -> None:
        self._digitizer.brush_size = min(max(size, BRUSH_SIZE_RANGE[0]), BRUSH_SIZE_RANGE[1])
        self._refresh()

    def _clear_masks(self) -> None:
        self._digitizer.set_masks(())

    def _focus_value_field(self, index: int) -> None:
        self._value_fields[index].setFocus()

    def _refresh(self) -> None:
        digitizer = self._digitizer
        if not (digitization := digitizer.digitization):
            return
        reason = None if digitization.is_calibrated else "Mark the axes first."
        self._mode_buttons.setExclusive(False)
        for button, mode in zip(self._mode_buttons.buttons(), Mode, strict=True):
            button.setChecked(mode is digitizer.active_mode)
            set_disabled_reason(button, None if mode is Mode.AXES else reason, MODE_TOOLTIPS[mode])
        for mode, page in self._pages.items():
            page.setVisible(mode is digitizer.mode)
        self._show_settings(digitization)
        self._hint_label.setText(self._get_hint())
        self._hint_label.setVisible(not digitizer.problem)
        self._problem_label.setText(digitizer.problem)
        self._problem_label.setVisible(bool(digitizer.problem))
        self._add_curve_button.setVisible(len(digitizer.session.series) > 0)

    def _show_settings(self, digitization: Digitization) -> None:
        for field, value in zip(self._value_fields, self._digitizer.get_mark_values(), strict=True):
            field.show_value(value)
        for axis, box in self._log_boxes.items():
            set_checked_silently(box, getattr(digitization.marks, axis).is_log)
        trace = digitization.trace
        with QSignalBlocker(self._kind_box):
            self._kind_box.setCurrentIndex(trace.finds_markers)
        self._tolerance_slider.show_value(trace.tolerance, TOLERANCE_RANGE)
        self._count_slider.show_value(trace.point_count, POINT_COUNT_RANGE)
        self._count_slider.setVisible(not trace.finds_markers)
        self._size_slider.show_value(self._digitizer.brush_size, BRUSH_SIZE_RANGE)
        self._clear_button.setEnabled(bool(digitization.masks))

    def _get_hint(self) -> str:
        digitizer = self._digitizer
        if not is_plotted_on_picture(digitizer.session.series):
            return "The picture is hidden, because x and y are not the digitized columns."
        if not digitizer.is_plotted:
            return "The picture is hidden until the plot has its scales. See View > Log axis."
        if digitizer.active_mode is None:
            return "Choose a mode above to go on digitizing."
        positions, values = digitizer.get_mark_positions(), digitizer.get_mark_values()
        if digitizer.mode is Mode.AXES:
            for index, prompt in enumerate(MARK_PROMPTS):
                if positions[index] is None:
                    return prompt
                if values[index] is None:
                    return f"Type the value at {MARK_NAMES[index]}."
        return MODE_HINTS[digitizer.mode]
