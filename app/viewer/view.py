"""The widget that shows one tensor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QMenu, QStackedWidget, QVBoxLayout, QWidget

from opscope.app.document import Document
from opscope.app.theme import SPACING, theme
from opscope.app.viewer.arrangement import MODES, Arrangement, Index
from opscope.app.viewer.axes import AxisControls
from opscope.app.viewer.box_picture import BoxPicture
from opscope.app.viewer.composition import Choices, Composition, compose
from opscope.app.viewer.heatmap import Heatmap
from opscope.app.viewer.legend import Legend, Readout
from opscope.app.viewer.meaning import Meaning
from opscope.app.viewer.mode_bar import OPACITY, ModeBar
from opscope.app.viewer.options_menu import choose_wav, fill_menu
from opscope.app.viewer.plots import Histogram, LinePlot
from opscope.app.viewer.subject import Subject
from opscope.app.viewer.surroundings import Context, Surroundings
from opscope.app.viewer.tables import ChannelTable, Numbers, TopTable
from opscope.app.widgets.basic import icon_button
from opscope.app.widgets.form import paragraph

if TYPE_CHECKING:
    from opscope.engine.precision.steps import Steps

_CELLS_AROUND_A_JUMP = 48


class TensorView(QWidget):
    """It reads the value on a worker, so nobody may change that afterwards.

    `header` is its top row, to which an owner may add a title and buttons.
    """

    drawn = Signal()
    picked = Signal(object)  # the index of an element

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.document, self.worker = document, document.view_worker
        self.surroundings = Surroundings.of(document)
        self.name = self._note = ""
        self.value: Any = None
        self.real: Any = None
        self._channels_last = False
        self.choices = Choices()
        self.shown: Composition | None = None
        self.marker: Index | None = None
        self.figures: tuple[str, ...] = ("min", "max", "mean", "std", "zeros")
        # For a tensor of another run than the debugger's. It is called on the worker.
        self.in_its_run: Callable[[Context], Context] = lambda context: context
        self._has_value = False
        self._subject: Subject | None = None
        self._arrangements: dict[tuple[Index, bool], Arrangement] = {}  # by shape and rawness
        self._latest: tuple[str, Arrangement] | None = None  # what was last chosen, and for what
        self._linked = [self]
        self._wanted: tuple[str, int] | None = None  # what to jump to, and how closely
        self._pages: dict[type, Any] = {}
        self._build()
        theme.changed.connect(self._compose)
        self.surroundings.changed.connect(self._compose)
        document.opened.connect(self._forget)

    def show_value(
        self, name: str, value: Any, real: Any = None, note: str = "", channels_last: bool = False
    ) -> None:
        """An array, a `Stored` tensor or a sequence. `real` is what quantised codes stand for."""
        self.name, self.value, self.real, self._note = name, value, real, note
        self._has_value, self._subject, self._channels_last = True, None, channels_last
        self._compose()

    def show_hint(self, text: str) -> None:
        for job in self.worker.jobs:
            if job.key.startswith(f"{id(self)} "):
                job.cancel()
        self.value = self.real = self.shown = self._subject = self._wanted = None
        self._has_value, self.heatmap.picture = False, None
        self.hint.setText(text)
        self.bar.clear()
        self._stack.setCurrentWidget(self.hint)
        for part in (self.axes, self._footer, self.modes, self.menu_button):
            part.hide()

    def link(self, other: TensorView) -> None:
        """Share zoom with it and, between tensors of one shape, the axes and the pointer too."""
        self.unlink()
        self._linked = other._linked
        self._linked.append(self)
        self._arrangements = other._arrangements

    def unlink(self) -> None:
        self._linked.remove(self)
        self._linked, self._arrangements = [self], dict(self._arrangements)

    def choose(self, **changes: Any) -> None:
        self.choices = replace(self.choices, **changes)
        if changes.keys() & {"raw", "real", "item"}:
            self._subject = None
        self._compose()

    def arrange(self, arrangement: Arrangement) -> None:
        if self.shown:
            self._arrangements[_kind(self.shown.subject)] = arrangement
            for view in self._alike():
                view._latest = view.name, arrangement
                view._compose()

    def set_mode(self, mode: str) -> None:
        if self.shown:
            self.arrange(self.shown.meaning.in_mode(self.shown.arrangement, mode))

    def as_seen(self) -> QImage | None:
        """A picture of the view, if that has more in it than the tensor's own cells."""
        if isinstance(page := self._stack.currentWidget(), BoxPicture):
            return page.exported()
        picture = self.heatmap.picture
        has_more = picture and (picture.backdrop or picture.rows or picture.columns)
        return self.heatmap.grab().toImage() if has_more else None

    def jump(self, what: str, cells: int = _CELLS_AROUND_A_JUMP) -> None:
        """To the "minimum", the "maximum" or the first "nonfinite" element; 0 cells never zooms."""
        self._wanted = what, cells
        self._compose()

    def _forget(self) -> None:
        self._arrangements.clear()
        self._latest = None

    def _build(self) -> None:
        self.modes = QComboBox()
        self.modes.setAccessibleName("View as")
        self.modes.activated.connect(lambda: self.set_mode(self.modes.currentData()))
        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(lambda: fill_menu(self.menu, self))
        self.menu_button = icon_button("tune-variant", "Colours, axes, jumps, export", self._pop_up)
        self.header = QHBoxLayout()
        self.header.setContentsMargins(SPACING, 2, 2, 0)
        self.header.setSpacing(2)
        self.header.addStretch(0)
        self.header.addWidget(self.modes)
        self.header.addWidget(self.menu_button)
        self.axes = AxisControls()
        self.axes.arranged.connect(self.arrange)
        self.axes.item_chosen.connect(lambda item: self.choose(item=item))
        self.bar = ModeBar(self.surroundings)
        self.bar.arranged.connect(self.arrange)
        self.bar.wav_wanted.connect(lambda: choose_wav(self))
        self.hint = paragraph("", "muted")
        self.hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.hint.setMargin(SPACING)
        self._stack = QStackedWidget()
        self._stack.addWidget(self.hint)
        self.heatmap: Heatmap = self._page(Heatmap, self.worker)
        self.heatmap.zoomed.connect(self._share_zoom)
        self.heatmap.set_opacity(OPACITY / 100)
        self.bar.opacity.valueChanged.connect(lambda value: self.heatmap.set_opacity(value / 100))
        self._reflow = QTimer(self, singleShot=True, interval=80)
        self._reflow.timeout.connect(self._compose)
        self.heatmap.reshaped.connect(self._reflow.start)
        self.legend, self.histogram, self.summary = Legend(), Histogram(), paragraph("", "muted")
        self.readout = Readout()
        self._footer = QWidget()
        footer, line = QVBoxLayout(self._footer), QHBoxLayout()
        footer.setContentsMargins(SPACING, 0, SPACING, 2)
        footer.setSpacing(0)
        line.addWidget(self.readout, 1)
        line.addWidget(self.legend)
        footer.addLayout(line)
        footer.addWidget(self.histogram)
        footer.addWidget(self.summary)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        column.addLayout(self.header)
        column.addWidget(self.bar)
        column.addWidget(self.axes)
        column.addWidget(self._stack, 1)
        column.addWidget(self._footer)
        self.show_hint("")

    def _page(self, kind: type, *arguments: Any) -> Any:
        """Each mode's widget is made when it is first needed."""
        if kind not in self._pages:
            page = self._pages[kind] = kind(*arguments)
            self._stack.addWidget(page)
            slots = {"pointed": self._point, "picked": self._pick, "hovered": self._read_box}
            for signal, slot in slots.items():
                if hasattr(kind, signal):
                    getattr(page, signal).connect(slot)
        self._stack.setCurrentWidget(self._pages[kind])
        return self._pages[kind]

    def _pop_up(self) -> None:
        self.menu.popup(self.menu_button.mapToGlobal(self.menu_button.rect().bottomLeft()))

    def _compose(self) -> None:
        if not self._has_value:
            return
        choices, known, wanted = self.choices, self._subject, self._wanted
        value = self.real if choices.real and self.real is not None else self.value
        value = self.value if choices.raw else value
        arrangements, pixels = dict(self._arrangements), self.heatmap.pixels
        # Linked mosaics must break their rows alike.
        lead = next(view for view in self._linked if view is self or view.isVisible())._stack
        aspect = max(lead.width(), 1) / max(lead.height(), 1)

        name, context, latest = self.name, self.surroundings.context, self._latest
        in_its_run, is_last = self.in_its_run, self._channels_last

        def work(_: object) -> tuple[Composition, Index | None, Steps | None, str]:
            subject = known or Subject(value, choices.raw, choices.item, is_last)
            meaning = Meaning(name, subject, in_its_run(context))
            arrangement = _arrangement(meaning, arrangements.get(_kind(subject)), latest)
            if (target := subject.find(wanted[0]) if wanted else None) is not None:
                if arrangement.mode not in ("mosaic", "plane", "rgb", "line", "table"):
                    arrangement = subject.arrangement()
                arrangement = replace(arrangement, indices=target)
            shown = compose(meaning, arrangement, choices, pixels, aspect)
            return shown, target, *_narrow_steps(shown)

        self.worker.submit(work, lambda outcome: self._show(*outcome), key=f"{id(self)} compose")

    def _show(
        self, shown: Composition, target: Index | None, steps: Steps | None, note: str
    ) -> None:
        subject, before, wanted = shown.subject, self.shown, self._wanted
        self.shown, self._subject, self._wanted = shown, subject, None
        if before is None or _kind(before.subject) != _kind(subject):
            leader = next((view for view in self._alike() if view is not self), None)
            self.marker = leader.marker if leader else None
        self._list_modes(shown)
        self.bar.show_controls(shown)
        self.axes.show_axes(shown.meaning, shown.arrangement, self.choices.roles)
        self._show_content(shown)
        self._show_figures(shown, steps, note)
        for part in (self.axes, self._footer, self.modes, self.menu_button):
            part.show()
        self._mark(self.marker)
        if target is not None and wanted:
            self._arrangements[_kind(subject)], self._latest = shown.arrangement, None
            self._pick(target)
            if shown.whole:
                self.heatmap.reveal(target, wanted[1])
            for view in self._alike():
                if view.shown and view.shown.arrangement != shown.arrangement:
                    view._compose()
        elif shown.whole and self._linked[0] is not self:
            self.heatmap.follow(self._linked[0].heatmap)
        self.drawn.emit()

    def _list_modes(self, shown: Composition) -> None:
        modes = shown.meaning.modes
        if modes != [self.modes.itemData(i) for i in range(self.modes.count())]:
            self.modes.clear()
            for mode in modes:
                self.modes.addItem(MODES[mode], mode)
        self.modes.setCurrentIndex(self.modes.findData(shown.arrangement.mode))

    def _show_content(self, shown: Composition) -> None:
        mode = shown.arrangement.mode
        rows, columns = map(shown.meaning.ticks, shown.arrangement.shown[1:])
        if mode == "boxes":
            self._page(BoxPicture).show_boxes(*shown.content)
        elif not shown.subject.array.size:
            self.hint.setText("It has no elements.")
            self._stack.setCurrentWidget(self.hint)
        elif shown.whole:
            self._page(Heatmap).show_picture(shown.content, shown.whole, shown.subject.lanes)
        elif mode == "line":
            self._page(LinePlot).show_tiling(shown.tiling, *shown.content, columns)
        elif mode == "table":
            self._page(Numbers).show_tiling(shown.tiling, rows, columns)
        elif mode == "channels":
            self._page(ChannelTable).show_channels(shown.content)
        else:
            self._page(TopTable).show_top(shown.content)

    def _show_figures(self, shown: Composition, steps: Steps | None, steps_note: str) -> None:
        subject, mode = shown.derived or shown.subject, shown.arrangement.mode
        found, parts = subject.statistics, []
        if found.mean is not None and mode != "boxes":
            figures = {
                "min": found.minimum,
                "max": found.maximum,
                "mean": found.mean,
                "std": found.std,
            }
            parts = [f"{name}\xa0{figure:.4g}" for name, figure in figures.items()]
            parts += [f"zeros\xa0{found.sparsity:.0%}"] * (found.zeros > 0)
            parts = [part for part in parts if part.startswith(self.figures)]
        real = self.real is not None and self.choices.real and not self.choices.raw
        notes = [shown.note, self._note, steps_note, "Real values of quantised codes." * real]
        self.summary.setText("\n".join(filter(None, ["   ".join(parts), " ".join(notes).strip()])))
        self.legend.show_kinds(found, subject.has_padding)
        has_spread = found.mean is not None and found.count > 1
        self.histogram.setVisible(has_spread and mode not in ("boxes", "top"))
        if shown.shading and found.mean is not None:
            self.histogram.show_scale(found, shown.shading, steps)
            key = f"{id(self)} histogram"
            self.worker.submit(lambda _: subject.histogram, self.histogram.show_counts, key=key)

    def _alike(self) -> list[TensorView]:
        kind = self.shown and _kind(self.shown.subject)
        return [view for view in self._linked if view.shown and _kind(view.shown.subject) == kind]

    def _point(self, index: Index | None) -> None:
        for view in self._alike():
            if _cells(view.shown) == _cells(self.shown):
                view._read_out(index if index is not None else view._marked)

    @property
    def _marked(self) -> Index | None:
        return None if _cells(self.shown) else self.marker

    def _read_box(self, box: object) -> None:
        self._read_out(None)
        if box is not None:
            self.readout.setText(str(box))

    def _pick(self, index: Index) -> None:
        if _cells(self.shown):
            return
        for view in self._alike():
            view._mark(index)
        self.picked.emit(index)

    def _mark(self, index: Index | None) -> None:
        assert self.shown is not None
        tiling, arrangement = self.shown.tiling, self.shown.arrangement
        self.marker = index
        index = self._marked
        self._read_out(index)
        in_slice = index and all(index[a] == arrangement.indices[a] for a in arrangement.sliding)
        self.heatmap.marker = index if in_slice and self.shown.whole else None
        self.heatmap.viewport().update()
        if index and in_slice and tiling and arrangement.mode == "table":
            self._page(Numbers).mark(*tiling.place_of(index)[1:])
        elif index and in_slice and tiling and arrangement.mode == "line":
            self._page(LinePlot).mark(tiling.place_of(index)[2])

    def _read_out(self, index: Index | None) -> None:
        assert self.shown is not None
        shown = self.shown
        self.readout.setText(shown.subject.layout if index is None else shown.describe(index))

    def _share_zoom(self) -> None:
        for view in self._linked:
            if view is not self:
                view.heatmap.follow(self.heatmap)


