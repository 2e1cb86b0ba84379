"""What the Compare menu offers. Each choice loads the engine and its files on the worker."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from opscope.app.comparing.comparer import Choice
from opscope.engine.compare.runtimes.registry import Deployment
from opscope.engine.errors import FeedError
from opscope.engine.feeds.sources import FeedPlan, Source

if TYPE_CHECKING:
    from opscope.engine.compare.targets import Target
    from opscope.engine.graph.model import Model
    from opscope.engine.session import Session, Snapshot


def file(path: Path) -> Choice:
    def load(_: Model) -> Target:
        # Imported late: it loads numba, which would delay the start.
        from opscope.engine.compare.targets import from_file

        return from_file(path)

    return load


def saved_version(path: Path) -> Choice:
    def load(_: Model) -> Target:
        from opscope.engine.compare.targets import OtherModel
        from opscope.engine.formats.detect import read_model

        return OtherModel("the saved version", read_model(path))

    return load


def previous(session: Session, snapshot: Snapshot) -> Choice:
    def load(_: Model) -> Target:
        from opscope.engine.compare.previous import previous_revision

        return previous_revision(session.history, snapshot.position)

    return load


def runtime(deployment: Deployment) -> Choice:
    def load(_: Model) -> Target:
        from opscope.engine.compare.targets import OtherRuntime

        return OtherRuntime(deployment)

    return load


def other_input(path: Path, selected: str | None, sources: Mapping[str, Source]) -> Choice:
    """The file feeds the inputs that it names, or else the selected or the only one."""

    def load(model: Model) -> Target:
        from opscope.engine.compare.targets import OtherInput
        from opscope.engine.feeds.files import array_names
        from opscope.engine.feeds.loading import load_given

        inputs = model.graph.required_inputs
        names = [name for name in array_names(path) if name in inputs]
        names = names or ([selected] if selected in inputs and selected else list(inputs))
        if not array_names(path) and len(names) != 1:
            raise FeedError(f"select the input that {path.name} should feed, and compare again")
        plan = FeedPlan({n: sources.get(n, Source(path))._replace(path=path) for n in names})
        return OtherInput(path.name, load_given(model, plan).feeds)

    return load
