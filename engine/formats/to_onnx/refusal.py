"""Names the nodes that have no standard form, and where to cut the graph to do without them."""

from __future__ import annotations

from collections.abc import Mapping

from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node

_MOST_NAMED = 3


class NotStandardError(UnsupportedError):
    """`nodes` are labels. A model that ends at the tensors in `cut` has none of those nodes."""

    def __init__(self, message: str, nodes: tuple[str, ...], cut: tuple[str, ...]) -> None:
        super().__init__(message)
        self.nodes, self.cut = nodes, cut


def refusal(graph: Graph, reasons: Mapping[Node, str]) -> NotStandardError:
    named = [f"'{node.label}' ({node.type}): {reason}" for node, reason in reasons.items()]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more"]
    message = f"standard ONNX has no form for {'; '.join(named)}"
    if cut := _cut(graph, {node.id for node in reasons}):
        tensors = ", ".join(f"'{name}'" for name in cut)
        message += f". The part before it can be exported: end the model at {tensors}"
    return NotStandardError(message, tuple(node.label for node in reasons), cut)


def _cut(graph: Graph, refused: set[int]) -> tuple[str, ...]:
    """The computed tensors that cross from what can be exported into what cannot."""
    if not refused <= {node.id for _, node in graph.walk()}:
        return ()  # it lies in a function, which would be saved with any part
    lost: set[str] = set()
    fed = set(graph.inputs)
    crossing: list[str] = []
    for node in graph.sorted_nodes():
        inner = (other.id for body in node.subgraphs.values() for _, other in body.walk())
        if refused.intersection((node.id, *inner)) or lost.intersection(node.reads):
            lost.update(filter(None, node.outputs))
            crossing += node.reads
        elif fed.intersection(node.reads):
            fed.update(filter(None, node.outputs))
    ends = dict.fromkeys((*graph.outputs, *crossing))
    return tuple(name for name in ends if name in fed and name not in graph.inputs)
