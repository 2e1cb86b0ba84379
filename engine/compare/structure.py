"""The structural diff: how to get from the reference graph to the one in hand."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.analysis.real_values import find_quantisation
from opscope.engine.compare.graph_index import GraphIndex
from opscope.engine.compare.metrics import Errors, measure
from opscope.engine.compare.node_matching import NodeMatch, pair_names
from opscope.engine.compare.weight_prints import takes_channels_last, usual_order
from opscope.engine.compare.weights_budget import release
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor

_LARGE = 1 << 20  # elements
_FEW = 4  # values that are worth spelling out
_MOST_ITEMS = 8  # of an attribute, likewise


class Change(NamedTuple):
    """`kind` is added, removed, rewired, type, attribute or weight.

    `node_id` is where it shows in the first graph; for a removed node, that is its nearest
    ancestor there. `amount` is a weight's relative error.
    """

    kind: str
    node: str
    node_id: int | None
    detail: str
    amount: float | None = None

    def to_json(self) -> dict[str, Any]:
        amount = self.amount if self.amount is None or np.isfinite(self.amount) else None
        return {"kind": self.kind, "node": self.node, "detail": self.detail, "amount": amount}


def structural_diff(match: NodeMatch) -> list[Change]:
    changes: list[Change] = []
    for node in match.first.nodes:
        twin = match.pairs.get(node.id)
        added = "added", f"{node.type}, which the reference lacks", None
        for kind, detail, amount in _differences(match, node, twin) if twin else [added]:
            changes.append(Change(kind, node.label, node.id, detail, amount))
        if twin:
            changes += _inner_changes(match, node, twin)
    places: dict[int, int | None] = {twin.id: node_id for node_id, twin in match.pairs.items()}
    for node in match.second.nodes:
        if node.id not in match.taken:
            before = (places.get(i) for i in match.second.graph.topology.dependencies[node.id])
            places[node.id] = next(filter(None, before), None)
            detail = f"{node.type}, which only the reference has"
            changes.append(Change("removed", node.label, places[node.id], detail))
    return list(dict.fromkeys(changes))  # each call of a function gives the same ones


def _inner_changes(match: NodeMatch, node: Node, twin: Node) -> Iterator[Change]:
    ours, theirs = match.first.bodies(node), match.second.bodies(twin)
    for name, other in pair_names(list(ours), list(theirs)).items():
        inner = NodeMatch(match.first.inside(ours[name]), match.second.inside(theirs[other]))
        for change in structural_diff(inner):
            yield change._replace(node_id=change.node_id or node.id)


def _differences(
    match: NodeMatch, node: Node, twin: Node
) -> Iterator[tuple[str, str, float | None]]:
    if node.op.dialect == twin.op.dialect and node.type != twin.type:
        yield "type", f"{twin.type} → {node.type}", None
    elif node.op.dialect == twin.op.dialect:
        for name in dict.fromkeys([*node.attributes, *twin.attributes]):
            now, was = node.attributes.get(name), twin.attributes.get(name)
            if isinstance(now, Tensor) and isinstance(was, Tensor):
                yield from _weight_change(name, _contents(now), _contents(was))
            elif not _same(now, was):
                yield "attribute", f"{name}: {_attribute_change(was, now)}", None
    ours, theirs = match.first.data_inputs(node), match.second.data_inputs(twin)
    here = [_source(match.first, name, match.pairs) for name in ours]
    there = [_source(match.second, name, match.taken) for name in theirs]
    if len(here) != len(there) or not all(map(match.adjacent, here, there)):
        yield "rewired", f"reads {', '.join(ours)} in place of {', '.join(theirs)}", None
    kind = match.first.kind(node)
    if kind == match.second.kind(twin) and not (
        kind == "quantiser" and match.first.is_static(node)
    ):
        weights, others = _static_operands(match.first, node), _static_operands(match.second, twin)
        is_last = takes_channels_last(match.first)
        is_turned = is_last != takes_channels_last(match.second)
        if is_turned:
            weights.pop("setting", None)  # sizes and axes, which each side has in its own order
        if is_turned and match.first.is_static(node):
            weights = {}  # only the layer that reads them knows their order
        for role, names in weights.items():
            for name, other in zip(names, others.get(role, ()), strict=False):
                now, was = _weight(match.first, name), _weight(match.second, other)
                if is_turned and now is not None and was is not None:
                    now, was = _turned(kind, now, was) if is_last else _turned(kind, was, now)[::-1]
                yield from _weight_change(name, now, was)
        for index, each in ((match.first, node), (match.second, twin)):
            if (tensor := index.weights(each)) is not None and tensor.size > _LARGE:
                release([tensor])


def _turned(kind: str, last: Array, first: Array) -> tuple[Array, Array]:
    """Weights with their channels last, in the order of the others. A matrix may lie either way."""
    last = last.transpose(usual_order(kind, last.shape))
    if kind == "matmul" and last.ndim == 2 and last.shape == first.shape == last.T.shape:
        last = min(last, last.T, key=lambda each: measure(each, first).overall)
    return last, first


def _static_operands(graph_index: GraphIndex, node: Node) -> dict[str, list[str]]:
    """By their role, since a quantised or fused form has them in other slots."""
    binding = graph_index.analysis.binder.try_bind(node)
    found: dict[str, list[str]] = {}
    for slot, name in enumerate(binding.operands if binding else node.inputs):
        if isinstance(name, str) and name in graph_index.static:
            found.setdefault(binding.op.role(slot) if binding else "data", []).append(name)
    return found


def _source(graph_index: GraphIndex, name: str, paired: Collection[int]) -> str:
    """Looks past a node that only one side has: that is listed itself, and rewires nothing."""
    for _ in graph_index.nodes:
        producer = graph_index.graph.producer(name)
        if producer is None or producer.id in paired or not graph_index.data_inputs(producer):
            break
        name = graph_index.data_inputs(producer)[0]
    return name


def _contents(tensor: Tensor) -> Array | None:
    try:
        return tensor.array
    except OpscopeError:  # the run reports a missing file, where it needs it
        return None


def _weight(graph_index: GraphIndex, name: str) -> Array | None:
    """A constant's real values, as they reach the node that reads them."""
    graph, constants = graph_index.graph, graph_index.constants
    producer = None if name in constants else graph.producer(name)
    if producer and graph_index.kind(producer) in ("quantiser", "cast"):
        name = producer.inputs[0]
    codes = _contents(constants[name]) if name in constants else None
    if codes is None or codes.dtype.kind == "f":
        return codes
    coding = find_quantisation(graph, name, graph_index.analysis.binder)
    if coding is None or not all(source in constants for source in coding.sources):
        return codes
    try:
        return coding.real_values(codes, lambda source: constants[source].array)
    except OpscopeError:
        return codes


