"""Fits what users give to what a model's inputs declare."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opscope.engine.errors import FeedError
from opscope.engine.feeds.sources import listed
from opscope.engine.graph.dims import Dim, format_shape
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout, type_name
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import is_float, real_numbers
from opscope.engine.suggestions import suggestion


def conform_feeds(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    for name in feeds:
        input_layout(graph, name)
    given = dict(feeds)
    for name, layout in graph.required_inputs.items():
        if name not in given and not layout.container.startswith("optional"):
            raise FeedError(f"the input '{name}' was not given")
        given.setdefault(name, None)
    return {name: conform(name, value, graph.inputs[name]) for name, value in given.items()}


def input_layout(graph: Graph, name: str) -> Layout:
    if name not in graph.inputs:
        known = (listed(graph.required_inputs) or "none") + suggestion(name, graph.inputs)
        raise FeedError(f"the model has no input '{name}'; its inputs are {known}")
    return graph.inputs[name]


def conform(name: str, value: Any, layout: Layout, role: str = "input") -> Any:
    """The value in the layout's type and rank. Only a change that loses meaning is refused."""
    subject = f"the {role} '{name}'"
    if layout.container == "map" or (value is None and layout.container.startswith("optional")):
        return value
    if layout.container.endswith("sequence"):
        if not isinstance(value, list | tuple | np.ndarray) or getattr(value, "ndim", 1) == 0:
            raise FeedError(f"{subject} expects a list of arrays, not {type(value).__name__}")
        if layout.dtype is None and all(isinstance(item, dict) for item in value):
            return list(value)
        return [_in_type(subject, item, layout.dtype) for item in value]
    return _in_shape(subject, _in_type(subject, value, layout.dtype), layout.shape)


def fits(value: Any, layout: Layout) -> bool:
    """Whether the value suits the layout as it is."""
    if not isinstance(value, np.ndarray):
        return bool(layout.container)
    right_type = layout.dtype is None or layout.dtype == value.dtype
    return right_type and (layout.shape is None or _matches(value.shape, layout.shape))


def _in_type(subject: str, value: Any, dtype: np.dtype[Any] | None) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise FeedError(f"{subject} is not an array: {error}") from None
    if array.dtype.kind in "SU":
        text = np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
        array = text.astype(object)
    if dtype is None:
        dtype = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
    if array.dtype == dtype:
        return array
    if array.dtype.hasobject:
        array = np.array(array.tolist())
    kind = array.dtype.kind
    if dtype.hasobject or kind in "OUSMm" or array.dtype.names or (kind == "c" != dtype.kind):
        found = type(value).__name__ if kind == "O" else type_name(array.dtype)
        raise FeedError(f"{subject} expects {type_name(dtype)}, not {found}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        before, after = real_numbers(array), real_numbers(converted)
        if is_float(dtype) or dtype.kind == "c":
            lost = np.isfinite(before) & ~np.isfinite(after)
        else:
            lost = before != after
    if lost.any():
        index = tuple(np.argwhere(lost)[0].tolist())
        raise FeedError(
            f"{subject} expects {type_name(dtype)}, which cannot hold the {array[index]!s} "
            f"at {list(index)}"
        )
    return converted


def _in_shape(subject: str, array: Array, shape: Sequence[Dim] | None) -> Array:
    if shape is None or _matches(array.shape, shape):
        return array
    for added in range(1, len(shape) - array.ndim + 1):  # a missing batch axis, or channel too
        if _matches((1,) * added + array.shape, shape):
            return array.reshape((1,) * added + array.shape)
    if array.shape[:1] == (1,) and _matches(array.shape[1:], shape):
        return array.reshape(array.shape[1:])
    message = f"{subject} expects {format_shape(shape)}, not {format_shape(array.shape)}"
    if len(shape) == 4 and array.ndim in (3, 4):
        n, a, b, c = (1, *array.shape)[-4:]
        if _matches((n, c, a, b), shape):
            message += "; move its channels from the last axis to the second"
        elif _matches((n, b, c, a), shape):
            message += "; move its channels to the last axis"
    raise FeedError(message)


def _matches(sizes: Sequence[int], shape: Sequence[Dim]) -> bool:
    return len(sizes) == len(shape) and all(
        not isinstance(dim, int) or dim == size for size, dim in zip(sizes, shape, strict=True)
    )
