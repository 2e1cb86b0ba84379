"""What matching needs to know of one model's main graph, whatever its format and its names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compare.tolerance import EXACT, QUANTISED, RELATIVE, coarsest, precision_of
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.control.subgraphs import FunctionCall
from opscope.engine.ops.core.base import Constant, ControlOp
from opscope.engine.ops.core.traits import QUANTISERS

WEIGHTED = frozenset(("conv", "deconv", "matmul"))


class GraphIndex:
    """Its analysis has the sizes of the feeds. A `static` tensor depends on no input.

    One in `sizes` depends only on the inputs' sizes, and one in `by_chance` on a `random` node.
    """

    def __init__(self, analysis: Analysis, feeds: Mapping[str, Any]) -> None:
        model, inputs = analysis.model, dict(analysis.graph.inputs)
        for name, value in feeds.items():
            if isinstance(value, np.ndarray) and name not in model.graph.constants:
                inputs[name] = inputs[name]._replace(shape=value.shape)
        sized = replace(model, graph=model.graph.with_fields(inputs=inputs))
        self.analysis = Analysis(sized, analysis.binder)
        self.analysis.settle_in_place()
        self.graph = graph = self.analysis.graph
        self.constants: dict[str, Tensor] = dict(graph.constants)
        self.static = set(graph.constants)
        self.sizes: set[str] = set()
        self.by_chance: set[str] = set()
        self.borrowed_scales: dict[str, Scaling] = {}  # from the twins of bare codes
        self.random: dict[int, Node] = {}
        self.nodes: list[Node] = []  # in order, without those that only hold a constant
        self.precision = {n: self.own_precision(n) for n in (*graph.constants, *graph.inputs)}
        for node in graph.sorted_nodes():
            self._add(node)

    def _add(self, node: Node) -> None:
        binding, reads = self.analysis.binder.try_bind(node), [n for n in node.reads if n]
        if binding and isinstance(binding.op, Constant):
            self.constants.update(dict.fromkeys(node.outputs[:1], binding.op.tensor))
        else:
            self.nodes.append(node)
        if binding and binding.op.pure and self.static.issuperset(reads):
            self.static.update(node.outputs)
        elif (
            binding and binding.op.pure and all(n in self.static or n in self.sizes for n in reads)
        ):
            if all(self.own_precision(name) == EXACT for name in node.outputs):
                self.sizes.update(node.outputs)
        elif binding and binding.op.reads_sizes_only:
            self.sizes.update(node.outputs)
        if self._is_random(node):
            self.random[node.id] = node
        follows_draw = not self.by_chance.isdisjoint(reads) and self.sizes.isdisjoint(node.outputs)
        if node.id in self.random or follows_draw:
            self.by_chance.update(node.outputs)
        inherited = [self.precision[name] for name in reads if name in self.precision]
        if binding and binding.op.is_quantised:
            inherited.append(QUANTISED)
        for name in node.outputs:
            self.precision[name] = coarsest([*inherited, self.own_precision(name)])

    def _is_random(self, node: Node) -> bool:
        binding = self.analysis.binder.try_bind(node)
        if binding is None:
            return False
        op = binding.op
        if isinstance(op, ControlOp):
            bodies = self.bodies(node).values()
            return any(self._is_random(inner) for body in bodies for inner in body.nodes.values())
        is_stateful = op.reads_state is not None or op.writes_state is not None
        if op.pure or is_stateful or binding.fallback:
            return False
        fact = self.analysis.fact
        facts = [Fact.of_tensor(x) if isinstance(x, Tensor) else fact(x) for x in binding.operands]
        return not op.is_repeatable(facts)

    @property
    def coarseness(self) -> float:
        """The tolerance of the coarsest numbers that an output comes through."""
        return RELATIVE[coarsest(self.precision.get(name, EXACT) for name in self.graph.outputs)]

    @property
    def draws(self) -> list[str]:
        return [name for node in self.random.values() for name in node.outputs if name]

    def bodies(self, node: Node) -> Mapping[str, Graph]:
        """The graphs that it may run."""
        binding = self.analysis.binder.try_bind(node)
        if binding and isinstance(binding.op, FunctionCall):
            return {"its function": binding.op.body}
        return node.subgraphs

    def inside(self, body: Graph) -> GraphIndex:
        """Of a subgraph, which takes what it captures as inputs and constants of its own."""
        captured = {n: self.constants[n] for n in body.free_names if n in self.constants}
        fed = (name for name in body.free_names if name not in captured)
        inputs = {name: self.analysis.layout(name) or Layout(None, None) for name in fed}
        graph = body.with_fields(
            constants={**captured, **body.constants}, inputs={**body.inputs, **inputs}
        )
        model = replace(self.analysis.model, graph=graph)
        return GraphIndex(Analysis(model, self.analysis.binder), {})

    def after(self, names: Iterable[str]) -> list[Node]:
        """The nodes that depend on these tensors, in order."""
        reached, nodes = set(names), []
        for node in self.nodes:
            if not reached.isdisjoint(node.reads):
                reached.update(filter(None, node.outputs))
                nodes.append(node)
        return nodes

    def kind(self, node: Node) -> str:
        """Formats split quantisation into different steps, so all of those are one kind."""
        kind = self.analysis.binder.kind_of(node)
        return "quantiser" if kind in QUANTISERS else kind

    def own_precision(self, name: str) -> str:
        layout = self.analysis.layout(name)
        return precision_of(layout and layout.dtype)

    def shape(self, name: str) -> tuple[int, ...] | None:
        """None unless every size is known."""
        layout = self.analysis.layout(name)
        sizes: Any = layout and layout.shape
        return sizes if sizes is not None and all(isinstance(n, int) for n in sizes) else None

    def data_inputs(self, node: Node) -> list[str]:
        """Without weights, and without the scales that come with a dynamic quantiser's codes."""
        reads = [name for name in node.reads if name and name not in self.static]
        return [name for name in reads if not self._is_scale(name)]

    def is_static(self, node: Node) -> bool:
        return self.static.issuperset(node.outputs)

    def users(self, node: Node) -> list[Node]:
        return [self.graph.nodes[i] for i in dict.fromkeys(self.graph.topology.users[node.id])]

    def weights(self, node: Node) -> Tensor | None:
        """The largest constant that it reads, even through a cast or a dequantiser."""
        binding = self.analysis.binder.try_bind(node)
        found = [x for x in (binding.operands if binding else ()) if isinstance(x, Tensor)]
        names = [name for name in node.inputs if name in self.static]
        for name in names:
            if name in self.constants:
                found.append(self.constants[name])
            elif (producer := self.graph.producer(name)) and len(names) < 32:
                names += filter(None, producer.inputs)
        return max(found, key=lambda tensor: tensor.size, default=None)

    def _is_scale(self, name: str) -> bool:
        producer = self.graph.producer(name)
        return bool(producer and self.kind(producer) == "quantiser" and name != producer.outputs[0])
