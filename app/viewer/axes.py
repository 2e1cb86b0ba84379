"""Chooses the axes that are rows, columns and tiles, and slides through the rest."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QGridLayout, QHBoxLayout, QSlider, QSpinBox, QWidget

from opscope.app.theme import SPACING
from opscope.app.viewer.arrangement import Arrangement, Index
from opscope.app.viewer.meaning import Meaning
from opscope.app.viewer.subject import Subject
from opscope.app.widgets.basic import label


class AxisControls(QWidget):
    arranged = Signal(object)  # an Arrangement
    item_chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(SPACING, 0, SPACING, 0)
        self._grid.setVerticalSpacing(2)
        self._built: Any = None
        self.sliders: dict[int, QSlider] = {}
        self.roles: dict[str, QComboBox] = {}

    def show_axes(self, meaning: Meaning, arrangement: Arrangement, with_roles: bool) -> None:
        self._arrangement, self._names, subject = arrangement, meaning.axis_names, meaning.subject
        layout = meaning.shape, self._names, replace(arrangement, indices=())
        built = layout, with_roles, subject.items
        if built != self._built:
            self._built = built
            self._build(subject, with_roles)
        for axis, slider in self.sliders.items():
            if not slider.isSliderDown():
                slider.setValue(arrangement.indices[axis])

    def _build(self, subject: Subject, with_roles: bool) -> None:
        for child in self.findChildren(QWidget, options=Qt.FindChildOption.FindDirectChildrenOnly):
            child.hide()
            child.deleteLater()
        self.sliders, self.roles = {}, {}
        shape = subject.array.shape
        if with_roles and len(shape) > 1:
            self._add_roles(subject)
        if len(subject.items) > 1:
            self._add_slider("item", len(subject.items), subject.item).valueChanged.connect(
                self.item_chosen
            )
        for axis in self._arrangement.sliding:
            if shape[axis] > 1:
                position = self._arrangement.indices[axis]
                self.sliders[axis] = self._add_slider(self._names[axis], shape[axis], position)
                self.sliders[axis].valueChanged.connect(partial(self._slide, axis))

    def _add_roles(self, subject: Subject) -> None:
        arrangement, shape, holder = self._arrangement, subject.array.shape, QWidget()
        row = QHBoxLayout(holder)
        row.setContentsMargins(0, 0, 0, 0)
        planar = (*arrangement.rows, *arrangement.columns)
        rest = tuple(axis for axis in range(len(shape)) if axis not in planar)
        for role in ("tiles", "rows", "columns"):
            held = getattr(arrangement, role)
            choices = [(), *((axis,) for axis in range(len(shape))), held]
            choices = list(dict.fromkeys(choices + [rest] * (role == "tiles")))
            box = self.roles[role] = QComboBox()
            box.setAccessibleName(role)
            box.setMinimumWidth(30)
            for axes in choices:
                names = ", ".join(self._names[axis].removeprefix("axis ") for axis in axes)
                sizes = "x".join(str(shape[axis]) for axis in axes)
                box.addItem(f"{role}: {names} ({sizes})" if axes else f"no {role}")
            box.setCurrentIndex(choices.index(held))
            box.currentIndexChanged.connect(partial(self._assign, role, choices))
            row.addWidget(box)
        self._grid.addWidget(holder, self._grid.rowCount(), 0, 1, 3)

    def _add_slider(self, name: str, size: int, position: int) -> QSlider:
        slider, spin = QSlider(Qt.Orientation.Horizontal), QSpinBox()
        spin.setKeyboardTracking(False)
        for control in (slider, spin):
            control.setRange(0, size - 1)
            control.setValue(position)
            control.setAccessibleName(name)
        slider.valueChanged.connect(spin.setValue)
        spin.valueChanged.connect(slider.setValue)
        row = self._grid.rowCount()
        for column, widget in enumerate((label(name, "muted"), slider, spin)):
            self._grid.addWidget(widget, row, column)
        return slider

    def _assign(self, role: str, choices: list[Index], chosen: int) -> None:
        self.arranged.emit(self._arrangement.giving(role, choices[chosen]))

    def _slide(self, axis: int, position: int) -> None:
        indices = self._arrangement.indices
        if indices[axis] != position:
            moved = (*indices[:axis], position, *indices[axis + 1 :])
            self._arrangement = replace(self._arrangement, indices=moved)
            self.arranged.emit(self._arrangement)
