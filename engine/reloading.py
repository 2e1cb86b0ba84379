"""Repeats a session's unsaved edits on its file as that now is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from opscope.engine.editing.base import Call
from opscope.engine.errors import EditError, OpscopeError
from opscope.engine.formats.detect import read_model
from opscope.engine.formats.files.weights_file import allowing_outside_weights
from opscope.engine.formats.registry import format_of
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.tensor import Tensor
from opscope.engine.session import Session


class Reloaded(NamedTuple):
    session: Session
    lost: list[str]  # the edits that could not be kept, each with the reason

    @property
    def loss(self) -> str:
        more = f", and {len(self.lost) - 1} more" if self.lost[1:] else ""
        return f"not every unsaved edit can be kept: {self.lost[0]}{more}"


def reloaded(old: Session, workspace_of: Callable[[Session], Any]) -> Reloaded:
    """`old` is left as it is. Edits are repeated as calls of `Workspace`, which is above this."""
    if old.path is None:
        raise EditError("the model has no file to reload")
    files = format_of(old.model).weights_files(old.model)
    with allowing_outside_weights(any(file.is_outside and file.stamp for file in files)):
        model = read_model(old.path)
    applied = [revision.model for revision in old.history.revisions[: old.history.position + 1]]
    if old.saved is None or old.saved not in applied:
        return Reloaded(Session(model, old.path), ["the history has gone back past the last save"])
    edits = old.snapshot.edits[applied.index(old.saved) : old.history.position]
    session = Session(relabelled(model, labels_of(old.saved)) if edits else model, old.path)
    workspace, lost = workspace_of(session), []
    for edit in edits:
        try:
            repeat(workspace, edit.call())
        except OpscopeError as error:
            lost.append(f"{edit.title} ({error})")
    return Reloaded(session, lost)


def repeat(workspace: Any, call: Call) -> None:
    target = workspace if call.node is None else workspace.node(call.node)
    getattr(target, call.method)(*map(_plain, call.arguments))


def _plain(value: Any) -> Any:
    """As a script would give it."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value.array if isinstance(value, Tensor) else value


def labels_of(model: Model) -> list[Any]:
    """What identifies each node that has no name of its own."""
    unnamed = (node for _, node in model.walk() if node.label != node.name)
    return [[node.label, node.type, node.outputs] for node in unnamed]


def relabelled(model: Model, labels: list[Any]) -> Model:
    """An unnamed node goes by its position in the file, which a save may have changed."""
    waiting: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    for label, op_type, outputs in reversed(labels):
        waiting[op_type, *outputs].append(label)
    taken, wanted = {label for label, _, _ in labels}, {}
    for _, node in model.walk():
        if queue := waiting[node.type, *node.outputs]:
            label = queue.pop()
        else:  # a newcomer in another's position must not get the edits meant for that one
            label = node.label
            while label in taken and label != node.name:
                label += "+"
        if label != node.label:
            wanted[node.id] = label

    def relabel(graph: Graph) -> Graph:
        return graph.with_nodes(
            replace(
                node,
                label=wanted.get(node.id, node.label),
                subgraphs={key: relabel(inner) for key, inner in node.subgraphs.items()},
            )
            for node in graph.nodes.values()
            if node.id in wanted or node.subgraphs
        )

    if not wanted:
        return model
    functions = {key: f._replace(body=relabel(f.body)) for key, f in model.functions.items()}
    return replace(model, graph=relabel(model.graph), functions=functions)
