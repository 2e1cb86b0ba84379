"""The Inspector's dock."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer

from opscope.app.jobs import Job
from opscope.app.marks import Selection
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.app.widgets.basic import Panel
from opscope.app.widgets.form import FormView

if TYPE_CHECKING:
    from opscope.app.panels.inspector.page import Page
    from opscope.app.panels.inspector.subject import Subject


class Inspector(Panel):
    def __init__(self, window: Window) -> None:
        super().__init__("Open a model to inspect its nodes and tensors.")
        self._window, self._document = window, window.document
        self._view = FormView()
        self._selection: Selection | None = None  # that of the page on show
        self._page: Page | None = None
        self._kernel = ""
        self._only_kernel_changed = False
        # An edit signals several times, and one page is enough.
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self._look_up)
        self._document.shown_changed.connect(lambda: self._start_afresh())
        self._document.selection_changed.connect(self._start_afresh)
        window.runner.changed.connect(self._follow_run)

    def _start_afresh(self) -> None:
        self._only_kernel_changed = False
        self._soon.start()

    def _selected_kernel(self) -> str:
        nodes = self._document.selection.nodes
        return self._window.runner.kernel_of(nodes[0]) if len(nodes) == 1 else ""

    def _follow_run(self) -> None:
        if self._page:
            self._page.follow_run()
        if self._selected_kernel() != self._kernel:
            self._soon.start()

    def _look_up(self) -> None:
        shown, selection = self._document.shown, self._document.selection
        self._kernel = kernel = self._selected_kernel()
        if shown is None:
            self._page = None
            self.show_hint()
            return

        def work(_: Job) -> Subject:
            # Imported here, so that the GUI thread finds the pages' engine modules loaded.
            from opscope.app.panels.inspector import node_page, subject  # noqa: F401

            return subject.look_up(shown, selection, kernel)

        def done(subject: Subject) -> None:
            if shown is self._document.shown and selection == self._document.selection:
                self._show(subject, selection)

        self._document.model_worker.submit(work, done, key="inspect")

    def _show(self, subject: Subject, selection: Selection) -> None:
        from opscope.app.panels.inspector.node_page import NodePage
        from opscope.app.panels.inspector.page import ModelPage
        from opscope.app.panels.inspector.tensor_page import TensorPage

        # A step must not rebuild the page, which is slow and would lose what is being typed.
        on_show = self._page
        if self._only_kernel_changed and isinstance(on_show, NodePage) and subject.description:
            on_show.show_description(subject.description)
            return
        is_same = selection == self._selection
        page: Page
        if subject.node:
            order = on_show.order if is_same and isinstance(on_show, NodePage) else ()
            page = NodePage(self._window, subject, order)
        else:
            page = (ModelPage if subject.tensor is None else TensorPage)(self._window, subject)
        page.follow_run()
        self._page = page
        self._view.show_form(page, is_same)
        self._selection, self._only_kernel_changed = selection, not self._soon.isActive()
        self.show_content(self._view)


PANEL = PanelRecord("Inspector", Place.UPPER_RIGHT, 10, Inspector)
