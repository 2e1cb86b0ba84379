"""What all views know of the run, and of how the user reads this model's outputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, Signal

from opscope.app.document import Document, Remembered

if TYPE_CHECKING:
    from opscope.engine.outputs.findings import Findings
    from opscope.engine.outputs.labels import Labels
    from opscope.engine.precision.steps import Steps

_STORED: dict[str, Any] = {"head": dict, "threshold": float, "rate": int}


@dataclass(frozen=True)
class Context:
    """`tokens` is the whole text, of which the run was fed those from `past` on, in `width` places.

    `steps` gives the values that a tensor could take in the narrow type that is being measured.
    The fields from `head` on are the user's choices. `head` has those of a `BoxHead`.
    """

    findings: Findings | None = None
    tokens: tuple[str, ...] = ()
    past: int = 0
    width: int | None = None
    fed_rate: int = 0
    steps: Callable[[str], Steps | None] | None = None
    head: dict[str, Any] = field(default_factory=dict)
    threshold: float = 0.5
    rate: int = 0
    labels: Labels | None = None


class Surroundings(QObject):
    """A document has one: get it from `Surroundings.of`."""

    changed = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document, self._labels_file = document, ""
        self.context = Context()
        document.opened.connect(self._forget)
        document.remembered["outputs"] = Remembered(self._save, self._restore)

    @classmethod
    def of(cls, document: Document) -> Surroundings:
        return document.findChild(cls) or cls(document)

    def change(self, **changes: Any) -> None:
        if (context := replace(self.context, **changes)) != self.context:
            self.context = context
            self.changed.emit()

    def choose_labels(self, path: Path) -> None:
        def read(_: object) -> Labels:
            from opscope.engine.outputs.labels import read_labels

            return read_labels(path)

        def adopt(labels: Labels) -> None:
            self._labels_file = str(path)
            self.change(labels=labels)

        self._document.view_worker.submit(read, adopt, key="labels")

    def _forget(self) -> None:
        self.context, self._labels_file = Context(), ""

    def _save(self) -> dict[str, Any]:
        stored = {name: getattr(self.context, name) for name in _STORED}
        return stored | {"labels": self._labels_file}

    def _restore(self, stored: dict[str, Any]) -> None:
        self.change(**{name: kind(stored[name]) for name, kind in _STORED.items()})
        if Path(stored["labels"]).is_file():
            self.choose_labels(Path(stored["labels"]))
