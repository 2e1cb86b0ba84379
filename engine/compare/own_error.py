"""Computes a tensor from the reference's inputs, which tells a culprit from its victims."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.compare.metrics import Errors, line_up, logical, measure, subtracted
from opscope.engine.compare.pairs import Pairs
from opscope.engine.compare.sides import as_operand
from opscope.engine.compare.tolerance import QUANTISED, ROUNDING, Tolerance, is_above_rounding
from opscope.engine.graph.node import Node
from opscope.engine.graph.scaling import Scaling
from opscope.engine.ops.core.values import NARROW_FLOATS, is_float

_MOST_NODES = 500
_FEW_FLIPPED = 0.1


class Span(NamedTuple):
    """The nodes that make a tensor of the nearest ones that have twins, which are its `sources`."""

    nodes: list[Node]
    sources: list[str]
    is_whole: bool = True


def span_of(pairs: Pairs, name: str, without: Collection[str] = ()) -> Span:
    """The twins of the tensors `without` do not count."""
    index = pairs.run.graph_index
    nodes: dict[int, Node] = {}
    sources, wanted, seen = [], [name], {name, ""}
    for current in wanted:
        producer = index.graph.producer(current)
        if current != name:
            is_fixed = current in index.static or current in index.sizes
            if is_fixed and current not in pairs.tainted:
                continue
            if producer is None or (current in pairs.twins and current not in without):
                sources.append(current)
                continue
        if producer is not None and len(nodes) < _MOST_NODES:
            nodes[producer.id] = producer
            wanted += [read for read in dict.fromkeys(producer.reads) if read not in seen]
            seen.update(producer.reads)
    ordered = sorted(nodes.values(), key=lambda node: index.graph.topology.rank[node.id])
    return Span(ordered, sources, len(nodes) < _MOST_NODES)


def redone(pairs: Pairs, name: str, span: Span, constants: Mapping[str, Any] | None = None) -> Any:
    """The tensor's real values if its sources held their twins'. None if that cannot be run.

    `constants` replace the model's own.
    """
    if pairs.tainted.isdisjoint(span.sources) and not constants:
        return pairs.ours(name)
    given = _reference_operands(pairs, span.sources) if span.is_whole else None
    return None if given is None else _computed(pairs, name, span, {**given, **(constants or {})})


def own_errors(pairs: Pairs, name: str, span: Span) -> Errors | None:
    value = redone(pairs, name, span)
    if value is None:
        return None
    twin = pairs.values(name)[1]
    if (scaling := _kept_scaling(pairs, name, span)) and twin.shape == value.shape:
        twin = scaling.real_values(scaling.codes(logical(twin)))
    return measure(value, twin)


def _kept_scaling(pairs: Pairs, name: str, span: Span) -> Scaling | None:
    """If the nodes only hand on codes. What those cannot hold was lost before them."""
    index = pairs.run.graph_index
    own, *others = (index.graph.quantisation.get(each) for each in (name, *span.sources))
    if own is None or not own.is_per_tensor or not others:
        return None
    bindings = map(index.analysis.binder.try_bind, span.nodes)
    is_moved = all(binding and binding.op.keeps_scale for binding in bindings)
    is_same = all(x and (x.scale, x.zero_point) == (own.scale, own.zero_point) for x in others)
    return own if is_moved and is_same else None


def flips_few_codes(pairs: Pairs, name: str) -> bool:
    """Whether both sides hold it as codes, and its own error is one step in a few of them."""
    index, reference, twin = pairs.run.graph_index, pairs.reference, pairs.twin_name(name)
    scaling = index.graph.quantisation.get(name) or reference.graph_index.graph.quantisation.get(
        twin
    )
    if scaling is None or {index.precision[name], reference.precision(twin)} != {QUANTISED}:
        return False
    value = logical(redone(pairs, name, span_of(pairs, name)))
    if (difference := subtracted(value, logical(pairs.values(name)[1]))) is None:
        return False
    steps = np.abs(difference) / scaling.scales.min()
    return bool(steps.max() < 1.5 and (steps > 0.75).sum() <= max(1, _FEW_FLIPPED * steps.size))


def stands_out(pairs: Pairs, name: str, span: Span, own: Errors | None) -> bool:
    """Whether an own error is far above what rounding does to these nodes.

    Sums that cancel magnify rounding without bound. So a large error is also held against what
    the nodes make of inputs that are off in their last bits.
    """
    precision = pairs.precision(name)
    if own is None or not is_above_rounding(own, precision):
        return False
    rounding = ROUNDING[precision]
    if not rounding.jitter or own.overall > 0.5 or not span.is_whole:
        return True
    given = _reference_operands(pairs, span.sources) or {}
    chance = np.random.default_rng(0)
    jittered = {key: _jittered(value, rounding.jitter, chance) for key, value in given.items()}
    value = _computed(pairs, name, span, jittered) if given else None
    noise = Errors() if value is None else measure(value, redone(pairs, name, span))
    if noise.nonfinite or noise.mismatch:
        return True
    is_local = Tolerance().exceeded(own, precision) and own.absolute > 8 * noise.absolute
    return is_local or own.overall > rounding.margin * noise.overall


def _jittered(value: Any, amount: float, chance: np.random.Generator) -> Any:
    value = logical(value)
    if not isinstance(value, np.ndarray) or not is_float(value.dtype):
        return value
    factors = 1 + chance.uniform(-amount, amount, value.shape)
    return np.asarray(value.astype(np.float64) * factors).astype(value.dtype)


def _computed(pairs: Pairs, name: str, span: Span, given: Mapping[str, Any]) -> Any:
    made = {output for node in span.nodes for output in node.outputs}
    scales = [x for x in pairs.differing_scales(name) if x not in made]
    given = {**(_reference_operands(pairs, scales) or {}), **given}
    return pairs.run.recomputed(name, span.nodes, given)


def _codes_of_twin(pairs: Pairs, name: str, stored: Any) -> Any:
    """They go with the twin's scales. Coded anew with ours, they would fit neither side's."""
    if not pairs.differing_scales(name):
        return None
    codes = pairs.reference.side.stored(pairs.twin_name(name))
    return line_up(stored, codes) if getattr(codes, "dtype", None) == stored.dtype else None


def _reference_operands(pairs: Pairs, names: Iterable[str]) -> dict[str, Any] | None:
    """None if the two sides differ in the size of one."""
    run, given, overflows = pairs.run, {}, False
    for name in names:
        given[name] = stored = run.stored(name)
        if name not in pairs.tainted:
            continue
        ours, twin = pairs.values(name)
        if getattr(ours, "shape", None) != getattr(twin, "shape", None):
            return None
        dtype = getattr(stored, "dtype", None)
        if getattr(twin, "dtype", None) == dtype:
            given[name] = twin
            continue
        if (codes := _codes_of_twin(pairs, name, stored)) is not None:
            given[name] = codes
            continue
        given[name] = as_operand(run, name, twin := logical(twin))
        if dtype in NARROW_FLOATS and (np.isfinite(given[name]) != np.isfinite(twin)).any():
            given[name], overflows = twin.astype(np.float32), True
    if overflows:  # that happened before these nodes, so they get room for it
        narrow = (n for n, x in given.items() if getattr(x, "dtype", None) in NARROW_FLOATS)
        given |= {name: logical(given[name]).astype(np.float32) for name in narrow}
    return given
