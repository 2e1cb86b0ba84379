"""Changes a tensor of the paused run: a channel, one element, or all of it from a file."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QLineEdit, QWidget

from opscope.app.theme import SPACING
from opscope.app.viewer.arrangement import Index
from opscope.app.widgets.basic import button, icon_button
from opscope.engine.errors import FeedError
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.stored import Array

_KINDS = {"zero": "Zero channel", "scale": "Scale channel", "set": "Set element"}


class PatchBar(QWidget):
    def __init__(self, apply: Callable[[], object], load: Callable[[], object]) -> None:
        super().__init__()
        self._index: Index = ()
        self._axis = 0
        self.kind, self.place, self.amount = QComboBox(), QLineEdit("0"), QLineEdit()
        for key, title in _KINDS.items():
            self.kind.addItem(title, key)
        self.apply_button = button("Patch", apply, primary=True)
        self.load_button = icon_button("folder-open-outline", "Replace it from a file", load)
        row = QHBoxLayout(self)
        row.setContentsMargins(SPACING, 2, 2, SPACING // 2)
        row.setSpacing(SPACING // 2)
        for widget, name in ((self.kind, "Patch"), (self.place, "Where"), (self.amount, "Value")):
            widget.setAccessibleName(name)
            row.addWidget(widget)
        row.addWidget(self.apply_button)
        row.addWidget(self.load_button)
        self.kind.currentIndexChanged.connect(self._fill)
        self.place.returnPressed.connect(apply)
        self.amount.returnPressed.connect(apply)
        self._fill()

    def aim(self, index: Index, axis: int) -> None:
        """At this element, and at its channel along `axis`."""
        if (index, axis) != (self._index, self._axis):
            self._index, self._axis = index, axis
            self._fill()

    def change(self) -> Callable[[Any], Array]:
        """What the fields ask for, as a function of the tensor."""
        kind, axis = self.kind.currentData(), self._axis
        place, amount = self.place.text(), self.amount.text()
        return lambda array: patched(array, kind, axis, place, "0" if kind == "zero" else amount)

    def _fill(self) -> None:
        kind = self.kind.currentData()
        index = self._index if kind == "set" else self._index[self._axis : self._axis + 1]
        self.place.setText(", ".join(map(str, index)))
        channels = f"Channels along axis {self._axis}, such as 3 or 0, 5"
        self.place.setToolTip("An index on each axis" if kind == "set" else channels)
        self.amount.setPlaceholderText("to" if kind == "set" else "by")
        self.amount.setVisible(kind != "zero")


def patched(array: Any, kind: str, axis: int, place: str, amount: str) -> Array:
    """Raises `FeedError` for a place or an amount that makes no sense."""
    if not isinstance(array, np.ndarray) or array.dtype.hasobject:
        raise FeedError("only a tensor of numbers can be patched in part; load a file instead")
    try:
        index = tuple(int(part) for part in re.split(r"[\s,;\[\]()]+", place) if part)
    except ValueError:
        raise FeedError(f"'{place}' is not a list of whole numbers") from None
    try:
        number = float(amount)
    except ValueError:
        raise FeedError(f"'{amount}' is not a number, such as 0.5, -1e3, inf or nan") from None
    whole = array.dtype.kind in "iub"
    # Wide enough for any amount; the debugger refuses what the tensor's own type cannot hold.
    result = array.astype(np.longdouble if whole else np.result_type(array.dtype.type(0).item()))
    try:
        if kind == "set" and len(index) == array.ndim:
            result[index] = number
        elif kind != "set" and index:
            channels = np.moveaxis(result, axis, 0)
            with np.errstate(all="ignore"):
                scaled = 0 if kind == "zero" else channels[list(index)] * number
            channels[list(index)] = np.round(scaled) if whole else scaled
        else:
            raise IndexError
    except (IndexError, OverflowError):
        what = "an element" if kind == "set" else f"a channel along axis {axis}"
        raise FeedError(f"'{place}' is not {what} of {format_shape(array.shape)}") from None
    return result
