"""What the window shows for an exception that was not raised on purpose."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QApplication,
    QDialog,
    QHBoxLayout,
    QPlainTextEdit,
    QVBoxLayout,
    QWidget,
)

from opscope.app.theme import SMALL_TEXT_PIXELS, font
from opscope.app.widgets.basic import button, label
from opscope.engine.errors import InternalError
from opscope.engine.failures import own_failure, versions


class CrashReport(QDialog):
    """It blocks nothing, and later exceptions join the one on show."""

    def __init__(self, window: QWidget) -> None:
        super().__init__(window)
        self.setWindowTitle("Unexpected error")
        self.resize(720, 420)
        self.summary = label(wrap=True)
        self.summary.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.text = QPlainTextEdit(readOnly=True)
        self.text.setFont(font(SMALL_TEXT_PIXELS, fixed=True))
        self.copy_button = button("Copy the report", self._copy, primary=True)
        buttons = QHBoxLayout()
        buttons.addStretch()
        buttons.addWidget(self.copy_button)
        buttons.addWidget(button("Close", self.hide))
        column = QVBoxLayout(self)
        column.addWidget(label("Opscope ran into a fault of its own", "heading"))
        column.addWidget(label("Your model and your edits are as they were, and can be saved."))
        column.addWidget(self.summary)
        column.addWidget(self.text)
        column.addLayout(buttons)

    def report(self, error: BaseException) -> None:
        if not self.isVisible():
            self.text.setPlainText(f"{versions()}\n")
        failure = error if isinstance(error, InternalError) else own_failure(error, "working")
        self.summary.setText(str(failure))
        details = failure.report
        if details not in self.text.toPlainText():  # a fault in painting comes with every frame
            self.text.appendPlainText(details)
        self.show()

    def _copy(self) -> None:
        QApplication.clipboard().setText(self.text.toPlainText())
