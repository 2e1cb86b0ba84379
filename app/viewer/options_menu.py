"""A view's menu: colours, range, jumps, labels and export."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from PIL import Image
from PySide6.QtGui import QActionGroup, QImage
from PySide6.QtWidgets import QFileDialog, QInputDialog, QMenu, QWidget

from opscope.app.document import Document, Message
from opscope.app.jobs import Worker
from opscope.app.viewer.composition import Choices, Composition
from opscope.app.viewer.shading import COLOUR_MAPS, RANGES
from opscope.app.viewer.surroundings import Surroundings
from opscope.engine.errors import FileError
from opscope.engine.graph.stored import Stored
from opscope.engine.outputs.sound import channels_of, flaws
from opscope.engine.runtime.export import replacing, save_array, save_csv
from opscope.engine.runtime.stacking import save_wav

_PNG_SIDES = 512, 8192  # a small tiling is enlarged, and a vast one shrunk as on the screen


class View(Protocol):
    """What the menu needs of a `TensorView`."""

    name: str
    value: Any
    real: Any
    choices: Choices
    shown: Composition | None
    worker: Worker
    document: Document
    surroundings: Surroundings

    def choose(self, **changes: Any) -> None: ...
    def jump(self, what: str) -> None: ...
    def set_mode(self, mode: str) -> None: ...
    def as_seen(self) -> QImage | None: ...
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
    add("Labels…", partial(_choose_labels, view), shown.subject.numeric)
    menu.addSeparator()
    add("Export as .npy…", partial(_choose_export, view, ".npy"))
    add("Export as CSV…", partial(_choose_export, view, ".csv"))
    has_picture = shown.whole is not None or shown.arrangement.mode == "boxes"
    add("Export as PNG…", partial(_choose_export, view, ".png"), has_picture)
    add("Export as WAV…", partial(choose_wav, view), shown.meaning.is_sound)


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


def choose_wav(view: View) -> None:
    if (shown := view.shown) is None:
        return
    rate, context = shown.meaning.rate, view.surroundings.context
    if not (context.rate or context.fed_rate or shown.arrangement.mode == "spectrogram"):
        question = "Samples a second, as the model was trained with:"
        rate, agreed = QInputDialog.getInt(view.window(), "Sample rate", question, rate, 1, 768_000)
        if not agreed:
            return
        view.surroundings.change(rate=rate)

    def write(path: Path) -> list[str]:
        sound = channels_of(shown.subject.array)
        save_wav(path, sound, rate)
        return flaws(sound)

    def warn(notes: list[str]) -> None:
        if notes:
            view.document.message.emit(Message("warning", f"In the WAV file, {'; '.join(notes)}."))

    if path := _ask_for_file(view, ".wav"):
        view.worker.submit(lambda _: write(path), warn, title="Exporting")


def _ask_for_file(view: View, kind: str) -> Path | None:
    suggestion = re.sub(r"[^\w.-]+", "_", view.name).strip("_.") + kind
    chosen, _ = QFileDialog.getSaveFileName(
        view.window(), "Export the tensor", suggestion, f"*{kind}"
    )
    return Path(chosen) if chosen else None


def _choose_export(view: View, kind: str) -> None:
    name, shown, seen = view.name, view.shown, view.as_seen() if kind == ".png" else None
    if shown and (path := _ask_for_file(view, kind)):
        work = (
            partial(_save_image, path, seen) if seen else partial(export, path, kind, name, shown)
        )
        view.worker.submit(lambda _: work(), title="Exporting")


def _save_image(path: Path, image: QImage) -> None:
    with replacing(path) as partial_file:
        if not image.save(str(partial_file), "PNG"):  # type: ignore[call-overload]
            raise FileError(path, "the picture could not be written")


def _choose_labels(view: View) -> None:
    files = "Labels (*.txt *.names *.json *.tflite);;All files (*)"
    chosen, _ = QFileDialog.getOpenFileName(view.window(), "A file of labels", "", files)
    if chosen:
        view.surroundings.choose_labels(Path(chosen))
        if view.shown and view.shown.arrangement.mode not in ("boxes", "overlay"):
            view.set_mode("top")
