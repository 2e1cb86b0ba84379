"""What a quantised tensor's codes stand for, found on it or from the nodes around it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opscope.engine.dialects.registry import Binder
from opscope.engine.errors import GraphError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import OUTPUT
from opscope.engine.ops.quantised.quantize import FLOAT32, Dequantize

_MOST_VISITED = 64


@dataclass(frozen=True)
class Quantisation:
    """`scale` and `zero_point` are tensors' names; "" is a zero point of 0.

    `moved` says that they were found beyond a node that rearranges the codes. A tensor that
    states its `own` scales needs no others.
    """

    scale: str
    zero_point: str = ""
    axis: int = 1
    block_size: int = 0
    moved: bool = False
    own: Scaling | None = None

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.scale, self.zero_point)))

    def real_values(self, codes: Array, read: Callable[[str], Array]) -> Array:
        """As float32. Raises `GraphError` if the scales do not fit the codes."""
        if self.own:
            return self.own.real_values(codes)
        scale, *zero_point = map(read, self.sources)
        if scale.size != 1 and self.moved:
            raise GraphError("its scales belong to the axes of a rearranged copy of it")
        axis = self.axis
        if scale.ndim > 1 and scale.size in scale.shape and not self.block_size:
            axis = scale.shape.index(scale.size) - scale.ndim  # it is shaped to broadcast
            scale = scale.reshape(-1)
        with np.errstate(all="ignore"):
            return Dequantize(axis, self.block_size, FLOAT32).run(
                Context(), codes, scale, *zero_point
            )


def find_quantisation(graph: Graph, name: str, binder: Binder) -> Quantisation | None:
    """None if no node nearby treats the tensor as codes. It reads no tensor's contents."""
    if own := graph.quantisation.get(name):
        return Quantisation("", axis=own.axis, block_size=own.block_size, own=own)
    names = [name]
    for current in names:
        producer = graph.producer(current)
        for node in filter(None, (producer, *graph.readers(current))):
            for found in _at_node(graph, node, current, binder):
                return replace(found, moved=current != name)
            alike = _sharing_a_scale(node, binder)
            if current in alike and len(names) < _MOST_VISITED:
                names += [other for other in alike if other and other not in names]
    return None


def _sharing_a_scale(node: Node, binder: Binder) -> tuple[str, ...]:
    """Its data and its results, if it hands on the codes of a single tensor."""
    binding = binder.try_bind(node)
    if binding is None or not binding.op.keeps_scale:
        return ()
    op = binding.op
    data = [x for slot, x in enumerate(binding.operands) if op.role(slot) == "data"]
    if len(data) != 1 or not isinstance(data[0], str):
        return ()
    return data[0], *node.outputs[: None if op.moves_data else 1]  # a pool's second is indices


def _at_node(graph: Graph, node: Node, name: str, binder: Binder) -> Iterator[Quantisation]:
    binding = binder.try_bind(node)
    codings = binding.op.codings if binding else ()
    if binding is None or not codings or codings[0].zero_point is None:
        return
    ports: dict[int | None, Any] = dict(enumerate(node.outputs, OUTPUT))
    ports.update((slot, x) for slot, x in enumerate(binding.operands) if isinstance(x, str))
    if codings[0].scale is not None:
        for coding in codings:
            if ports.get(coding.codes) == name and ports.get(coding.scale):
                zero_point = ports.get(coding.zero_point, "")
                yield Quantisation(ports[coding.scale], zero_point, *coding[3:])
    elif scale := _scale_of_sums(graph, node, binder):
        if name in node.outputs:
            yield Quantisation(scale, axis=-1)
        elif name == ports[1] and (own := _scale_of_weights(graph, node, scale, binder)):
            yield Quantisation(own, ports.get(codings[1].zero_point, ""), codings[1].axis)


def _scale_of_sums(graph: Graph, product: Node, binder: Binder) -> str:
    """Dynamic quantisation casts an integer product and multiplies it by its factors' scales."""
    for cast in graph.readers(product.outputs[0]):
        for scaling in graph.readers(cast.outputs[0]) if binder.kind_of(cast) == "cast" else ():
            if binder.kind_of(scaling) == "mul":
                return next((x for x in scaling.inputs if x != cast.outputs[0]), "")
    return ""


def _scale_of_weights(graph: Graph, product: Node, scale_of_sums: str, binder: Binder) -> str:
    """The factor of the sums' scale that does not come with the activations' codes."""
    both, quantiser = graph.producer(scale_of_sums), graph.producer(product.inputs[0])
    if both is None or quantiser is None or binder.kind_of(both) != "mul":
        return ""
    others = [x for x in both.inputs if x not in quantiser.outputs]
    return others[0] if len(others) == 1 else ""
