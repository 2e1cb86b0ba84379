"""Counts operators, parameters, multiply-adds and bytes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.malformed import operand_fault
from opscope.engine.errors import OpscopeError
from opscope.engine.failures import own_failure
from opscope.engine.graph.dims import Dim, Unknown
from opscope.engine.graph.fact import Undecidable
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Constant
from opscope.engine.ops.core.cost import multiply_adds

_UNCOUNTED = Unknown("its operator is not counted")


@dataclass
class Costs:
    """A subgraph counts once, whether it runs many times or not at all.

    The totals are of the nodes whose sizes are known; `uncounted` is how many are not.
    """

    operators: Counter[str] = field(default_factory=Counter)
    constants: set[Tensor] = field(default_factory=set)  # so that a shared one counts once
    multiply_adds: Counter[Dim] = field(default_factory=Counter)  # how often each amount occurs
    output_bytes: Counter[Dim] = field(default_factory=Counter)
    uncounted: int = 0

    @property
    def parameters(self) -> int:
        """Sizes, axes and masks are constants too, but not parameters."""
        return sum(
            t.size for t in self.constants if t.dtype.name not in ("int64", "bool", "object")
        )

    @property
    def constant_bytes(self) -> int:
        return sum(-(-t.size * _bits(t.dtype) // 8) for t in self.constants)

    def add(self, other: Costs) -> None:
        self.operators.update(other.operators)
        self.constants |= other.constants
        self.multiply_adds.update(other.multiply_adds)
        self.output_bytes.update(other.output_bytes)
        self.uncounted += other.uncounted


class Accountant:
    """Counts nodes of one graph. `around` holds the graphs that enclose it, and itself last."""

    def __init__(self, whole: Analysis, analysis: Analysis | None, around: Sequence[Graph]) -> None:
        self._whole, self._analysis, self._around = whole, analysis, around
        self._known: dict[Any, tuple[Dim, Dim]] = {}

    def costs_of(self, nodes: Iterable[Node]) -> Costs:
        costs = Costs()
        for node in nodes:
            costs.operators[node.type] += 1
            costs.constants.update(t for name in node.inputs if (t := self._constant(name)))
            state = self._analysis.states.get(node.id) if self._analysis else None
            analysed = {a.graph: a for a in state.inner} if state else {}
            for body in {**analysed, **dict.fromkeys(node.subgraphs.values())}:
                inner = Accountant(self._whole, analysed.get(body), [*self._around, body])
                costs.add(inner.costs_of(body.nodes.values()))
            self._count(node, costs)
        return costs

    def _constant(self, name: str) -> Tensor | None:
        graph = next((graph for graph in reversed(self._around) if graph.defines(name)), None)
        if graph is None or (node := graph.producer(name)) is None:
            return graph.constants.get(name) if graph else None
        binding = None if node.inputs else self._whole.binder.try_bind(node)
        return binding.op.tensor if binding and isinstance(binding.op, Constant) else None

    def _count(self, node: Node, costs: Costs) -> None:
        analysis, binding = self._analysis, self._whole.binder.try_bind(node)
        if binding and isinstance(binding.op, Constant):
            costs.constants.add(binding.op.tensor)
            return
        if analysis is None or binding is None or node.id in analysis.invalid:
            costs.uncounted += 1
            return
        layouts = tuple(analysis.layout(name) for name in node.outputs if name)
        try:
            facts = analysis.operand_facts(binding)
            key = node.op, *node.attributes.values(), *(f and f.layout for f in facts), layouts
            if key not in self._known:
                self._known[key] = multiply_adds(binding.op, facts), sum(map(_bytes, layouts))
            work, size = self._known[key]
        except (OpscopeError, Undecidable):
            work = size = _UNCOUNTED
        except Exception as error:
            state = analysis.states[node.id]
            is_reported = state.error or state.failure or state.blocked_by is not None
            if not is_reported and not operand_fault(node, binding, facts):
                raise own_failure(error, "counting its work", node.label) from error
            work = size = _UNCOUNTED
        costs.uncounted += isinstance(work, Unknown) or isinstance(size, Unknown)
        for amounts, amount in ((costs.multiply_adds, work), (costs.output_bytes, size)):
            if not isinstance(amount, Unknown):
                amounts[amount] += 1


def _bits(dtype: Any) -> int:
    if dtype.kind != "V":
        return dtype.itemsize * 8
    return (ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits


def _bytes(layout: Layout | None) -> Dim:
    if layout is None or layout.dtype is None:
        return _UNCOUNTED
    return layout.element_count * layout.dtype.itemsize


def total(amounts: Mapping[Dim, int]) -> Dim:
    return sum(amount * times for amount, times in amounts.items())
