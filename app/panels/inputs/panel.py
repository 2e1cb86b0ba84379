"""The Inputs panel: what feeds each input, where a run stops, and how much it may keep."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QAbstractSpinBox, QCheckBox, QLineEdit, QWidget

from opscope.app.document import Message
from opscope.app.marks import Selection
from opscope.app.panels.inputs.feed_rows import MOST_LISTED, FeedRows
from opscope.app.panels.inputs.previews import Previews, fed_from, previews_of
from opscope.app.shell.command import Command
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.app.widgets.basic import Link, Panel, icon_button, spin_box
from opscope.app.widgets.form import Form, FormView, paragraph
from opscope.engine.feeds.sources import FeedPlan
from opscope.engine.formats.registry import has_model_suffix

if TYPE_CHECKING:
    from opscope.engine.graph.model import Model

_MEGABYTE = 10**6


class InputsPanel(Panel):
    def __init__(self, window: Window) -> None:
        super().__init__("Open a model to choose what feeds its inputs.")
        self._window, self._document, self._runner = window, window.document, window.runner
        self._view = FormView()
        self._previews = Previews()
        self._previewed: Any = None
        self._listed: Any = None
        self._headings: dict[str, QWidget] = {}
        self.setAcceptDrops(True)
        self._runner.changed.connect(self._refresh)
        self._runner.starting.connect(self._commit)
        window.canvas.file_dropped.connect(self._dropped_on_canvas)
        window.commands.add(
            Command(
                "run.stop_above", "Stop above a magnitude…", self._edit_limit, "Run", 32,
                enabled=lambda: window.document.shown is not None,
            )
        )  # fmt: skip

    def feed(self, name: str, path: Path) -> None:
        """A file or folder that does not suit the input is refused, and leaves it as it was."""
        snapshot, runner = self._document.snapshot, self._runner
        if snapshot is None:
            return
        before, path = runner.plan.suited_to(snapshot.model, snapshot.path), path.absolute()

        def adopt(plan: FeedPlan) -> None:
            if self._document.session is session:
                for fed, source in plan.sources.items():
                    if source is not before.sources.get(fed):
                        runner.set_source(fed, source)
                if plan.chunk != before.chunk:
                    runner.change_plan(chunk=plan.chunk, hop=plan.hop)
                self._document.message.emit(None)
                self._document.select(Selection(tensor=name))

        session = self._document.session
        self._document.view_worker.submit(
            lambda _: fed_from(snapshot.model, before, name, path),
            adopt,
            title=f"Reading {path.name}",
        )

    def _commit(self) -> None:
        """What is being typed counts for the run that starts, with no need for Enter."""
        field = self._view.focusWidget()
        if isinstance(field, QAbstractSpinBox):
            field.interpretText()
        elif isinstance(field, QLineEdit) and field.isModified():
            field.editingFinished.emit()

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
            self._headings, self._previews = {}, Previews()
            self.show_hint()
            return
        model, inputs = snapshot.model, snapshot.model.graph.required_inputs
        if self._previewed != (
            feeding := (snapshot.path, inputs, model.graph.outputs, runner.plan)
        ):
            self._previewed = feeding
            work = partial(previews_of, model, runner.plan.suited_to(model, snapshot.path))
            self._document.model_worker.submit(lambda _: work(), self._adopt, key="previews")
        report = runner.report
        listed = inputs, id(self._previews), runner.breakpoints, runner.batch_limit, report.patches
        if self._listed != (listed, report.budget):
            self._listed = listed, report.budget
            self._show(self._form(model))

    def _show(self, form: Form) -> None:
        """What is half typed moves over to the new form."""
        field, typed = self._view.focusWidget(), None
        line = field.findChild(QLineEdit) if isinstance(field, QAbstractSpinBox) else field
        if field and isinstance(line, QLineEdit) and line.hasFocus() | field.hasFocus():
            typed = line.text(), line.isModified(), line.cursorPosition(), line.selectedText()
            field.blockSignals(True)
        self._view.show_form(form, keep_place=True)
        self.show_content(self._view)
        if field and typed and (twin := form.findChild(QWidget, field.objectName())):
            line = twin if isinstance(twin, QLineEdit) else twin.findChild(QLineEdit)
            assert line is not None
            text, is_modified, cursor, selected = typed
            if is_modified:
                line.setText(text)
                line.setModified(True)
            line.selectAll() if selected else line.setCursorPosition(cursor)

    def _adopt(self, previews: Previews) -> None:
        self._previews, self._listed = previews, None
        self._refresh()

    def _form(self, model: Model) -> Form:
        form = Form()
        self._rows = FeedRows(self._window, form, model, self._previews, self.feed)
        self._headings = self._rows.headings
        self._add_stops(form)
        self._add_limits(form)
        return form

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
        for name in list(names)[:MOST_LISTED]:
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
        if not runner.report.budget:  # the engine is still loading
            return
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


PANEL = PanelRecord("Inputs", Place.LEFT, 10, InputsPanel)
