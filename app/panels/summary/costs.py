"""Counts operators, parameters, multiply-adds and bytes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes

from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.dims import Dim, Expr, Unknown, product
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.core.base import Composite, Constant, Op
from opscope.engine.ops.core.evaluate import MALFORMED, infer_op
from opscope.engine.ops.linear.einsum import Einsum
from opscope.engine.ops.linear.matmul import Gemm, MatMul
from opscope.engine.ops.linear.recurrent import Recurrent
from opscope.engine.ops.quantised.block_weights import BlockMatMul, LevelsMatMul
from opscope.engine.ops.quantised.integer_products import IntegerConv, IntegerMatMul

_MOST_TERMS = 4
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
                self._known[key] = _multiply_adds(binding.op, facts), sum(map(_bytes, layouts))
            work, size = self._known[key]
        except (OpscopeError, Undecidable, *MALFORMED):
            work = size = _UNCOUNTED
        costs.uncounted += isinstance(work, Unknown) or isinstance(size, Unknown)
        for amounts, amount in ((costs.multiply_adds, work), (costs.output_bytes, size)):
            if not isinstance(amount, Unknown):
                amounts[amount] += 1


def _multiply_adds(op: Op, facts: Sequence[Any]) -> Dim:
    """Of products, convolutions, recurrences and attention; elementwise work is left out."""
    if isinstance(op, Composite):
        parts: list[Dim] = []

        def apply(inner: Op, *args: Any, outputs: int = 1) -> Any:
            operands = [Fact.of_tensor(x) if isinstance(x, Tensor) else x for x in args]
            parts.append(_multiply_adds(inner, operands))
            found = infer_op(inner, operands, outputs)
            return found[0] if outputs == 1 else found

        op.expand(apply, *facts)
        return sum(parts)

    def results() -> Dim:
        return infer_op(op, facts, 1)[0].layout.element_count

    if isinstance(op, ConvTranspose):
        return facts[0].layout.element_count * product(facts[1].shape[1:])
    if isinstance(op, Conv | IntegerConv):
        return results() * product(facts[1].shape[1:])
    if isinstance(op, MatMul | Gemm | IntegerMatMul | BlockMatMul | LevelsMatMul):
        turned = getattr(op, "transpose_a", False) and facts[0].ndim > 1
        return results() * facts[0].shape[-2 if turned else -1]
    if isinstance(op, Recurrent):
        weights = facts[1].layout.element_count + facts[2].layout.element_count
        return product(facts[0].shape[:2]) * weights
    if isinstance(op, Einsum) and len(facts) == 2:
        left, right = op.labels(facts)[0]
        sizes = dict(zip(left + right, facts[0].shape + facts[1].shape, strict=True))
        return product(sizes.values())
    if op.family == "attention":
        return _attention(op, facts)
    return 0


def _attention(op: Op, facts: Sequence[Any]) -> Dim:
    """Two products over all keys, for an operation whose second result is those keys."""
    outputs = infer_op(op, facts, 2)
    if "Attention" not in type(op).__name__:
        return 0
    return 2 * outputs[0].layout.element_count * outputs[1].shape[2]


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


def amount_text(amount: Dim, unit: str = "") -> str:
    """`4.09 G`, or `21.2 M × batch*seq + …` while sizes are symbols."""
    if isinstance(amount, int):
        power = min((len(str(abs(round(float(f"{amount:.3g}"))))) - 1) // 3, 5)
        return f"{amount / 1000**power:.3g} {('', *'kMGTP')[power]}{unit}".strip()
    if isinstance(amount, Expr) and len(amount.terms) <= _MOST_TERMS:
        terms = sorted(amount.terms.items(), key=lambda term: (not term[0], -term[1]))
        return " + ".join(
            amount_text(factor, unit) + (f" × {Expr({symbols: 1})}" if symbols else "")
            for symbols, factor in terms
        )
    return "depends on the input sizes"
