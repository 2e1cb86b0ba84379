"""Fits what users give to what a model's inputs declare."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opscope.engine.errors import FeedError
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout


def conform_feeds(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    for name in feeds.keys() - graph.inputs.keys():
        known = ", ".join(f"'{name}'" for name in graph.required_inputs)
        raise FeedError(f"the model has no input '{name}'; its inputs are {known}")
    for name in graph.required_inputs.keys() - feeds.keys():
        raise FeedError(f"the input '{name}' was not given")
    return {name: conform(name, value, graph.inputs[name]) for name, value in feeds.items()}


def conform(name: str, value: Any, layout: Layout) -> Any:
    if layout.container:
        return value
    array = np.asarray(value, layout.dtype)
    shape = layout.shape
    if shape is not None and (
        len(shape) != array.ndim
        or any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True))
    ):
        raise FeedError(
            f"the input '{name}' expects {format_shape(shape)}, not {format_shape(array.shape)}"
        )
    return array
