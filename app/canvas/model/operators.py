"""What the canvas needs to know of each kind of operator."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from opscope.app.canvas.model.cards import MOST_VALUES, fact_text
from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.base import PortSpec
from opscope.engine.dialects.registry import Binder, spec_of
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Constant


class Operator(NamedTuple):
    family: str
    ports: tuple[PortSpec, ...]
    required: int  # how many leading inputs it cannot do without
    reads_sizes_only: bool
    kind: str

    def port_name(self, slot: int) -> str:
        if slot < len(self.ports) and not self.ports[slot].variadic:
            return self.ports[slot].name
        return f"#{slot}"

    def takes(self, slot: int) -> bool:
        return slot < len(self.ports) or any(port.variadic for port in self.ports)


class Operators:
    """Binds one node of each kind, so that a graph is drawn before it is analysed."""

    def __init__(self, analysis: Analysis) -> None:
        self._model, self._binder = analysis.model, analysis.binder
        self._known: dict[OpKey, Operator] = {}
        self._texts: dict[object, str] = {}

    def of(self, node: Node) -> Operator:
        if known := self._known.get(node.op):
            return known
        binding, spec = self._binder.try_bind(node), spec_of(node, self._model)
        ports = spec.inputs if spec else ()
        is_sound = bool(binding or not spec)
        if not is_sound:  # a node that is yet to be connected keeps its family's colour
            inputs = tuple("" if port.optional and not port.variadic else "?" for port in ports)
            binding = Binder(self._model).try_bind(replace(node, inputs=inputs))
        operator = Operator(
            binding.op.family if binding else "other",
            ports,
            max((slot + 1 for slot, port in enumerate(ports) if not port.optional), default=0),
            bool(binding and binding.op.reads_sizes_only),
            binding.op.kind if binding else "",
        )
        if is_sound:  # a malformed node says nothing about others of its kind
            self._known[node.op] = operator
        return operator

    def kind_of(self, node: Node) -> str:
        """Of this very node: one type may bind to several operations."""
        return self._binder.kind_of(node)

    def constant_of(self, node: Node) -> Tensor | None:
        binding = None if node.inputs or len(node.outputs) != 1 else self._binder.try_bind(node)
        return binding.op.tensor if binding and isinstance(binding.op, Constant) else None

    def text_of(self, constant: Tensor) -> str:
        is_few = len(constant.shape) <= 1 and constant.size <= MOST_VALUES
        content = Fact.of_tensor(constant).content if is_few else None
        key = constant.dtype, constant.shape, None if content is None else content.tobytes()
        if key not in self._texts:
            self._texts[key] = fact_text(Fact(constant.layout, content))
        return self._texts[key]