def _arrangement(
    meaning: Meaning, for_shape: Arrangement | None, latest: tuple[str, Arrangement] | None
) -> Arrangement:
    """A tensor keeps its view as its size changes from run to run, and an overlay stays on."""
    name, last = latest or ("", None)
    modes, usual = meaning.modes, meaning.suited()
    if last and name == meaning.name and not meaning.subject.is_raw and not for_shape:
        for_shape = last.within(meaning.shape) if len(last.indices) == len(meaning.shape) else None
    if for_shape and for_shape.mode in modes:
        return for_shape
    if last and last.mode == "overlay" and last.mode in modes and usual.mode != "boxes":
        return replace(meaning.in_mode(usual, last.mode), merge=last.merge)
    return usual


def _narrow_steps(shown: Composition) -> tuple[Steps | None, str]:
    """Those of the type that is being measured, and what they would do to this tensor."""
    subject, steps_of = shown.subject, shown.meaning.context.steps
    is_float = subject.array.dtype.name == "float32" and not (shown.derived or subject.stored)
    steps = steps_of(shown.meaning.name) if steps_of and is_float else None
    return steps, steps.describe(subject.numbers) if steps else ""


def _cells(shown: Composition | None) -> Index:
    """The shape of a picture whose cells are not the tensor's elements; empty for any other."""
    return shown.derived.array.shape if shown and shown.derived else ()


def _kind(subject: Subject) -> tuple[Index, bool]:
    return subject.array.shape, subject.stored is not None
