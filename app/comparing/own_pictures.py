"""Asks how the reference model reads pictures."""

from __future__ import annotations

from typing import Any

from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QLineEdit

from opscope.app.comparing.comparer import Comparer
from opscope.app.shell.window import Window
from opscope.app.widgets.basic import label
from opscope.engine.errors import OpscopeError
from opscope.engine.feeds.picture_options import CHANNEL_ORDERS, NORMALISATIONS, ImageOptions
from opscope.engine.feeds.typed import parse_numbers

_SAME = "as the model"


def ask_for_pictures(window: Window) -> None:
    comparer, dialog = window.shared(Comparer), QDialog(window)
    dialog.setWindowTitle("The reference's pictures")
    form, error = QFormLayout(dialog), label(role="error", wrap=True)
    boxes = {"channels": QComboBox(), "normalise": QComboBox()}
    lines = {"mean": QLineEdit(), "std": QLineEdit()}
    for (name, box), texts in zip(boxes.items(), (CHANNEL_ORDERS, NORMALISATIONS), strict=True):
        box.addItems([_SAME, *texts])
        box.setCurrentText(comparer.pictures.get(name, _SAME))
        form.addRow(name.capitalize(), box)
    for (name, line), caption in zip(lines.items(), ("Mean", "Deviation"), strict=True):
        line.setText(", ".join(f"{x:g}" for x in comparer.pictures.get(name, ())))
        line.setPlaceholderText("red, green, blue, from 0 to 1")
        form.addRow(caption, line)

    def accept() -> None:
        options: dict[str, Any] = {n: x.currentText() for n, x in boxes.items() if x.currentIndex()}
        options |= {"mean": (), "std": ()} if "normalise" in options else {}
        try:
            options |= {
                n: parse_numbers(x.text(), f"the {n}") for n, x in lines.items() if x.text()
            }
            ImageOptions(**options)
        except OpscopeError as refusal:
            error.setText(str(refusal))
            return
        comparer.set_pictures(options)
        dialog.accept()

    kinds = QDialogButtonBox.StandardButton
    buttons = QDialogButtonBox(kinds.Ok | kinds.Cancel)
    buttons.accepted.connect(accept)
    buttons.rejected.connect(dialog.reject)
    form.addRow(error)
    form.addRow(buttons)
    dialog.finished.connect(dialog.deleteLater)
    dialog.show()
