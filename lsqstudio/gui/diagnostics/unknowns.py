"""The Unknowns drawer: the samples that are read from a standard curve, and its standards."""

from dataclasses import replace
from functools import partial

import numpy as np
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QHBoxLayout

from lsqstudio.analysis.standard_curve import StandardCurve
from lsqstudio.document.unknowns import find_sample_columns
from lsqstudio.export import ExportContext
from lsqstudio.export import standard_curve as tables
from lsqstudio.gui.diagnostics.widgets import PagedDrawer, StatisticsTable
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import ComboBox, make_label, make_link_button

SAMPLES_PAGE, STANDARDS_PAGE = "Samples", "Standards"


class UnknownsDrawer(PagedDrawer):
    def __init__(self, session: Session) -> None:
        self._samples, self._standards = StatisticsTable("samples"), StatisticsTable("standards")
        super().__init__(session, {SAMPLES_PAGE: self._samples, STANDARDS_PAGE: self._standards})
        self._shown: tuple[StandardCurve, float] | None = None
        """The displayed curve, with its confidence level."""
        self._column_boxes = ComboBox("sample_column"), ComboBox("dilution_column")
        self.header_layout.addStretch(1)
        column_row = QHBoxLayout()
        self.body_layout.insertLayout(1, column_row)
        for text, box in zip(("Name", "Dilution"), self._column_boxes, strict=True):
            box.setMinimumWidth(self.fontMetrics().horizontalAdvance("0" * 11))
            box.activated.connect(self._apply_columns)
            column_row.addWidget(make_label(text, role="muted"))
            column_row.addWidget(box, 1)
            column_row.addSpacing(10)
        tooltip = "Copy the table as cells, at full precision"
        self.header_layout.addWidget(
            make_link_button("copy_unknowns", "Copy", tooltip, self.copy_table)
        )
        for table in (self._samples, self._standards):
            table.copyRequested.connect(self.copy_table)  # It replaces the rounded copy.
        self._limits_label = make_label(role="muted", wrap=True)
        self.body_layout.addWidget(self._limits_label)

    def refresh(self) -> None:
        snapshot, self._shown = self.session.snapshot, None
        self._show_columns()
        if snapshot.fit is None:
            self.show_no_fit_message()
        elif not snapshot.fit.solution.is_provisional:
            context = ExportContext.from_document(snapshot.fit, snapshot.document, snapshot.series)
            task = partial(tables.compute_standard_curve, context, np.inf)
            self.load_page(task, partial(self._show_curve, context))

    def copy_table(self) -> None:
        if self._shown is None:
            return
        curve, level = self._shown
        if self.current_page == SAMPLES_PAGE:
            sheet = tables.build_sample_sheet(curve, level)
        else:
            sheet = tables.build_standards_sheet(curve)
        QGuiApplication.clipboard().setText(sheet.to_text(tabs=True))
        self.session.statusMessage.emit(f"Copied {len(sheet):,} rows as cells.")

    def _show_curve(self, context: ExportContext, curve: StandardCurve | None) -> None:
        self._shown = curve and (curve, context.result.level)
        samples = tables.build_sample_rows(curve, context) if curve else []
        standards = tables.build_standard_rows(curve, context) if curve else []
        self._samples.set_rows(samples or [["Every unknown is excluded.", ""]])
        self._standards.set_rows(
            [[*row, ""] for row in standards] or [["No recovery is given.", ""]]
        )
        self._limits_label.setText(tables.describe_limits(curve) if curve else "")

    def _show_columns(self) -> None:
        document, series = self.session.document, self.session.series
        columns = find_sample_columns(series, (document.sample_column, document.dilution_column))
        for box, column in zip(self._column_boxes, columns, strict=True):
            box.clear()
            box.addItem("None", "")
            for index, name in enumerate(series.table.names):
                if index not in (*series.x, series.y):
                    box.addItem(name, name)
            box.setCurrentIndex(max(box.findData(column.name if column else ""), 0))

    def _apply_columns(self) -> None:
        name, dilution = (box.currentData() for box in self._column_boxes)
        document = replace(self.session.document, sample_column=name, dilution_column=dilution)
        self.session.edit("choose the sample columns", document)
