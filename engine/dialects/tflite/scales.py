"""Gives a scale to the codes that an added or changed operator writes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node
from opscope.engine.graph.scaling import Scaling

_NO_CODES = frozenset((
    "DEQUANTIZE", "CAST", "SHAPE", "RANK", "WHERE", "ARG_MAX", "ARG_MIN", "EQUAL", "NOT_EQUAL",
    "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "TFLite_Detection_PostProcess",
))  # fmt: skip
# They never rescale, so their output must follow their input.
_ALIKE = frozenset((
    "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V",
    "UNPACK", "PACK", "TILE", "BROADCAST_TO", "GATHER", "GATHER_ND", "REVERSE_V2", "PAD", "PADV2",
    "MIRROR_PAD", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH",
    "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "REDUCE_MAX",
    "REDUCE_MIN", "MAXIMUM", "MINIMUM", "TOPK_V2",
))  # fmt: skip
# LiteRT prescribes their scales. True is for those whose results can be negative.
_PRESCRIBED = {"LOGISTIC": False, "SOFTMAX": False, "TANH": True, "L2_NORMALIZATION": True}
_DATA_SLOTS = {"SPLIT": 1, "TRANSPOSE_CONV": 2, "SELECT": 1, "SELECT_V2": 1, "FILL": 1}


def with_scales(before: Graph, graph: Graph) -> Graph:
    if not graph.quantisation:
        return graph
    scalings = dict(graph.quantisation)
    for node in graph.sorted_nodes():
        old, given = before.nodes.get(node.id), _of_data(node, scalings)
        is_alike = old and (old.type, len(old.outputs)) == (node.type, len(node.outputs))
        if node.subgraphs or (is_alike and _of_data(old, before.quantisation) is given):
            continue
        for name in filter(None, node.outputs[: 1 if node.type == "TOPK_V2" else None]):
            found = _result(node, given, scalings.pop(name, None))
            scalings.update({name: found} if found else {})
    return graph if scalings == graph.quantisation else graph.with_fields(quantisation=scalings)


def _of_data(node: Any, scalings: Mapping[str, Scaling]) -> Scaling | None:
    return scalings.get("".join(node.inputs[_DATA_SLOTS.get(node.type, 0) :][:1]))


def _result(node: Node, given: Scaling | None, own: Scaling | None) -> Scaling | None:
    if node.type in _NO_CODES:
        return None
    if given is None or not given.is_per_tensor:
        return None if node.type in _ALIKE and not given else own
    if node.type in _PRESCRIBED:
        low, high = given.limits
        if given.dtype.itemsize > 1:
            return Scaling.of(given.dtype, 1 / (high + 1))
        is_signed = _PRESCRIBED[node.type]
        return Scaling.of(given.dtype, (1 + is_signed) / 256, low + 128 * is_signed)
    is_usable = own is not None and (own.dtype == given.dtype or node.type == "QUANTIZE")
    return own if is_usable and node.type not in _ALIKE else given
