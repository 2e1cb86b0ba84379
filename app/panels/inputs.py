"""The Inputs panel: what feeds each input, where a run stops, and how much it may keep."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QImage, QPixmap
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QLineEdit, QWidget

from opscope.app.document import Message
from opscope.app.file_types import FEED_FILES
from opscope.app.marks import Selection
from opscope.app.shell.command import Command
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.app.theme import THUMBNAIL_SIZE
from opscope.app.widgets.basic import Link, Panel, icon_button, label, spin_box
from opscope.app.widgets.form import Form, FormView, paragraph
from opscope.engine.errors import OpscopeError
from opscope.engine.feeds.picture_options import CHANNEL_ORDERS, NORMALISATIONS, RESIZES
from opscope.engine.feeds.sources import SAMPLE, FeedPlan, Source, defaults_file
from opscope.engine.formats.registry import has_model_suffix
from opscope.engine.graph.dims import format_shape

if TYPE_CHECKING:
    from opscope.engine.graph.layout import Layout
    from opscope.engine.graph.model import Model

_MOST_LISTED = 24  # inputs or breakpoints; the canvas has them all
_MEGABYTE = 10**6


class _Preview(NamedTuple):
    text: str
    is_image: bool = False
    picture: QImage | None = None
    failed: bool = False


class InputsPanel(Panel):
    def __init__(self, window: Window) -> None:
        super().__init__("Open a model to choose what feeds its inputs.")
        self._window, self._document, self._runner = window, window.document, window.runner
        self._view = FormView()
        self._previews: dict[str, _Preview] = {}
        self._previewed: Any = None
        self._listed: Any = None
        self._headings: dict[str, QWidget] = {}
        self.setAcceptDrops(True)
        self._runner.changed.connect(self._refresh)
        window.canvas.file_dropped.connect(self._dropped_on_canvas)
        window.commands.add(
            Command(
                "run.stop_above", "Stop above a magnitude…", self._edit_limit, "Run", 32,
                enabled=lambda: window.document.shown is not None,
            )
        )  # fmt: skip

    def feed(self, name: str, path: Path) -> None:
        """A file that does not suit the input is refused, and leaves the input as it was."""
        snapshot, runner = self._document.snapshot, self._runner
        if snapshot is None:
            return
        source = runner.sources.get(name, Source(path))._replace(path=path.absolute())

        def adopt(names: list[str]) -> None:
            if self._document.snapshot is snapshot:
                for fed in names:
                    runner.set_source(fed, source)
                self._document.message.emit(None)
                self._document.select(Selection(tensor=name))

        self._document.view_worker.submit(
            lambda _: _inputs_fed(snapshot.model, name, source), adopt, title=f"Reading {path.name}"
        )

    def _edit_limit(self) -> None:
        self._window.show_panel(PANEL.title)
        if field := self.findChild(QWidget, "stop:magnitude"):
            self._view.ensureWidgetVisible(field)
            field.setFocus()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if self._headings and any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        above = [
            name
            for name, heading in self._headings.items()
            if heading.mapTo(self, heading.rect().topLeft()).y() <= event.position().y()
        ]
        path = Path(event.mimeData().urls()[0].toLocalFile())
        self.feed(above[-1] if above else next(iter(self._headings)), path)
        event.acceptProposedAction()

    def _dropped_on_canvas(self, path: Path, name: str | None) -> None:
        if has_model_suffix(path):
            return
        if name or len(self._headings) == 1 or (self._headings and path.suffix.lower() == ".npz"):
            self.feed(name or next(iter(self._headings)), path)
        else:
            advice = f"Drop {path.name} on the card of the input that it should feed."
            self._document.message.emit(Message("info", advice))

    def _refresh(self) -> None:
        snapshot, runner = self._document.snapshot, self._runner
        if snapshot is None:
            self._listed = self._previewed = None
            self._headings, self._previews = {}, {}
            self.show_hint()
            return
        inputs = snapshot.model.graph.required_inputs
        if self._previewed != (feeding := (snapshot.path, inputs, runner.sources)):
            self._previewed = feeding
            work = partial(_previews, snapshot.model, snapshot.path, runner.sources)
            self._document.model_worker.submit(lambda _: work(), self._adopt, key="previews")
        report = runner.report
        listed = inputs, id(self._previews), runner.breakpoints, runner.batch_limit, report.patches
        if self._listed != (listed, report.budget):
            self._listed = listed, report.budget
            self._view.show_form(self._form(inputs), keep_place=True)
            self.show_content(self._view)

    def _adopt(self, previews: dict[str, _Preview]) -> None:
        self._previews, self._listed = previews, None
        self._refresh()

    def _form(self, inputs: dict[str, Layout]) -> Form:
        form, self._headings = Form(), {}
        for name, layout in list(inputs.items())[:_MOST_LISTED]:
            self._add_input(form, name, layout)
        if len(inputs) > _MOST_LISTED:
            form.text(f"{len(inputs) - _MOST_LISTED} more: drop files on their cards.", "muted")
        form.text("Drop an image, .npy or WAV here." if inputs else "It has no inputs.", "muted")
        self._add_stops(form)
        self._add_limits(form)
        return form

    def _add_input(self, form: Form, name: str, layout: Layout) -> None:
        runner, preview = self._runner, self._previews.get(name, _Preview(""))
        source = runner.sources.get(name)
        self._headings[name] = Link(name, partial(self._document.select_name, name, True))
        buttons = [icon_button("folder-open-outline", "Choose a file", partial(self._choose, name))]
        if source:
            forget = partial(runner.set_source, name, None)
            buttons.append(icon_button("close", "Stop using this file", forget))
        form.wide(self._headings[name], *buttons)
        words = paragraph(f"{layout}\n{preview.text}", "error" if preview.failed else "muted")
        words.setObjectName(f"source:{name}")
        if preview.picture:
            picture, side = label(), int(THUMBNAIL_SIZE)
            picture.setPixmap(
                QPixmap(preview.picture).scaled(side, side, Qt.AspectRatioMode.KeepAspectRatio)
            )
            picture.setFixedWidth(side)
            form.wide(picture, words)
        else:
            form.wide(words)
        if source and preview.is_image:
            self._add_image_options(form, name, source, layout)

    def _add_image_options(self, form: Form, name: str, source: Source, layout: Layout) -> None:
        def change(field: str, value: Any) -> None:
            images = replace(source.images, **{field: value})
            self._runner.set_source(name, source._replace(images=images))

        for caption, field, choices in (
            ("Resize", "resize", RESIZES),
            ("Channels", "channels", CHANNEL_ORDERS),
            ("Normalise", "normalise", NORMALISATIONS),
        ):
            box = QComboBox()
            box.setObjectName(f"{field}:{name}")
            box.addItems(list(choices))
            box.setCurrentText(getattr(source.images, field))
            box.currentTextChanged.connect(partial(change, field))
            form.row(caption, box)
        if sum(not isinstance(dim, int) for dim in (layout.shape or ())[1:]):
            side = source.images.longest_side
            spin = spin_box(f"side:{name}", side, 2**14, "its own", partial(change, "longest_side"))
            form.row("Longest side", spin, tip="Larger pictures are scaled down to this.")

    def _add_stops(self, form: Form) -> None:
        runner, points = self._runner, self._runner.breakpoints
        form.section("Stop on")
        for field, title in (("nonfinite", "First NaN or Inf"), ("zeros", "All zeros")):
            box = QCheckBox(title)
            box.setObjectName(f"stop:{field}")
            box.setChecked(getattr(points, field))
            box.toggled.connect(lambda on, field=field: runner.set_breakpoints(**{field: on}))
            form.wide(box)
        limit = QLineEdit("" if points.magnitude is None else f"{points.magnitude:g}")
        limit.setObjectName("stop:magnitude")
        limit.setPlaceholderText("no limit")
        limit.editingFinished.connect(lambda: self._set_magnitude(limit.text()))
        form.row("Above", limit, tip="A magnitude, such as 65504 for the largest float16.")
        for caption, field in (("Node", "nodes"), ("Every", "types"), ("Never on", "ignored")):
            held = getattr(points, field)

            def remove(name: str, field: str = field, held: frozenset[str] = held) -> None:
                runner.set_breakpoints(**{field: held - {name}})

            self._add_removable(form, caption, sorted(held), remove)
        if patches := runner.report.patches:
            form.section("Patches")
            self._add_removable(form, "Tensor", patches, lambda n: runner.patch(n, lambda _: None))

    def _add_removable(
        self, form: Form, caption: str, names: Iterable[str], remove: Callable[[str], object]
    ) -> None:
        for name in list(names)[:_MOST_LISTED]:
            go = partial(self._document.select_name, name, caption == "Tensor")
            title = paragraph(name) if caption == "Every" else Link(name, go)
            form.row(caption, title, icon_button("close", "Remove", partial(remove, name)))

    def _add_limits(self, form: Form) -> None:
        runner = self._runner
        form.section("Limits")
        batch = spin_box(
            "limit:batch", runner.batch_limit, 2**20, "all items", runner.set_batch_limit
        )
        form.row("Batch", batch, tip="Power processes only the first items of a batch.")
        megabytes = runner.report.budget // _MEGABYTE
        budget = spin_box("limit:memory", megabytes, 10**7, "", self._set_budget)
        budget.setSuffix(" MB")
        form.row("Memory", budget, tip="Tensors beyond this are computed again when shown.")

    def _set_budget(self, megabytes: int) -> None:
        self._runner.set_budget(max(megabytes, 1) * _MEGABYTE)

    def _set_magnitude(self, text: str) -> None:
        try:
            limit = abs(float(text)) if text.strip() else None
        except ValueError:
            refusal = f"'{text}' is not a number. Write a limit such as 65504 or 1.5e4."
            self._document.message.emit(Message("error", refusal))
        else:
            self._runner.set_breakpoints(magnitude=limit)

    def _choose(self, name: str) -> None:
        chosen, _ = QFileDialog.getOpenFileName(self._window, f"Feed {name}", "", FEED_FILES)
        if chosen:
            self.feed(name, Path(chosen))


def _inputs_fed(model: Model, name: str, source: Source) -> list[str]:
    """An `.npz` feeds every input that it has an array for."""
    from opscope.engine.feeds.files import array_names
    from opscope.engine.feeds.loading import load_given

    names = [each for each in array_names(source.path) if each in model.graph.inputs] or [name]
    load_given(model, FeedPlan(dict.fromkeys(names, source)))
    return names


def _previews(model: Model, path: Path | None, sources: dict[str, Source]) -> dict[str, _Preview]:
    # Imported late: it loads numba, which would delay the start.
    from opscope.app.viewer.thumbnail import thumbnail
    from opscope.engine.feeds.files import kind_of
    from opscope.engine.feeds.loading import load_given

    def describe(file: Path, value: Any, is_image: bool = False) -> _Preview:
        shape = getattr(value, "shape", None)
        size = f", {format_shape(shape)}" if shape != model.graph.inputs[name].shape else ""
        return _Preview(file.name + size, is_image, thumbnail(value))

    previews, defaults = {}, load_given(model, FeedPlan.remembered(model, path, {})).feeds
    for name in list(model.graph.required_inputs)[:_MOST_LISTED]:
        if source := sources.get(name):
            try:
                value = load_given(model, FeedPlan({name: source})).feeds[name]
                previews[name] = describe(source.path, value, kind_of(source.path) == "image")
            except OpscopeError as error:
                previews[name] = _Preview(str(error), failed=True)
        elif path and name in defaults:
            previews[name] = describe(defaults_file(path), defaults[name])
        else:
            previews[name] = _Preview(SAMPLE)
    return previews


PANEL = PanelRecord("Inputs", Place.LEFT, 10, InputsPanel)
