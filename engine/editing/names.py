"""Renaming nodes and tensors."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opscope.engine.editing.base import Edit, Recorded
from opscope.engine.editing.rewiring import rename
from opscope.engine.editing.scopes import check_new_name, find_node, find_tensor
from opscope.engine.graph.model import Model


@dataclass(frozen=True)
class RenameNode(Edit):
    node: str
    name: str

    recorded_as = Recorded("rename_node", ("node", "name"))

    @property
    def title(self) -> str:
        return f"Rename {self.node} to {self.name}"

    def apply(self, model: Model) -> Model:
        scope, node = find_node(model, self.node)
        others = [other for _, other in model.walk() if other is not node]
        check_new_name(self.name, {n for o in others for n in (o.name, o.label)}, "node")
        mentioning = [
            replace(other, memory_dependencies=other.memory_dependencies ^ {self.node, self.name})
            for other in scope.graph.nodes.values()
            if self.node in other.memory_dependencies
        ]
        return scope.with_nodes(*mentioning, replace(node, name=self.name, label=self.name))


@dataclass(frozen=True)
class RenameTensor(Edit):
    """Its readers follow, in subgraphs too."""

    tensor: str
    name: str
    graph: str = ""

    recorded_as = Recorded("rename_tensor", ("tensor", "name", "graph"))

    @property
    def title(self) -> str:
        return f"Rename {self.tensor} to {self.name}"

    def apply(self, model: Model) -> Model:
        scope = find_tensor(model, self.tensor, self.graph)
        check_new_name(self.name, scope.tensor_names() - {self.tensor}, "tensor")
        return scope.with_graph(rename(scope.graph, {self.tensor: self.name}))
