"""The rows of the Inputs panel that say what is fed, and in how many runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QPixmap, QResizeEvent
from PySide6.QtWidgets import QComboBox, QFileDialog, QLineEdit, QSizePolicy, QWidget

from opscope.app.document import Message
from opscope.app.file_types import FEED_FILES
from opscope.app.panels.inputs.previews import MOST_TYPED, Preview, Previews
from opscope.app.shell.window import Window
from opscope.app.theme import SPACING, THUMBNAIL_SIZE
from opscope.app.widgets.basic import Link, counted, icon_button, label, spin_box, tooltip
from opscope.app.widgets.form import Form, paragraph
from opscope.engine.errors import OpscopeError
from opscope.engine.feeds.picture_options import CHANNEL_ORDERS, NORMALISATIONS, RESIZES
from opscope.engine.feeds.sources import Source, families, listed
from opscope.engine.feeds.text_inputs import text_roles
from opscope.engine.feeds.typed import parse_numbers, parse_pairs
from opscope.engine.graph.shortening import cut

if TYPE_CHECKING:
    from opscope.engine.graph.layout import Layout
    from opscope.engine.graph.model import Model

MOST_LISTED = 24  # inputs or breakpoints; the canvas has them all
_OWN = "mean and deviation"


class _HintedLine(QLineEdit):
    """Qt would shorten a hint that lists values in the middle of one."""

    def __init__(self, text: str, hint: str) -> None:
        super().__init__(text, placeholderText=hint)
        self._hint = hint

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        room, width_of = self.width() - 3 * SPACING, self.fontMetrics().horizontalAdvance
        self.setPlaceholderText(cut(self._hint, lambda text: width_of(text) <= room, False))


class FeedRows:
    """Adds them to a form. `headings` has the widget above each input's rows."""

    def __init__(
        self,
        window: Window,
        form: Form,
        model: Model,
        previews: Previews,
        feed: Callable[[str, Path], object],
    ) -> None:
        self._window, self._runner, self._plan = window, window.runner, window.runner.plan
        self._form, self._model, self._previews, self._feed = form, model, previews, feed
        self._roles = text_roles(model.graph)
        self.headings: dict[str, QWidget] = {}
        inputs = model.graph.required_inputs
        if previews.error:
            form.wide(error := paragraph(previews.error, "error"))
            error.setObjectName("feeds:error")
        self._add_text()
        chosen = {*self._plan.sources, *self._plan.values}
        groups = families(name for name in inputs if name not in chosen)
        titles = {members[0]: title for title, members in groups.items()}
        rows = [name for name in inputs if name in chosen or name in titles]
        for name in rows[:MOST_LISTED]:
            members = groups.get(titles.get(name, ""), [name])
            is_cache = len(members) > 1 and (len(members) > 8 or "past" in name)
            if is_cache:
                self._add_family(titles[name], members)
            for member in () if is_cache else members:
                self._add_input(member, inputs[member])
        if len(rows) > MOST_LISTED:
            form.text(f"{len(rows) - MOST_LISTED} more: drop files on their cards.", "muted")
        hint = "Drop a picture, .npy, WAV or a folder of them here."
        form.text(hint if inputs else "It has no inputs.", "muted")
        self._add_runs()

    def _line(self, name: str, text: str, hint: str, commit: Callable[[str], object]) -> QLineEdit:
        field = _HintedLine(text, hint)
        field.setObjectName(name)
        field.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        field.setCursorPosition(0)

        def finish() -> None:
            if field.isModified():
                field.setModified(False)
                try:
                    commit(field.text())
                except OpscopeError as error:
                    self._window.document.message.emit(Message("error", str(error)))

        field.editingFinished.connect(finish)
        return field

    def _number(self, caption: str, name: str, zero: str, tip: str) -> None:
        def change(value: int) -> None:
            hop = {"hop": 0} if name == "chunk" and not value else {}
            self._runner.change_plan(**{name: value}, **hop)

        spin = spin_box(f"runs:{name}", getattr(self._plan, name), 10**8, zero, change)
        spin.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._form.row(caption, spin, tip=tip)

    def _add_text(self) -> None:
        plan, tokenizer = self._plan, self._previews.tokenizer
        ids = next(iter(self._roles), "")
        if not ids or not (tokenizer or plan.text or any(w in ids for w in ("ids", "token"))):
            return

        def commit(text: str) -> None:
            given = self._runner.plan
            self._runner.change_plan(text=text or None, steps=given.steps if text else 0)

        def choose() -> None:
            kinds = "Tokenizers (*.json);;All files (*)"
            if chosen := QFileDialog.getOpenFileName(self._window, "Tokenizer", "", kinds)[0]:
                self._runner.change_plan(tokenizer=Path(chosen))

        self._form.wide(field := self._line("feeds:text", plan.text or "", "Type a text", commit))
        field.setAccessibleName("Text")
        link = Link(tokenizer.name if tokenizer else "Choose…", choose)
        link.setToolTip(tooltip(str(tokenizer or "Choose a tokenizer.json")))
        self._form.row("Tokenizer", link)
        if plan.text is not None:
            self._number("Generate", "steps", "nothing", "How many tokens to add to the text.")

    def _add_family(self, title: str, members: list[str]) -> None:
        select = partial(self._window.document.select_name, members[0], True)
        texts = {self._previews.inputs.get(name, Preview()).text: None for name in members}
        self._form.wide(Link(title, select))
        words = paragraph(
            f"{counted(len(members), 'input')}\n{'; '.join(list(texts)[:2])}", "muted"
        )
        words.setObjectName(f"source:{title}")
        self._form.wide(words)

    def _add_input(self, name: str, layout: Layout) -> None:
        form, runner, plan = self._form, self._runner, self._plan
        preview, source = self._previews.inputs.get(name, Preview()), plan.sources.get(name)
        self.headings[name] = Link(name, partial(self._window.document.select_name, name, True))
        is_from_text = plan.text is not None and name in self._roles
        buttons = [
            icon_button("file-outline", "Choose a file", partial(self._choose, name, False)),
            icon_button(
                "folder-open-outline", "Choose a folder", partial(self._choose, name, True)
            ),
        ][: 0 if is_from_text else 2]
        if source:
            forget = partial(runner.set_source, name, None)
            buttons.append(icon_button("close", "Stop using this file", forget))
        form.wide(self.headings[name], *buttons)
        words = paragraph(f"{layout}\n{preview.text}", "muted")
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
        if source and self._previews.kinds.get(name) == "image":
            self._add_picture_options(name, source, layout)
        elif name in plan.values or not (source or is_from_text) and _can_be_typed(layout):
            commit = partial(runner.set_values, name)
            field = self._line(f"value:{name}", plan.values.get(name, ""), preview.values, commit)
            field.setAccessibleName(f"Values of {name}")
            field.setToolTip("Type values, such as 0.667, 1, 0.8. One value fills the input.")
            form.wide(field)

    def _add_picture_options(self, name: str, source: Source, layout: Layout) -> None:
        images, shape = source.images, layout.shape or ()

        def change(**fields: Any) -> None:
            now = self._runner.sources.get(name, source)
            self._runner.set_source(name, now._replace(images=replace(now.images, **fields)))

        def choice(caption: str, field: str, texts: list[str], current: str, pick: Any) -> None:
            box = QComboBox()
            box.setObjectName(f"{field}:{name}")
            box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            box.addItems(texts)
            box.setCurrentText(current)
            box.currentTextChanged.connect(pick)
            self._form.row(caption, box)

        mean, std = (tuple(round(x / 255, 6) for x in each) for each in images.mean_and_spread)

        def normalise(text: str) -> None:
            if text == _OWN:
                change(mean=mean, std=std)
            else:
                change(normalise=text, mean=(), std=())

        def set_numbers(field: str, text: str) -> None:
            change(**{field: parse_numbers(text, f"the {field}") if text.strip() else ()})

        is_open = any(not isinstance(dim, int) for dim in shape[1:]) or layout.shape is None
        choice("Resize", "resize", list(RESIZES), images.resize, lambda x: change(resize=x))
        if len(shape) != 2 and (3 in shape[-3:] or 4 in shape[-3:] or 1 not in shape[1:]):
            orders = list(CHANNEL_ORDERS)
            choice("Channels", "channels", orders, images.channels, lambda x: change(channels=x))
        if layout.dtype is None or layout.dtype.kind not in "iub":
            current = _OWN if images.mean or images.std else images.normalise
            choice("Normalise", "normalise", [*NORMALISATIONS, _OWN], current, normalise)
            for caption, field, numbers in (("Mean", "mean", mean), ("Deviation", "std", std)):
                if current == _OWN:
                    text = ", ".join(f"{x:g}" for x in numbers)
                    line = self._line(f"{field}:{name}", text, "", partial(set_numbers, field))
                    self._form.row(caption, line, tip="Red, green and blue, on the scale 0 to 1.")
        if is_open:
            own = "x".join(map(str, images.size)) or "its own"
            spin = spin_box(
                f"side:{name}", images.longest_side, 2**14, own, lambda x: change(longest_side=x)
            )
            self._form.row("Longest side", spin, tip="Larger pictures are scaled down to this.")

    def _add_runs(self) -> None:
        form, plan, previews = self._form, self._plan, self._previews
        has_sound = "sound" in previews.kinds.values() or plan.chunk
        if has_sound or plan.text is None or plan.is_many:
            form.section("Runs")
        if has_sound:
            self._number("Rate", "rate", "its own", "Resamples the recording, in Hz.")
            self._number("Chunk", "chunk", "all at once", "How many samples each run gets.")
            if plan.chunk:
                self._number("Hop", "hop", "one chunk", "Samples from one chunk to the next.")
        if plan.text is None:
            is_cut = replace(plan, steps=0).is_many
            caption, zero = ("At most", "all") if is_cut else ("Repeat", "once")
            self._number(caption, "steps", zero, "The number of runs.")
        if plan.is_many:
            pairs = ", ".join(f"{output}={name}" for output, name in (plan.carry or {}).items())
            text = "none" if plan.carry is None else pairs
            tip = "OUTPUT=INPUT pairs beyond the evident ones, with commas between; or none."
            form.row(
                "Carry", self._line("runs:carry", text, "what is evident", self._carry), tip=tip
            )
        if plan.is_many and previews.inputs and not previews.error:
            carried = f", carrying {listed(previews.carry)} to {listed(previews.carry.values())}"
            form.text(counted(previews.count, "run") + carried * bool(previews.carry), "muted")
        for note in previews.notes:
            form.text(f"{note[0].upper()}{note[1:]}.", "muted")

    def _carry(self, text: str) -> None:
        texts = [part.strip() for part in text.split(",") if part.strip()]
        self._runner.change_plan(carry=parse_pairs(texts, self._model.graph))

    def _choose(self, name: str, folder: bool) -> None:
        if folder:
            chosen = QFileDialog.getExistingDirectory(self._window, f"Feed {name} from a folder")
        else:
            chosen, _ = QFileDialog.getOpenFileName(self._window, f"Feed {name}", "", FEED_FILES)
        if chosen:
            self._feed(name, Path(chosen))


def _can_be_typed(layout: Layout) -> bool:
    """A few numbers, or a row of ids."""
    if layout.shape is None or layout.container:
        return False
    is_open = any(not isinstance(dim, int) for dim in layout.shape[1:])
    is_whole = layout.dtype is not None and layout.dtype.kind in "iubO"
    fixed = prod(dim for dim in layout.shape if isinstance(dim, int))
    return fixed <= MOST_TYPED and (not is_open or (is_whole and len(layout.shape) <= 2))
