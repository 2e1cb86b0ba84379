"""The selected tensor beside the pinned ones, or beside the inputs of the node that stopped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QSplitter, QVBoxLayout, QWidget

from opscope.app.debugging.display import patch_from_file
from opscope.app.panels.tensor.patch_bar import PatchBar
from opscope.app.panels.tensor.run_context import RunContext
from opscope.app.running.report import Reading
from opscope.app.shell.window import Window
from opscope.app.viewer.surroundings import Surroundings
from opscope.app.viewer.view import TensorView
from opscope.app.widgets.basic import Link, NameChooser, icon_button, tooltip
from opscope.engine.errors import OpscopeError

_VIEW_WIDTH = 260
_MOST_OF_WINDOW = 0.5


class LiveView(TensorView):
    """It shows a tensor of the run by name, and follows its value."""

    def __init__(self, window: Window) -> None:
        super().__init__(window.document)
        self._runner, self._document = window.runner, window.document
        self.watched, self._jumping = "", False
        self._identity: Any = None

    def watch(self, name: str, jump: bool = False) -> None:
        """With `jump`, mark its first NaN or Inf."""
        self.watched, self._jumping = name, jump or (self._jumping and name == self.watched)

        def adopt(reading: Reading) -> None:
            if (name, reading.identity) != self._identity:
                self._identity = name, reading.identity
                self.show_value(
                    name, reading.value, reading.real, reading.note, reading.channels_last
                )
            if self._jumping:
                self._jumping = False
                self.jump("nonfinite", cells=0)

        def refuse(error: Exception) -> None:
            self._identity = None
            self.show_hint(str(error))
            if not isinstance(error, OpscopeError):
                self._document.report(error)

        self._reading = self._runner.read(name, adopt, refuse, key=f"read {id(self)}")

    def clear(self) -> None:
        if self.watched:
            self._reading.cancel()
        self.watched, self._identity = "", None
        self.show_hint("")


class Board(QWidget):
    pin_toggled = Signal(str)
    dismissed = Signal(str)

    def __init__(self, window: Window) -> None:
        super().__init__()
        self._window = window
        self._beside: list[tuple[LiveView, Link]] = []
        self.main = LiveView(window)
        self.chooser = NameChooser()
        self.chooser.setAccessibleName("Tensor")
        self.chooser.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.chooser.activated.connect(lambda: self._watch(self.chooser.currentData()))
        self.pin_button = icon_button("pin-outline", "Pin it beside the others", self._pin)
        self.patch_button = icon_button("pencil-outline", "Patch it", self._toggle_patch_bar)
        self.patch_bar = PatchBar(self._patch, lambda: patch_from_file(window, self.main.watched))
        self.patch_bar.hide()
        self.main.header.insertWidget(0, self.chooser, 1)
        for tool in (self.patch_button, self.pin_button):
            tool.setCheckable(True)
            self.main.header.addWidget(tool)
        self.main.picked.connect(self._aim)
        self.main.drawn.connect(self._aim)
        self._splitter = QSplitter(childrenCollapsible=False)
        self._splitter.addWidget(self.main)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addWidget(self._splitter, 1)
        column.addWidget(self.patch_bar)
        self._pinned: Sequence[str] = ()
        self._dock_width = 0
        self._context = RunContext()
        window.document.opened.connect(self._forget_the_run)

    @property
    def views(self) -> list[LiveView]:
        return [self.main, *(view for view, _ in self._beside if view.watched)]

    def follow_run(self) -> None:
        """Tell every view what the run was fed. Do it before they read their tensors."""
        document, runner, gather = self._window.document, self._window.runner, self._context.gather
        assert document.shown is not None and document.snapshot is not None
        known = document.shown.analysis, document.snapshot.path, runner.report.finished
        runner.look(
            lambda read: gather(read, *known),
            lambda fields: Surroundings.of(document).change(**fields),
        )

    def _forget_the_run(self) -> None:
        self._context = RunContext()

    def offer(self, choices: dict[str, str], name: str, jump: bool = False) -> None:
        """Show one of these tensors. Each comes with a caption."""
        self.chooser.clear()
        for tensor, caption in choices.items():
            self.chooser.addItem(caption, tensor)
        self.chooser.setCurrentIndex(self.chooser.findData(name))
        self._watch(name, jump)

    def show_beside(self, names: Sequence[str], pinned: Sequence[str]) -> None:
        before, self._pinned = len(self.views), pinned
        self.pin_button.setChecked(self.main.watched in pinned)
        while len(self._beside) < len(names):
            self._add_view()
        for position, (view, title) in enumerate(self._beside):
            view.setVisible(position < len(names))
            if position < len(names):
                title.shown = (
                    names[position] if names[position] in pinned else f"input {names[position]}"
                )
                title.setToolTip(tooltip(names[position]))
                title.updateGeometry()
                title.update()
                view.watch(names[position])
            else:
                view.clear()
        if len(self.views) != before:
            self._make_room(before)

    def clear(self) -> None:
        self.main.clear()
        self.show_beside((), ())

    def _add_view(self) -> None:
        view = LiveView(self._window)
        title = Link("", lambda: self._window.document.select_name(view.watched, True))
        view.header.insertWidget(0, title, 1)
        view.header.addWidget(
            icon_button("close", "Close", lambda: self.dismissed.emit(view.watched))
        )
        view.link(self.main)
        self._splitter.addWidget(view)
        self._beside.append((view, title))

    def _make_room(self, before: int) -> None:
        """The dock widens for several views, and gives the room back afterwards."""
        window, count = self._window, len(self.views)
        dock = window.docks["Tensor"]
        if before == 1:
            self._dock_width = dock.width()
        wanted = min(count * _VIEW_WIDTH, int(window.width() * _MOST_OF_WINDOW))
        window.resizeDocks([dock], [max(self._dock_width, wanted)], Qt.Orientation.Horizontal)
        self._splitter.setSizes([window.width()] * count)

    def _watch(self, name: str, jump: bool = False) -> None:
        self.chooser.setToolTip(tooltip(name))
        self.pin_button.setChecked(name in self._pinned)
        self.main.watch(name, jump)

    def _pin(self) -> None:
        self.pin_toggled.emit(self.main.watched)

    def _toggle_patch_bar(self) -> None:
        self.patch_bar.setVisible(self.patch_button.isChecked())
        self.patch_bar.place.setFocus()
        self.patch_bar.place.selectAll()

    def _aim(self, *_: object) -> None:
        if shown := self.main.shown:
            subject, marker = shown.subject, self.main.marker
            index = subject.logical_index(marker or shown.arrangement.indices)
            rank = subject.logical.ndim
            axis = min(1, rank - 1) if subject.stored else shown.arrangement.channel_axis
            self.patch_bar.aim(index or (0,) * rank, axis)

    def _patch(self) -> None:
        name, change = self.main.watched, self.patch_bar.change()
        self._window.runner.patch(name, lambda debugger: change(debugger.tensor(name)))
