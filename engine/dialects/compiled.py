"""The compiler's own nodes. Each holds its operation as its `origin`, and no file can hold one."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.engine.dialects.base import Binding, Dialect, OpSpec, ports
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node, OpKey

_PORTS = {
    **dict.fromkeys(("Conv", "Gemm", "MatMul"), "X W B? scale? residual? after?"),
    "LayerNorm": "X scale? B?",
    "PackWeights": "W",
}


class CompiledDialect(Dialect):
    def bind(self, node: Node, model: Model) -> Binding:
        return Binding(node.origin, node.inputs)

    def input_fault(self, node: Node, inputs: Sequence[Fact | None]) -> str:
        return ""  # the file's nodes have been checked, and these are of our own making

    def spec(self, key: OpKey, model: Model) -> OpSpec | None:
        inputs = _PORTS.get(key.type.partition("+")[0])
        return OpSpec(key, ports(inputs), ()) if inputs else None

    def operators(self, model: Model) -> list[OpKey]:
        return []


DIALECT = CompiledDialect()
