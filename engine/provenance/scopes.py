"""Reads the modules around one node from what its exporter wrote, which is never evaluated."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from opscope.engine.graph.node import Node

_DEEPEST = 16
NAMESPACE = "namespace"
NAME_SCOPES, CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_NO_MODULES = "_empty_nn_module_stack"  # PyTorch's mark on nodes that its own passes added
_TRACED = "__module."  # how OpenVINO starts the names of layers that it converts from PyTorch
_STEP = re.compile(r"[^.]+(?:\.\d+(?![^.]))*")


class Scope(NamedTuple):
    """`name` is the module's whole name, and `title` the part that the one around it lacks."""

    name: str
    title: str
    full_class: str = ""
    is_pytorch: bool = True

    @property
    def class_name(self) -> str:
        return self.full_class.rpartition(".")[2]


# From the outermost module inwards. A PyTorch model's starts with the model itself, named "".
Lineage: TypeAlias = tuple[Scope, ...]
_WHOLE = Scope("", "")


def recorded_lineage(node: Node) -> Lineage:
    """From the metadata of PyTorch's default exporter."""
    if names := node.metadata.get(NAME_SCOPES):
        # The last item of each list is the operator.
        classes = node.metadata.get(CLASSES, "")
        return _from_lists(names.rpartition(",")[0], classes.rpartition(",")[0])
    return _from_namespace(node.metadata.get(NAMESPACE, "").rpartition("/")[0])


def scoped_name(node: Node) -> str:
    """Nodes without names, as in TensorFlow Lite, have their scopes in the names of results."""
    return node.name or (node.outputs[0].partition(";")[0] if node.outputs else "")


def named_lineage(prefix: str) -> Lineage:
    """From a node's name, up to and with its last slash."""
    if prefix.startswith(_TRACED):
        steps = _STEP.findall(prefix.removeprefix(_TRACED).partition("/")[0])[:_DEEPEST]
        return (_WHOLE, *(Scope(".".join(steps[: i + 1]), x) for i, x in enumerate(steps)))
    steps = [x for x in prefix.split("/") if x and not x.startswith(("aten::", "prim::"))]
    steps = steps[:_DEEPEST]
    if not prefix.startswith("/"):
        return tuple(Scope("/".join(steps[: i + 1]), x, "", False) for i, x in enumerate(steps))
    lineage = [_WHOLE]
    for step in steps:
        # The TorchScript exporter repeats a container's name in its items': /layer1/layer1.0/.
        outer = lineage[-1]
        is_item = bool(outer.title) and step.startswith(f"{outer.title}.")
        name = outer.name + step[len(outer.title) :] if is_item else f"{outer.name}.{step}"
        lineage.append(Scope(name.removeprefix("."), step))
    return tuple(lineage)


@lru_cache(maxsize=4096)
def _from_lists(names: str, classes: str) -> Lineage:
    listed, kinds = ([a or b for a, b in _QUOTED.findall(text)] for text in (names, classes))
    return _nested(zip(listed, kinds + [""] * len(listed), strict=False))


@lru_cache(maxsize=4096)
def _from_namespace(text: str) -> Lineage:
    parts = (part.partition(": ") for part in text.split("/") if part)
    return _nested((name, kind) for name, _, kind in parts)


def _nested(modules: Iterable[tuple[str, str]]) -> Lineage:
    lineage: list[Scope] = []
    for name, kind in modules:
        if name.startswith(_NO_MODULES) or len(lineage) > _DEEPEST:
            break
        if name and not lineage:
            lineage.append(_WHOLE)
        outer = lineage[-1] if lineage else _WHOLE
        title = name.removeprefix(f"{outer.name}.")
        if title[:1].isdigit() and outer.title:  # an item of a container
            title = f"{outer.title}.{title}"
        if not lineage or name != outer.name:
            lineage.append(Scope(name, title, kind))
    return tuple(lineage)
