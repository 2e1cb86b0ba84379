from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opscope.engine.compiler.inlining import inlined
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.control.explicit import While
from opscope.engine.ops.control.subgraphs import FunctionCall
from opscope.engine.ops.core.base import Composite, Op
from opscope.engine.ops.core.evaluate import infer_op
from opscope.engine.ops.core.values import NARROW_FLOATS
from opscope.engine.ops.shape.shaping import Identity


@dataclass(frozen=True)
class _Edge:
    """What a composite gets in place of a value."""

    operand: Any
    fact: Fact
    constant: Tensor | None = None

    @property
    def shape(self) -> Any:
        return self.fact.shape

    @property
    def ndim(self) -> int:
        return self.fact.ndim

    @property
    def dtype(self) -> Any:
        return self.fact.dtype

    def numbers(self) -> list[Any]:
        if self.constant is None or self.constant.missing:
            return self.fact.numbers()
        return self.constant.array.ravel().tolist()


class _Expansion:
    def __init__(self, rewriter: Rewriter, node: Node) -> None:
        self.rewriter, self.node = rewriter, node
        self.steps: list[tuple[Op, list[Any], list[str]]] = []

    def edge(self, operand: Any) -> Any:
        if isinstance(operand, _Edge):
            return operand
        if not operand:
            return None
        return _Edge(operand, self.rewriter.fact(operand), self.rewriter.tensor(operand))

    def __call__(self, op: Op, *operands: Any, outputs: int = 1) -> Any:
        edges = [self.edge(operand) for operand in operands]
        if isinstance(op, Composite) and not _rounds_once(op, edges):
            found = op.expand(self, *edges)
            results = found if type(found) is tuple else (found,)
        else:
            facts = infer_op(op, [edge and edge.fact for edge in edges], outputs)
            wanted = f"{self.node.label}/{type(op).__name__}"
            names = [self.rewriter.new_name(wanted, fact) for fact in facts]
            self.steps.append((op, [edge.operand if edge else "" for edge in edges], names))
            results = tuple(map(_Edge, names, facts))
        return results[0] if outputs == 1 else results[:outputs]

    def nodes(self, results: Any) -> list[Node]:
        """The steps, with the results under the names of the composite's outputs."""
        made = {name for _, _, names in self.steps for name in names}
        renamed: dict[Any, str] = {}
        for name, result in zip(self.node.outputs, results, strict=False):
            operand = result if isinstance(result, Tensor) else result and result.operand
            if name and operand in made and operand not in renamed:
                renamed[operand] = name
            elif name:
                self.steps.append((Identity(), [operand], [name]))
        return [
            self.rewriter.new_node(
                op,
                type(op).__name__,
                f"{self.node.label}/{type(op).__name__}",
                [renamed.get(operand, operand) for operand in operands],
                [renamed.get(name, name) for name in names],
            )
            for op, operands, names in self.steps
        ]


def _rounds_once(op: Op, edges: list[Any]) -> bool:
    return op.widens and any(e and (e.dtype is None or e.dtype in NARROW_FLOATS) for e in edges)


def expand_composites(rewriter: Rewriter) -> None:
    _expand(rewriter)
    _inline(rewriter)
    # A tensor's scales go by its name, which later passes change, so these are bound for good.
    for node, op in rewriter.nodes() if (scaled := rewriter.graph.quantisation) else ():
        is_own = op is not None and node.op.dialect != "compiled" and not node.subgraphs
        if is_own and not scaled.keys().isdisjoint((*node.inputs, *node.outputs)):
            bound = rewriter.successor(node, op, attributes=node.attributes)
            rewriter.replace("scales", "it takes in the scales of its tensors", [node], [bound])


def _inline(rewriter: Rewriter) -> None:
    for node, op in rewriter.nodes(FunctionCall, While):
        if not node.subgraphs:  # a function of the model, which other nodes may call too
            continue
        expansion = _Expansion(rewriter, node)
        edges = [expansion.edge(operand) for operand in rewriter.operands(node)]
        try:
            results = inlined(op, expansion, rewriter.binder, edges)
        except (Undecidable, GraphError, UnsupportedError) as reason:
            rewriter.decline("inline", str(reason), node)
            continue
        rewriter.replace("inline", "all its steps are known", [node], expansion.nodes(results))


def _expand(rewriter: Rewriter) -> None:
    for node, op in rewriter.nodes(Composite):
        expansion = _Expansion(rewriter, node)
        edges = [expansion.edge(operand) for operand in rewriter.operands(node)]
        if _rounds_once(op, edges):
            rewriter.decline("expand", "its parts would each round to a narrow type", node)
            continue
        if not op.pure:
            rewriter.decline("expand", "it depends on more than its inputs", node)
            continue
        try:
            found = op.expand(expansion, *edges)
        except Undecidable as reason:
            rewriter.decline("expand", str(reason), node)
            continue
        parts = expansion.nodes(found if type(found) is tuple else (found,))
        rewriter.replace("expand", f"{node.type} is made of simpler operations", [node], parts)


PASS = Pass(
    "expand",
    "Expand composites",
    "Spells out the operators that are made of others, so that one set of rules fits every format.",
    expand_composites,
)
