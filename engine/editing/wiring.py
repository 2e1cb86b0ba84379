"""Connecting and disconnecting ports."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opscope.engine.dialects.registry import spec_of
from opscope.engine.editing.base import Edit, Recorded
from opscope.engine.editing.operators import required_inputs
from opscope.engine.editing.rewiring import in_order, with_item, without_unread_constants
from opscope.engine.editing.scopes import Scope, find_node, find_tensor
from opscope.engine.errors import EditError
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node


@dataclass(frozen=True)
class Connect(Edit):
    """`slot` is an input's position or name; by default, the first that is free."""

    tensor: str
    node: str
    slot: int | str | None = None

    recorded_as = Recorded("connect", ("tensor", "node", "slot"))

    @property
    def title(self) -> str:
        return f"Connect {self.tensor} to {self.node}"

    def apply(self, model: Model) -> Model:
        scope, node = find_node(model, self.node)
        check_readable(scope, self.tensor, node)
        inputs = with_item(node.inputs, find_slot(scope, node, self.slot), self.tensor)
        return with_inputs(scope, node, inputs)


@dataclass(frozen=True)
class Disconnect(Edit):
    node: str
    slot: int | str

    recorded_as = Recorded("disconnect", ("node", "slot"))

    @property
    def title(self) -> str:
        return f"Disconnect input {self.slot} of {self.node}"

    def apply(self, model: Model) -> Model:
        scope, node = find_node(model, self.node)
        slot, spec = find_slot(scope, node, self.slot), spec_of(node, model)
        inputs = list(with_item(node.inputs, slot, ""))
        least = required_inputs(spec) if spec else 0
        # A list of like inputs has no gaps. Those of control flow go by position.
        is_listed = spec and spec.inputs and spec.inputs[-1].variadic and not node.subgraphs
        if is_listed and slot >= least - 1 and len(inputs) > least:
            del inputs[slot]
        while len(inputs) > least and not inputs[-1]:
            inputs.pop()
        return with_inputs(scope, node, tuple(inputs))


def with_inputs(scope: Scope, node: Node, inputs: tuple[str, ...]) -> Model:
    graph = scope.graph.with_nodes([replace(node, inputs=inputs)])
    return sorted_around(scope.with_graph(without_unread_constants(graph, node.inputs)), node.label)


def sorted_around(model: Model, label: str) -> Model:
    """Sort the node's graph, and those that its new edges reach out into."""
    scope, _ = find_node(model, label)
    model = scope.with_graph(in_order(scope.graph))
    return sorted_around(model, scope.holder.label) if scope.holder else model


def find_slot(scope: Scope, node: Node, slot: int | str | None) -> int:
    spec = spec_of(node, scope.model)
    names = [port.name for port in spec.inputs] if spec else []
    if isinstance(slot, str):
        if slot not in names:
            raise EditError(
                f"{node.type} has no input '{slot}'; it has {', '.join(names) or 'none'}"
            )
        return names.index(slot)
    if slot is None:
        loose = (i for i, name in enumerate(node.inputs) if not scope.defining(name))
        slot = next(loose, len(node.inputs))
    is_open_ended = spec is None or any(port.variadic for port in spec.inputs)
    count = max(len(node.inputs) + is_open_ended, len(names))
    if not 0 <= slot < count:
        raise EditError(f"'{node.label}' has no input {slot}: {node.type} takes {count}")
    return slot


def check_readable(scope: Scope, tensor: str, reader: Node | None = None) -> None:
    """Refuse a tensor that is out of the graph's sight, or that depends on its reader."""
    home = scope.defining(tensor)
    if home is None:
        other = find_tensor(scope.model, tensor)
        where = f"inside '{other.name}'" if other.name else "outside the function"
        raise EditError(f"'{tensor}' is {where}, so it cannot be read here")
    while scope is not home and scope.parent:
        scope, reader = scope.parent, scope.holder
    producer = home.graph.producer(tensor)
    if reader and producer and producer.id in home.graph.topology.descendants([reader.id]):
        raise EditError(
            f"that would make a cycle: '{tensor}' is computed from the output of '{reader.label}'"
        )
