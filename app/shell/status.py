"""The banner above the canvas, and the progress shown in the status bar."""

from __future__ import annotations

from operator import is_not

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QProgressBar, QPushButton, QWidget

from opscope.app.document import Document, Message
from opscope.app.jobs import Job
from opscope.app.running.runner import Runner
from opscope.app.theme import SPACING
from opscope.app.widgets.basic import button, icon_button, label

_PROGRESS_STEPS = 1000


class Banner(QFrame):
    """One message at a time, which blocks nothing.

    An error is about the model and the run's settings as they were, so it goes when they change.
    """

    def __init__(self, document: Document, runner: Runner) -> None:
        super().__init__()
        self._document, self._runner = document, runner
        self.message: Message | None = None
        self._about: tuple[object, ...] = ()
        self.setProperty("role", "banner")
        self.text = label(wrap=True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.buttons: list[QPushButton] = []
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(SPACING, SPACING // 2, SPACING // 2, SPACING // 2)
        self._row.addWidget(self.text, 1)
        self._row.addWidget(icon_button("close", "Dismiss", self.hide))
        self.hide()
        document.message.connect(self.show_message)
        runner.changed.connect(self._drop_outdated_error)  # which follows every edit, too

    def _circumstances(self) -> tuple[object, ...]:
        shown, runner = self._document.shown, self._runner
        return shown and shown.model, runner.plan, runner.breakpoints, runner.batch_limit

    def _drop_outdated_error(self) -> None:
        if self._about and any(map(is_not, self._about, self._circumstances())):
            self._document.message.emit(None)

    def show_message(self, message: Message | None) -> None:
        self.message = message
        self._about = self._circumstances() if message and message.level == "error" else ()
        while self.buttons:
            self.buttons[-1].hide()
            self.buttons.pop().deleteLater()
        self.setVisible(message is not None)
        if message is None:
            return
        self.text.setText(message.text)
        self.setProperty("level", message.level)
        self.style().polish(self)
        for title, action in message.buttons:
            choice = button(title, self.hide)
            choice.clicked.connect(lambda _=False, action=action: action())
            self._row.insertWidget(self._row.count() - 1, choice)
            self.buttons.append(choice)


class Progress(QWidget):
    """Follows the titled job that reported last."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._job: Job | None = None
        self.text, self._bar = label(role="muted"), QProgressBar(textVisible=False)
        self._bar.setFixedWidth(120)
        self.cancel_button = icon_button("close", "Cancel", self._cancel)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        for widget in (self.text, self._bar, self.cancel_button):
            row.addWidget(widget)
        self.hide()
        for worker in document.workers:
            worker.progressed.connect(self._progress)
            worker.finished.connect(self._finish)

    def _progress(self, job: Job, fraction: float | None, text: str) -> None:
        if text and not job.cancelled:
            self._job = job
            self.text.setText(text)
            self._bar.setRange(0, 0 if fraction is None else _PROGRESS_STEPS)
            self._bar.setValue(int((fraction or 0) * _PROGRESS_STEPS))
            self.show()

    def _finish(self, job: Job) -> None:
        if job is self._job:
            self._job = None
            self.hide()

    def _cancel(self) -> None:
        if self._job:
            self._job.cancel()
            self.text.setText("Cancelling")
