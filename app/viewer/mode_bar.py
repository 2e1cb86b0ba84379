"""The controls that only one mode has."""

from __future__ import annotations

from dataclasses import replace

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QSlider, QSpinBox, QWidget

from opscope.app.theme import SPACING
from opscope.app.viewer.arrangement import MERGES, Index
from opscope.app.viewer.composition import Composition
from opscope.app.viewer.head_dialog import HeadDialog
from opscope.app.viewer.surroundings import Surroundings
from opscope.app.widgets.basic import button, label

OPACITY = 55


class ModeBar(QWidget):
    arranged = Signal(object)  # an Arrangement
    wav_wanted = Signal()

    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__()
        self._surroundings, self._shown = surroundings, list[Composition]()
        self._axes: list[Index] = []
        self.dialog: HeadDialog | None = None
        self.along, self.merge = _box("Rank along"), _box("Channels")
        self.along.activated.connect(self._choose_axes)
        for key, title in MERGES.items():
            self.merge.addItem(title, key)
        self.merge.activated.connect(lambda: self._arrange(merge=self.merge.currentData()))
        self.opacity, self.threshold = _slider("Opacity", OPACITY), _slider("Least score", 0)
        self.threshold.valueChanged.connect(lambda n: surroundings.change(threshold=n / 100))
        self._least = label(role="muted")
        self.columns = button("Columns…", self._open_dialog)
        self.rate = QSpinBox(minimum=1, maximum=768_000, suffix=" Hz")
        self.rate.setKeyboardTracking(False)
        self.rate.setAccessibleName("Sample rate")
        self.rate.valueChanged.connect(lambda rate: surroundings.change(rate=rate))
        self.save = button("Save as WAV…", self.wav_wanted.emit)
        self._parts: dict[str, tuple[QWidget, ...]] = {
            "top": (self.along,),
            "overlay": (self.merge, label("Opacity", "muted"), self.opacity),
            "boxes": (self._least, self.threshold, self.columns),
            "spectrogram": (self.rate, self.save),
        }
        row = QHBoxLayout(self)
        row.setContentsMargins(SPACING, 0, SPACING, 0)
        for widget in sum(self._parts.values(), ()):
            row.addWidget(widget)

    def show_controls(self, shown: Composition) -> None:
        self._shown, mode, shape = [shown], shown.arrangement.mode, shown.subject.array.shape
        for owner, widgets in self._parts.items():
            for widget in widgets:
                widget.setVisible(owner == mode)
        long = tuple(axis for axis, size in enumerate(shape) if size > 1)
        self.setVisible(mode in self._parts and (mode != "top" or len(long) > 1))
        if mode == "top":
            self._list_axes(shown, long)
        self.merge.setVisible(mode == "overlay" and bool(shown.arrangement.tiles))
        self.merge.setCurrentIndex(self.merge.findData(shown.arrangement.merge))
        threshold = self._surroundings.context.threshold
        self._least.setText(f"Score ≥ {threshold:.2f}")
        for control, value in ((self.threshold, threshold * 100), (self.rate, shown.meaning.rate)):
            control.blockSignals(True)
            control.setValue(round(value))
            control.blockSignals(False)

    def clear(self) -> None:
        self._shown = []
        self.hide()
        if self.dialog:
            self.dialog.close()
            self.dialog.deleteLater()
            self.dialog = None

    def _list_axes(self, shown: Composition, long: Index) -> None:
        shape, names = shown.subject.array.shape, shown.meaning.axis_names
        self._axes = [*((axis,) for axis in long), long]
        titles = [*(f"Along {names[axis]} ({shape[axis]:,})" for axis in long), "The whole tensor"]
        if titles != [self.along.itemText(at) for at in range(self.along.count())]:
            self.along.clear()
            self.along.addItems(titles)
        held = shown.arrangement.columns
        self.along.setCurrentIndex(self._axes.index(held) if held in self._axes else -1)

    def _choose_axes(self, chosen: int) -> None:
        for shown in self._shown:
            self.arranged.emit(shown.arrangement.giving("columns", self._axes[chosen]))

    def _arrange(self, merge: str) -> None:
        for shown in self._shown:
            self.arranged.emit(replace(shown.arrangement, merge=merge))

    def _open_dialog(self) -> None:
        if self.dialog:
            self.dialog.deleteLater()
        self.dialog = HeadDialog(self, self._surroundings, self._shown[0].meaning)
        self.dialog.show()


def _box(name: str) -> QComboBox:
    box = QComboBox()
    box.setAccessibleName(name)
    box.setMinimumWidth(30)
    return box


def _slider(name: str, value: int) -> QSlider:
    slider = QSlider(Qt.Orientation.Horizontal)
    slider.setMaximum(100)
    slider.setValue(value)
    slider.setAccessibleName(name)
    return slider
