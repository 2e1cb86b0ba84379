"""The compiler's own nodes. Each holds its operation as its `origin`, and no file can hold one."""

from __future__ import annotations

from opscope.engine.dialects.base import Binding, Dialect, OpSpec
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node, OpKey


class CompiledDialect(Dialect):
    def bind(self, node: Node, model: Model) -> Binding:
        return Binding(node.origin, node.inputs)

    def spec(self, key: OpKey, model: Model) -> OpSpec | None:
        return None

    def operators(self, model: Model) -> list[OpKey]:
        return []


DIALECT = CompiledDialect()
