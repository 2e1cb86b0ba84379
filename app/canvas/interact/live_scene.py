"""Keeps a scene, and its appearance, in step with a document."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import TYPE_CHECKING, Any, NamedTuple

from PySide6.QtCore import QObject, Signal

from opscope.app.canvas.interact.replay import Replay
from opscope.app.canvas.model.appearance import Appearance, Findings
from opscope.app.canvas.model.arrangement import Arrangement
from opscope.app.canvas.model.groups import Group
from opscope.app.canvas.model.scene import Diagram, Offsets, Scene
from opscope.app.canvas.model.wave import Wave
from opscope.app.canvas.paint import drawing
from opscope.app.document import Document
from opscope.app.jobs import Job
from opscope.app.theme import theme

if TYPE_CHECKING:
    from opscope.app.canvas.model.compose import Composer
    from opscope.engine.analysis.trace import Trace
    from opscope.engine.graph.model import Model

_MANY_NODES = 5000  # placing more than this shows in the status bar


class _Built(NamedTuple):
    scene: Scene
    findings: Findings
    wave: Wave | None


class LiveScene(QObject):
    """`placed` is the scene as placement left it, and `scene` has the user's drags too."""

    replaced = Signal(object)  # the scene before, or None if this one is of another model
    changed = Signal()  # anything that is drawn

    def __init__(self, document: Document, parent: QObject) -> None:
        super().__init__(parent)
        self.document, self.replay = document, Replay(self)
        self.arrangement = Arrangement()
        self.dragged: dict[bool, Offsets] = {False: {}, True: {}}  # by whether it is horizontal
        self.placed: Scene | None = None
        self.scene: Scene | None = None
        self._findings: Findings | None = None
        self._appearance: Appearance | None = None
        self._found: Set[int] = frozenset()
        self._composer: Composer | None = None
        self._job: Job | None = None
        self._trace: Trace | None = None  # that has yet to be played
        self._model: Model | None = None
        self._afresh = False
        self._waiting: list[Callable[[], object]] = []
        document.opened.connect(self._forget)
        document.shown_changed.connect(self._follow)
        document.marks_changed.connect(self._mark)
        document.selection_changed.connect(self._restyle)
        theme.changed.connect(self._restyle)
        self.replay.changed.connect(self.changed)
        self._follow(None)

    @property
    def appearance(self) -> Appearance | None:
        if self._appearance is None and self._findings:
            marks, selection = self.document.marks, self.document.selection
            self._appearance = Appearance(
                self._findings, theme.colours, marks, selection, self._found
            )
        if self._appearance:
            self._appearance.show_wave(self.replay.wave, self.replay.step)
        return self._appearance

    @property
    def offsets(self) -> Offsets:
        return self.dragged[bool(self.placed and self.placed.horizontal)]

    @property
    def tree(self) -> Group | None:
        return self.scene.diagram.tree if self.scene else None

    def arrange(self, arrangement: Arrangement | None = None, /, **changes: Any) -> None:
        arrangement = (arrangement or self.arrangement)._replace(**changes)
        if arrangement != self.arrangement:
            self.arrangement, self._afresh = arrangement, True
            self._rebuild()

    def when_ready(self, action: Callable[[], object]) -> None:
        """Call it once the scene is that of the document and the arrangement as they are now."""
        if self._job:
            self._waiting.append(action)
        elif self.scene:
            action()

    def move_cards(self, offsets: Offsets, glide: bool = False) -> None:
        if self.placed:
            self.dragged[self.placed.horizontal], before = offsets, self.scene
            self.scene = self.placed.moved(offsets)
            if glide:
                self.replaced.emit(before)
            self.changed.emit()

    def mark_found(self, ids: Set[int]) -> None:
        self._found = ids
        self._restyle()

    def _forget(self) -> None:
        self.placed = self.scene = self._findings = self._appearance = self._composer = None
        self._waiting, self._found, self._trace = [], frozenset(), None
        self.dragged = {False: {}, True: {}}
        self.arrangement = Arrangement()
        self.replay.show(None)
        self.replaced.emit(None)

    def _follow(self, trace: Trace | None) -> None:
        shown = self.document.shown
        if trace is not None:
            self._trace = trace
        elif shown and self._model and shown.model is not self._model:
            self._afresh, self._trace = True, None  # another graph, such as the compiled one
            self.replay.show(None)
        self._model = shown.model if shown else None
        self._rebuild()

    def _mark(self) -> None:
        self.arrange(thumbnails=bool(self.document.marks.thumbnails))
        self._restyle()

    def _restyle(self) -> None:
        self._appearance = None
        self.changed.emit()

    def _rebuild(self) -> None:
        if self._job:
            self._job.cancel()
        self._job, shown = None, self.document.shown
        if shown is None:
            return
        if self._composer is None:
            # A model is open, so networkx has been imported by now.
            from opscope.app.canvas.model.compose import Composer

            self._composer = Composer()
        composer, arrangement, stable = self._composer, self.arrangement, not self._afresh
        trace = self._trace

        def build(_: Job) -> _Built:
            scene = composer.compose(shown.analysis, arrangement, stable)
            wave = Wave(trace) if trace is not None else None
            if wave:
                wave.timing(scene.diagram)
            problems = shown.problems if shown.analysis.states else ()
            return _Built(scene, Findings(scene.diagram, shown.analysis, problems), wave)

        title = "Placing cards" if len(shown.model.graph.nodes) > _MANY_NODES else ""
        self._job = self.document.view_worker.submit(build, self._adopt, title=title)

    def _follow_renames(self, old: Diagram, new: Diagram) -> None:
        """A dragged card goes by its node's name, and must not jump back when that changes."""
        for horizontal, offsets in self.dragged.items():
            kept = dict(offsets)
            for key in offsets:
                if key in old.by_key and key not in new.by_key:
                    node_id = old.cards[old.by_key[key]].node
                    card = new.card_of(node_id)
                    if card is not None and new.cards[card].node == node_id:
                        kept[new.cards[card].key] = kept.pop(key)
            self.dragged[horizontal] = kept

    def _adopt(self, built: _Built) -> None:
        before, is_new = self.scene, built.scene is not self.placed
        self._job, self._trace, self._afresh = None, None, False
        self._findings, self._appearance = built.findings, None
        if is_new:
            if before:
                self._follow_renames(before.diagram, built.scene.diagram)
            self.placed = built.scene
            self.scene = built.scene.moved(self.offsets)
            self.replaced.emit(before)
        if built.wave:
            self.replay.show(built.wave)
        self.changed.emit()
        waiting, self._waiting = self._waiting, []
        for action in waiting:
            self.when_ready(action)
        if before is None and len(built.scene.diagram.cards) > drawing.MOST_BLOCKS:
            self.document.view_worker.submit(
                lambda _: drawing.load_raster(), lambda _: self._restyle()
            )
