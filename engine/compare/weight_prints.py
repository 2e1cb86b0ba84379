"""Recognises a node by its weights, though they were scaled, quantised or transposed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opscope.engine.compare.graph_index import WEIGHTED, GraphIndex
from opscope.engine.errors import OpscopeError
from opscope.engine.formats.registry import format_of
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor

_SAMPLE, _LEAST = 512, 64


def _signs(values: Array) -> Array:
    """Folding a normalisation and quantising both keep which weights lie above the middle."""
    sample = values.flat[:_SAMPLE].astype(np.float32)
    signs = np.nan_to_num(np.sign(sample - np.median(sample)))
    return signs / max(float(np.linalg.norm(signs)), 1.0)


def _prints(tensor: Tensor, order: tuple[int, ...] | None) -> Array | None:
    """One as it lies, or with its axes in this order, and one transposed."""
    if tensor.size < _LEAST or tensor.missing or tensor.dtype.kind in "Oc":
        return None
    try:
        array = (tensor.array.transpose(order) if order else tensor.array).squeeze()
    except OpscopeError:  # the run reports it
        return None
    return np.stack([_signs(array), _signs(array.T if array.ndim == 2 else array)])


def takes_channels_last(graph_index: GraphIndex) -> bool:
    return format_of(graph_index.analysis.model).channels_last


def usual_order(kind: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of weights with their channels last, as ONNX has them."""
    if kind == "matmul" or len(shape) != 4:
        return tuple(range(len(shape)))
    is_depthwise = kind == "conv" and shape[0] == 1  # it has its outputs last
    return (3, 0, 1, 2) if kind == "deconv" or is_depthwise else (0, 3, 1, 2)


def _buckets(graph_index: GraphIndex) -> dict[Any, list[tuple[Node, Array]]]:
    buckets: dict[Any, list[tuple[Node, Array]]] = {}
    is_last = takes_channels_last(graph_index)
    for node in graph_index.nodes:
        kind = graph_index.kind(node)
        if kind in WEIGHTED and (tensor := graph_index.weights(node)) is not None:
            with np.errstate(all="ignore"):
                prints = _prints(tensor, usual_order(kind, tensor.shape) if is_last else None)
            if prints is not None:
                buckets.setdefault((kind, tensor.size), []).append((node, prints))
    return buckets


def pairs_by_weights(first: GraphIndex, second: GraphIndex) -> Iterator[tuple[Node, Node]]:
    """Only where each is clearly the other's best match."""
    others = _buckets(second)
    for key, ours in _buckets(first).items():
        theirs = others.get(key, [])
        if not theirs:
            continue
        a, b = (np.stack([prints for _, prints in side]) for side in (ours, theirs))
        likeness = np.maximum(a[:, 0] @ b[:, 0].T, a[:, 0] @ b[:, 1].T)
        by_chance = max(0.4, 5 / math.sqrt(a.shape[-1]))
        close = likeness > np.maximum(by_chance, likeness.max(1, keepdims=True) - 0.15)
        alone = close & (close.sum(1, keepdims=True) == 1) & (close.sum(0) == 1)
        for row, column in np.argwhere(alone):
            yield ours[row][0], theirs[column][0]
