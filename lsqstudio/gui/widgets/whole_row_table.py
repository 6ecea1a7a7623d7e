"""A table for a `PriorityStack`, which shows only whole rows and scrolls by whole rows."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTableView

from lsqstudio.gui.widgets.priority_stack import HeightStep, Priority
from lsqstudio.gui.widgets.table_view import ReadOnlyTableModel, ReadOnlyTableView

ESSENTIAL_ROW_COUNT = 3
MAX_VISIBLE_ROWS = 100


class WholeRowTableView(ReadOnlyTableView):
    """All rows have the height `line_height`."""

    def __init__(self, name: str, model: ReadOnlyTableModel) -> None:
        super().__init__(name, model)
        self.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerItem)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.verticalHeader().setMinimumSectionSize(1)
        model.rowsInserted.connect(self.updateGeometry)
        model.rowsRemoved.connect(self.updateGeometry)

    @property
    def line_height(self) -> int:
        return self.verticalHeader().defaultSectionSize()

    def set_line_height(self, height: int) -> None:
        if height != self.line_height:
            self.verticalHeader().setDefaultSectionSize(height)
            self.updateGeometry()

    def list_height_steps(self, width: int) -> list[HeightStep]:
        header_height = self.horizontalHeader().sizeHint().height() + 2 * self.frameWidth()
        row_count = min(self.model().rowCount(), MAX_VISIBLE_ROWS)
        steps = [HeightStep(Priority.REQUIRED, header_height + self.line_height)]
        for count in range(2, row_count + 1):
            priority = Priority.ESSENTIAL if count <= ESSENTIAL_ROW_COUNT else Priority.TABLE_ROWS
            steps.append(HeightStep(priority, header_height + count * self.line_height))
        return steps