def _weight_change(
    name: str, now: Array | None, was: Array | None
) -> Iterator[tuple[str, str, float]]:
    if now is None or was is None or now is was:
        return
    if now.shape != was.shape and now.size == was.size:
        was = was.T if was.T.shape == now.shape else was.reshape(now.shape)
    errors: Errors = measure(now, was)
    if errors.is_zero:
        return
    if max(now.size, was.size) <= _FEW:
        how = _values_change(was, now)
    else:
        how = errors.mismatch or f"by up to {errors.absolute:.3g} ({100 * errors.relative:.3g}%)"
        how += f", and NaN or Inf differ in {errors.nonfinite:,}" if errors.nonfinite else ""
    yield "weight", f"{name}: {how}", errors.relative


def _values_change(was: Array, now: Array) -> str:
    """Each type prints its shortest digits, so 1e-05 reads alike in two that round it apart."""
    if was.dtype == now.dtype or object in (was.dtype, now.dtype):
        return f"{_listed(map(str, was.flat))} → {_listed(map(str, now.flat))}"
    for digits in range(4, 18):
        old, new = (_listed(f"{x:.{digits}g}" for x in a.ravel().tolist()) for a in (was, now))
        if old != new:
            break
    return f"{old} {type_name(was.dtype)} → {new} {type_name(now.dtype)}"


def _attribute_change(was: Any, now: Any) -> str:
    """Of two long lists, the first items that differ."""
    if isinstance(was, tuple) and isinstance(now, tuple) and len(was) == len(now) > _MOST_ITEMS:
        places = [i for i in range(len(was)) if not _same(was[i], now[i])]
        listed = ", ".join(f"[{i}] {_shown(was[i])} → {_shown(now[i])}" for i in places[:_FEW])
        return listed + f" and {len(places) - _FEW:,} more" * (len(places) > _FEW)
    return f"{_shown(was)} → {_shown(now)}"


def _listed(texts: Iterable[str]) -> str:
    return f"[{', '.join(texts)}]"


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{len(value):,} values" if len(value) > _MOST_ITEMS else _listed(map(_shown, value))
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            single = np.float32(value)  # files hold float32, and 0.1 should read as 0.1
        return str(single if float(single) == value else value)
    return "unset" if value is None else str(value)[:80]


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return measure(_contents(a), _contents(b)).is_zero
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b or repr(a) == repr(b))  # NaN is itself
