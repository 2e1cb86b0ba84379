"""A view's menu: colours, range, jumps, labels and export."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from PIL import Image
from PySide6.QtGui import QActionGroup
from PySide6.QtWidgets import QFileDialog, QMenu, QWidget

from opscope.app.jobs import Worker
from opscope.app.viewer.composition import Choices, Composition
from opscope.app.viewer.shading import COLOUR_MAPS, RANGES
from opscope.app.viewer.subject import read_labels
from opscope.engine.graph.stored import Stored
from opscope.engine.runtime.export import replacing, save_array, save_csv

_PNG_SIDES = 512, 8192  # a small tiling is enlarged, and a vast one shrunk as on the screen


class View(Protocol):
    """What the menu needs of a `TensorView`."""

    name: str
    value: Any
    real: Any
    choices: Choices
    shown: Composition | None
    worker: Worker

    def choose(self, **changes: Any) -> None: ...
    def jump(self, what: str) -> None: ...
    def set_labels(self, labels: dict[int, str]) -> None: ...
    def window(self) -> QWidget: ...


def fill_menu(menu: QMenu, view: View) -> None:
    menu.clear()
    shown, choices = view.shown, view.choices
    if shown is None:
        return
    found = shown.subject.statistics

    def add(title: str, run: Callable[[], object], enabled: bool = True) -> None:
        menu.addAction(title, run).setEnabled(enabled)

    def switch(title: str, field: str, enabled: bool = True) -> None:
        action = menu.addAction(title)
        action.setCheckable(True)
        action.setChecked(enabled and getattr(choices, field))
        action.setEnabled(enabled)
        action.toggled.connect(lambda on: view.choose(**{field: on}))

    def pick(title: str, field: str, options: Mapping[str, str]) -> None:
        submenu = menu.addMenu(title)
        group = QActionGroup(submenu)
        for key, text in options.items():
            action = group.addAction(submenu.addAction(text, partial(view.choose, **{field: key})))
            action.setCheckable(True)
            action.setChecked(getattr(choices, field) == key)

    pick("Colours", "colour_map", COLOUR_MAPS)
    pick("Range", "extent", RANGES)
    switch("Choose rows, columns and tiles", "roles", shown.subject.array.ndim > 1)
    switch("Raw memory", "raw", isinstance(view.value, Stored))
    switch("Real values of quantised codes", "real", view.real is not None)
    menu.addSeparator()
    add("Jump to the minimum", partial(view.jump, "minimum"), found.mean is not None)
    add("Jump to the maximum", partial(view.jump, "maximum"), found.mean is not None)
    add("Jump to the first NaN or Inf", partial(view.jump, "nonfinite"), found.nonfinite > 0)
    add("Labels for top-k…", partial(_choose_labels, view), shown.subject.numeric)
    menu.addSeparator()
    add("Export as .npy…", partial(_choose_export, view, ".npy"))
    add("Export as CSV…", partial(_choose_export, view, ".csv"))
    add("Export as PNG…", partial(_choose_export, view, ".png"), shown.whole is not None)


def export(path: Path, kind: str, name: str, shown: Composition) -> None:
    if kind == ".npy":
        save_array(path, shown.subject.array)
    elif kind == ".csv":
        save_csv(path, name, shown.subject.array)
    else:
        least, most = _PNG_SIDES
        image = Image.fromarray(shown.content.whole(most, most).rgba)
        factor = max(1, least // max(image.size))
        size = image.width * factor, image.height * factor
        with replacing(path) as partial_file:
            image.resize(size, Image.Resampling.NEAREST).save(partial_file, "PNG")


def _choose_export(view: View, kind: str) -> None:
    name, shown = view.name, view.shown
    suggestion = re.sub(r"[^\w.-]+", "_", name).strip("_.") + kind
    chosen, _ = QFileDialog.getSaveFileName(
        view.window(), "Export the tensor", suggestion, f"*{kind}"
    )
    if chosen and shown:
        view.worker.submit(lambda _: export(Path(chosen), kind, name, shown), title="Exporting")


def _choose_labels(view: View) -> None:
    files = "Labels (*.txt *.names *.json);;All files (*)"
    chosen, _ = QFileDialog.getOpenFileName(view.window(), "A file of labels", "", files)
    if chosen:
        view.worker.submit(lambda _: read_labels(Path(chosen)), view.set_labels)
