"""A scrolling page of sections and rows, which is built anew whenever what it shows changes."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QApplication,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QScrollArea,
    QSizePolicy,
    QToolButton,
    QWidget,
)

from opscope.app.theme import SPACING, theme
from opscope.app.widgets.basic import label, tooltip
from opscope.engine.graph.shortening import one_line

_WIDEST_CAPTION = 112


class Form(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "panel")
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(SPACING + 2, SPACING, SPACING + 2, SPACING)
        self._grid.setHorizontalSpacing(SPACING)
        self._grid.setVerticalSpacing(SPACING // 2)
        self._grid.setColumnStretch(1, 1)
        self._grid.setAlignment(Qt.AlignmentFlag.AlignTop)

    def wide(self, *widgets: QWidget) -> None:
        self._grid.addLayout(_side_by_side(widgets), self._grid.rowCount(), 0, 1, 2)

    def text(self, text: str, role: str = "") -> None:
        self.wide(paragraph(text, role))

    def section(self, title: str) -> None:
        self.wide(label(title.upper(), "section"))

    def row(self, caption: str, *values: QWidget | str, tip: str = "") -> QLabel:
        """Returns the caption's label."""
        name, row = label(one_line(caption), "muted"), self._grid.rowCount()
        name.setMaximumWidth(_WIDEST_CAPTION)
        name.setToolTip(tooltip(f"{caption}\n{tip}".strip()))
        widgets = [paragraph(value) if isinstance(value, str) else value for value in values]
        widgets[0].setAccessibleName(widgets[0].accessibleName() or caption)
        self._grid.addWidget(name, row, 0)
        self._grid.addLayout(_side_by_side(tuple(widgets)), row, 1)
        return name

    def fold(self, title: str, name: str, opened: set[str]) -> Form:
        """A section that is closed until it is clicked. `opened` keeps that for later pages."""
        inner, switch = Form(), QToolButton()
        inner._grid.setContentsMargins(0, 0, 0, 0)
        switch.setObjectName(name)
        switch.setText(title)
        switch.setAutoRaise(True)
        switch.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)

        def show(is_open: bool) -> None:
            (opened.add if is_open else opened.discard)(name)
            inner.setVisible(is_open)
            switch.setIcon(theme.icon("chevron-down" if is_open else "chevron-right", "muted"))

        switch.clicked.connect(lambda: show(inner.isHidden()))
        self._grid.addWidget(switch, self._grid.rowCount(), 0, 1, 2, Qt.AlignmentFlag.AlignLeft)
        self._grid.addWidget(inner, self._grid.rowCount(), 0, 1, 2)
        show(name in opened)
        return inner


class FormView(QScrollArea):
    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)

    def show_form(self, form: Form, keep_place: bool = False) -> None:
        """With `keep_place`, it stays scrolled, and the field of the same name keeps the focus."""
        focused, scrolled = QApplication.focusWidget(), self.verticalScrollBar().value()
        name = focused.objectName() if focused and self.isAncestorOf(focused) else ""
        if old := self.takeWidget():
            old.deleteLater()  # one of its buttons may be what asked for the new form
        self.setWidget(form)
        if keep_place:
            form.adjustSize()
            self.verticalScrollBar().setValue(scrolled)
            if name and (field := form.findChild(QWidget, name)):
                field.setFocus()


def paragraph(text: str, role: str = "") -> QLabel:
    """Wrapped text that can be selected, and that never forces its page wider."""
    widget = label(text, role, wrap=True)
    widget.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    widget.setMinimumWidth(1)
    return widget


def _side_by_side(widgets: tuple[QWidget, ...]) -> QHBoxLayout:
    row = QHBoxLayout()
    row.setSpacing(SPACING // 2)
    for widget in widgets:
        row.addWidget(widget)
    if all(w.sizePolicy().horizontalPolicy() == QSizePolicy.Policy.Minimum for w in widgets):
        row.addStretch()  # buttons keep their own width
    return row
