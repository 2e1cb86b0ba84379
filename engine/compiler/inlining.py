"""A node's own subgraph, or a short loop over one, as the steps that it comes to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opscope.engine.dialects.registry import Binder
from opscope.engine.graph.fact import Undecidable
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.control.explicit import While
from opscope.engine.ops.control.subgraphs import FunctionCall
from opscope.engine.ops.core.base import Apply, ControlOp

_MOST_NODES = 2000  # of an unrolled loop; compiling more would take longer than it saves


def inlined(op: FunctionCall | While, apply: Apply, binder: Binder, operands: Sequence[Any]) -> Any:
    """Its results. Raises `Undecidable` if it has to stay a subgraph."""
    if isinstance(op, FunctionCall):
        return _steps(op.body, apply, binder, operands)
    for _ in range(_MOST_NODES // (1 + len(op.condition.nodes) + len(op.body.nodes))):
        (going,) = _steps(op.condition, apply, binder, operands)
        if not all(going.array.flat if isinstance(going, Tensor) else going.numbers()):
            return tuple(operands)
        operands = _steps(op.body, apply, binder, operands)
    raise Undecidable("it has too many iterations to unroll")


def _steps(graph: Graph, apply: Apply, binder: Binder, operands: Sequence[Any]) -> tuple[Any, ...]:
    if graph.free_names or graph.topology.unordered:
        raise Undecidable("its subgraph reads tensors that it does not define")
    values = {"": None, **graph.constants, **dict(zip(graph.inputs, operands, strict=True))}
    for node in graph.sorted_nodes():
        binding = binder.try_bind(node)
        if not binding or not binding.op.pure or isinstance(binding.op, ControlOp):
            raise Undecidable(f"'{node.label}' needs more than its inputs")
        given = [x if isinstance(x, Tensor) else values[x] for x in binding.operands]
        found = apply(binding.op, *given, outputs=len(node.outputs))
        results = (found,) if len(node.outputs) == 1 else found
        values.update((name, x) for name, x in zip(node.outputs, results, strict=False) if name)
    return tuple(values[name] for name in graph.outputs)
