"""Where the user says which columns of a detector's outputs hold what."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QDoubleSpinBox,
    QFormLayout,
    QHBoxLayout,
    QSpinBox,
    QWidget,
)

from opscope.app.viewer.meaning import Meaning
from opscope.app.viewer.surroundings import Surroundings
from opscope.engine.graph.dims import format_shape
from opscope.engine.outputs.heads import CHOICES, FAMILIES, NONE, BoxHead, head_like

_TITLES = {
    "yolov5": "YOLOv5 or v7",
    "yolov8": "YOLOv8, v9 or 11",
    "yolov10": "YOLOv10",
    "yolox": "YOLOX",
    "fastestdet": "FastestDet",
    "mediapipe": "MediaPipe's faces or palms",
}


class HeadDialog(QDialog):
    """Each change shows on the picture at once. `fields` go by the names of a `BoxHead`'s."""

    def __init__(self, parent: QWidget, surroundings: Surroundings, meaning: Meaning) -> None:
        super().__init__(parent)
        self.setWindowTitle("Where the boxes are")
        self._surroundings, self._meaning, self._tensors = surroundings, meaning, meaning.tensors
        self._head = meaning.head or head_like("", self._tensors, self._table())
        self.fields: dict[str, Any] = {}
        self.family = QComboBox()
        self.family.setPlaceholderText("Choose one to fill in the rest")
        for family in FAMILIES:
            self.family.addItem(_TITLES[family], family)
        self.family.activated.connect(self._start_from_family)
        tensors = {name: f"{name}  {format_shape(x.shape)}" for name, x in self._tensors.items()}
        others = {"": "the tensor of the boxes", **tensors}
        overlap = self.fields["overlap"] = QDoubleSpinBox()
        overlap.setRange(0, 1)
        overlap.setSingleStep(0.05)
        overlap.setToolTip("Of two boxes of a class that overlap by more, the weaker is dropped")
        overlap.valueChanged.connect(lambda value: self._change("overlap", value))
        form = QFormLayout(self)
        for caption, *widgets in (
            ("Kind of detector", self.family),
            ("Boxes are in", self._choice("boxes", tensors)),
            ("Columns lie along axis", self._number("axis", "the last")),
            ("First of four coordinates", self._number("box_column")),
            ("They are", self._choice("convention"), self._choice("units")),
            ("Scores are in", self._choice("scores", others), self._choice("activation")),
            ("Column of the box's score", self._number("score_column", "none")),
            ("First of the classes' scores", self._number("class_scores", "none")),
            ("Background", self._choice("background")),
            ("Class numbers are in", self._choice("classes", others)),
            ("Column of the class number", self._number("class_column", "none")),
            ("Most overlap", overlap),
        ):
            row = QHBoxLayout()
            for widget in widgets:
                widget.setAccessibleName(caption)
                row.addWidget(widget)
            form.addRow(caption, row)
        kinds = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(kinds.Reset | kinds.Close)
        buttons.button(kinds.Reset).clicked.connect(self._reset)
        buttons.button(kinds.Close).setDefault(True)
        buttons.rejected.connect(self.reject)
        form.addRow(buttons)
        self._fill()

    def _choice(self, name: str, options: Mapping[str, str] | None = None) -> QComboBox:
        box = self.fields[name] = QComboBox()
        for key, text in (options or CHOICES[name]).items():
            box.addItem(text, key)
        box.setMaximumWidth(320)
        box.activated.connect(lambda: self._change(name, box.currentData()))
        return box

    def _number(self, name: str, absent: str = "") -> QSpinBox:
        spin = self.fields[name] = QSpinBox()
        spin.setRange(NONE if absent else 0, 99_999)
        spin.setSpecialValueText(absent)
        spin.valueChanged.connect(lambda value: self._change(name, value))
        return spin

    def _table(self) -> str:
        """The tensor in view, unless it is too narrow to hold boxes."""
        shape = self._meaning.shape
        return self._meaning.name if len(shape) > 1 and min(shape[-2:]) >= 4 else ""

    def _fill(self) -> None:
        for name, field in self.fields.items():
            field.blockSignals(True)
            if isinstance(field, QComboBox):
                field.setCurrentIndex(field.findData(getattr(self._head, name)))
            else:
                field.setValue(getattr(self._head, name))
            field.blockSignals(False)

    def _start_from_family(self) -> None:
        self._adopt(head_like(self.family.currentData(), self._tensors, self._table()))
        self._fill()

    def _change(self, name: str, value: Any) -> None:
        self._adopt(replace(self._head, **{name: value}))

    def _adopt(self, head: BoxHead) -> None:
        self._head = head
        self._surroundings.change(head=asdict(head))

    def _reset(self) -> None:
        self._surroundings.change(head={})
        self.accept()
