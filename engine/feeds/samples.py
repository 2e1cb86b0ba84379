"""Seeded data for the inputs that were not given, of sizes and values that real models accept."""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.registry import Binder
from opscope.engine.feeds.conform import conform, input_layout
from opscope.engine.feeds.sources import SAMPLE
from opscope.engine.graph.dims import Expr
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.checks import check_fits
from opscope.engine.ops.core.values import is_float, real_numbers

Shapes = dict[str, tuple[int, ...]]

SAMPLE_RATE = re.compile(r"^sr$|sampl\w*rate", re.IGNORECASE)
_STATE = re.compile(r"past|cache|state$|^(h|c)n?\d?$|^(key|value)s?[._]?\d", re.IGNORECASE)
_POSITIONS = re.compile("position|pos_id", re.IGNORECASE)
_IMAGE_SIDES = (224, 256, 32, 28, 64, 128, 299, 512, 640)
_TOKENS, _FRAMES, _AUDIO_CHUNK, _AUDIO_SAMPLES = 16, 64, 512, 16000
_LARGEST_ID = 1000
_WORDS = np.array(["the", "quick", "brown", "fox", "jumps", "over", "lazy", "dog"], object)


def complete_feeds(
    model: Model,
    given: Mapping[str, Any],
    seed: int = 0,
    states: Collection[str] = (),
    also: Collection[str] = (),
) -> tuple[dict[str, Any], list[str]]:
    """Feeds for every required input, and the names of those that hold sample data.

    The `states` get zeros. `also` names inputs that get a value although they have a default.
    """
    graph = model.graph
    feeds = {name: conform(name, x, input_layout(graph, name)) for name, x in given.items()}
    feeds |= {
        n: graph.constants[n].array
        for n in (*also, *states)
        if n in graph.constants and n not in feeds
    }
    missing = [name for name in graph.required_inputs if name not in feeds]
    if missing:
        known = {name: x.shape for name, x in feeds.items() if isinstance(x, np.ndarray)}
        shapes = _workable_shapes(model, known, states)
        for name in missing:
            random = np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace"))])
            feeds[name] = _sample(model, name, shapes, random)
            if name in states and isinstance(feeds[name], np.ndarray):
                feeds[name] = np.zeros_like(feeds[name])
    return feeds, missing


def describe_sample(name: str, value: Any) -> str:
    """What a made-up value holds."""
    if not isinstance(value, np.ndarray):
        return SAMPLE if value else "nothing"
    if not value.size:
        return "an empty cache" if _STATE.search(name) else "an empty tensor"
    if value.dtype.hasobject:
        return "seeded sample words"
    low, high = real_numbers(value).min(), real_numbers(value).max()
    if _POSITIONS.search(name) and value.dtype.kind in "iu":
        return f"positions {low} to {high}"
    if low != high:
        return SAMPLE
    if value.size > 1 and low in (0, 1):
        return "all ones" if low else "all zeros"
    return f"the value {float(low):g}"


def accepts(model: Model, shapes: Shapes) -> bool:
    """Whether the shape rules find no fault with inputs of these sizes."""
    inputs = dict(model.graph.inputs)
    inputs.update({name: inputs[name]._replace(shape=shape) for name, shape in shapes.items()})
    analysis = Analysis(replace(model, graph=model.graph.with_fields(inputs=inputs)))
    analysis.settle_in_place()
    return not any(state.error for state in analysis.states.values())


def _workable_shapes(model: Model, known: Shapes, states: Collection[str]) -> Shapes:
    first, *others = (_shapes(model.graph, known, side, states) for side in _IMAGE_SIDES)
    if first == others[0]:
        return first
    return next((shapes for shapes in (first, *others) if accepts(model, shapes)), first)


def _shapes(graph: Graph, known: Shapes, side: int, states: Collection[str]) -> Shapes:
    """An open size is chosen once for each symbol, by what its input and its name suggest."""
    symbols = {
        dim.text: size
        for name, shape in known.items()
        for dim, size in zip(graph.inputs[name].shape or (), shape, strict=False)
        if isinstance(dim, Expr)
    }
    shapes = dict(known)
    # Masks come last: they cover the tokens and whatever past goes before them.
    for name in sorted(graph.required_inputs.keys() - known, key=lambda n: ("mask" in n, n)):
        sizes = []
        declared = graph.inputs[name].shape
        for axis, dim in enumerate((1,) if declared is None else declared):
            if isinstance(dim, int):
                sizes.append(dim)
                continue
            size = _open_size(graph, name, axis, shapes, side)
            if name in states and not _STATE.search(name):
                size = 0 if "past" in str(dim) else 1
            sizes.append(symbols.setdefault(dim.text, size) if isinstance(dim, Expr) else size)
        shapes[name] = tuple(sizes)
    return shapes


