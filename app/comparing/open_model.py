"""The model of another window, with its unsaved edits, as a reference."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from opscope.app.shell.window import Window

if TYPE_CHECKING:
    from opscope.engine.compare.targets import Target
    from opscope.engine.graph.model import Model


class OpenModel:
    """A `Choice` of one revision. It outlives its window, which it does not keep alive."""

    def __init__(self, window: Window) -> None:
        session, snapshot = window.document.session, window.document.snapshot
        assert session is not None and snapshot is not None
        self._window, self._session = weakref.ref(window), weakref.ref(session)
        self._model, self._path = snapshot.model, snapshot.path
        self._title = window.windows.name_of(window) + " with its edits" * snapshot.modified

    def __call__(self, _: Model) -> Target:
        # Imported late: it loads numba, which would delay the start.
        from opscope.engine.compare.targets import OtherModel

        return OtherModel(self._title, self._model)

    def newer(self) -> OpenModel | None:
        """If its window has edited or reloaded it since."""
        window = self._window()
        if window is None or window not in window.windows or not window.document.snapshot:
            return None
        session, snapshot = window.document.session, window.document.snapshot
        is_same = session is self._session() or (self._path and snapshot.path == self._path)
        return OpenModel(window) if is_same and snapshot.model is not self._model else None