def _open_size(graph: Graph, name: str, axis: int, shapes: Shapes, side: int) -> int:
    layout = graph.inputs[name]
    shape = layout.shape or ()
    symbol, rank = str(shape[axis]).lower(), len(shape)
    tokens = _token_shape(graph, shapes)
    if "batch" in symbol or (axis == 0 and (rank > 1 or "len" in name)):
        return tokens[0] if len(tokens) > 1 else 1
    if _STATE.search(name):
        # A cache starts empty, but the batch axis of a recurrent state is 1.
        if rank < 4 and "past" in f"{name} {symbol}" and axis:
            return 0
        return 1 if rank < 4 else _TOKENS if "encoder" in f"{name} {symbol}" else 0
    if "mask" in name:
        return tokens[-1] + (_past_length(graph, shapes) if axis == rank - 1 else 0)
    if rank >= 4:
        channels_last = shape[-1] in (1, 3, 4)
        if "chan" in symbol or (axis == 1 and not channels_last):
            return 3
        return side if rank == 4 else min(side, 32)
    if layout.dtype is not None and not is_float(layout.dtype):
        return tokens[-1]
    if rank == 2 or (rank == 3 and axis == 2 and shape[1] == 1):
        if any(map(SAMPLE_RATE.search, graph.inputs)):
            return _AUDIO_CHUNK
        if re.search("audio|wav|speech|signal|input_values|samples", f"{name} {symbol}"):
            return _AUDIO_SAMPLES
    return _TOKENS if "seq" in symbol else _FRAMES


def _token_shape(graph: Graph, shapes: Shapes) -> tuple[int, ...]:
    for name, layout in graph.required_inputs.items():
        is_integer = layout.dtype is not None and layout.dtype.kind in "iu"
        if is_integer and len(shapes.get(name, ())) == 2 and "mask" not in name:
            return shapes[name]
    return (_TOKENS,)


def _past_length(graph: Graph, shapes: Shapes) -> int:
    pasts = (s for n, s in shapes.items() if "past" in n and "encoder" not in n and len(s) >= 4)
    return next(pasts, (0, 0))[-2]


def _sample(model: Model, name: str, shapes: Shapes, random: np.random.Generator) -> Any:
    layout: Layout = model.graph.inputs[name]
    if layout.container.startswith("optional"):
        return None
    if layout.container == "map":
        return {}
    dtype = np.dtype(np.float32) if layout.dtype is None else layout.dtype
    check_fits(shapes[name], dtype, f"the input '{name}'")
    array = np.asarray(_values(model, name, shapes, dtype, random), dtype)
    array = np.array(np.broadcast_to(array, shapes[name]), order="C")
    return [array] if layout.container else array


def _values(
    model: Model, name: str, shapes: Shapes, dtype: np.dtype[Any], random: np.random.Generator
) -> Array | float:
    shape, words = shapes[name], name.lower()
    if dtype.hasobject:
        return random.choice(_WORDS, shape)
    if (scaling := model.graph.quantisation.get(name)) and scaling.dtype == dtype:
        low, high = scaling.limits
        return scaling.zero_point if _STATE.search(name) else random.integers(low, high, shape)
    if SAMPLE_RATE.search(name):
        return _AUDIO_SAMPLES
    if _STATE.search(name) or re.search("beam_idx|token_type|segment|speaker|^sid$", words):
        return 0
    if dtype.kind == "b" or re.search("mask|speed|scale|temperature", words):
        return 1
    if is_float(dtype) or dtype.kind == "c":
        return random.random(shape, np.float32)  # positive, so that Log and Sqrt raise no alarm
    if _POSITIONS.search(name) and shape:
        return np.arange(shape[-1]) + _past_length(model.graph, shapes)
    if re.search("len(gth)?s?(_|$)", words):
        others = [s for n, s in shapes.items() if len(s) > 1 and not _STATE.search(n)]
        return max(others[0][1:]) if others else _TOKENS
    if re.search("size|shape", words) and shape[-1:] == (2,):
        return next((max(s[1:]) for s in shapes.values() if len(s) == 4), _IMAGE_SIDES[0])
    rows = _table_rows(model, name)
    if rows is None and not np.prod(shape) > 1:
        return 3  # a count of some kind, such as a loop's
    if rows is None:
        rows = 256 if dtype.itemsize == 1 and len(shape) > 2 else 8
    return random.integers(0, max(1, min(rows, _LARGEST_ID)), shape)


def _table_rows(model: Model, name: str) -> int | None:
    """The length of the shortest constant table that the input indexes."""
    graph, binder = model.graph, Binder(model)
    lengths, names = [], [name]
    for current in names:
        for node in graph.readers(current):
            kind = binder.kind_of(node)
            if kind in ("reshape", "cast", "unsqueeze", "squeeze", "transpose"):
                names += [output for output in node.outputs if output not in names]
            elif kind.startswith(("gather", "embed")):
                tables = (graph.constants.get(read) for read in node.inputs)
                lengths += [t.shape[0] for t in tables if t is not None and len(t.shape) > 1][:1]
    return min(lengths, default=None)
