"""Narrows a cause down among nodes whose tensors have no twin, by trying the other's constants.

A LayerNorm that is spelled out in nine nodes shares no tensor with a fused one, but it does share
its scale, its bias and its epsilon.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from opscope.engine.compare.difference import Difference
from opscope.engine.compare.metrics import logical, measure
from opscope.engine.compare.own_error import Span, redone
from opscope.engine.compare.pairs import Pairs
from opscope.engine.compare.sides import Run
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.values import is_float

_MOST_NODES, _MOST_TRIED = 32, 48  # each try runs all the nodes
_CURED = 0.02  # the share of the own error that may be left


def readers_of_guilty_constant(pairs: Pairs, found: Difference, span: Span) -> list[Node]:
    """Those of each constant whose replacement by one of the reference's cures the own error."""
    other = pairs.reference.side
    if not isinstance(other, Run) or len(span.nodes) > _MOST_NODES or found.own is None:
        return []
    twin, guilty = pairs.values(found.tensor)[1], set()
    theirs = list(_numbers(other, _makers(pairs, other, found.twin.name)))
    for name, value in islice(_replacements(pairs.run, span, theirs), _MOST_TRIED):
        result = redone(pairs, found.tensor, span, {name: value})
        if result is not None and measure(result, twin).overall < _CURED * min(
            found.own.overall, 1
        ):
            guilty.add(name)
    return [node for node in span.nodes if not guilty.isdisjoint(node.reads)]


def _makers(pairs: Pairs, other: Run, name: str) -> list[Node]:
    """The reference's nodes between this tensor and the nearest ones that have twins."""
    index, twins = other.graph_index, {twin.name for twin in pairs.twins.values()}
    names, nodes = [name], dict[int, Node]()
    for current in names:
        if (node := index.graph.producer(current)) and len(nodes) < _MOST_NODES:
            nodes[node.id] = node
            names += [x for x in index.data_inputs(node) if x not in twins and x not in names]
    return list(nodes.values())


def _float_constants(run: Run, nodes: list[Node]) -> dict[str, Any]:
    names = (name for node in nodes for name in node.reads if name in run.graph_index.static)
    values = {name: logical(run.stored(name)) for name in names}
    return {n: x for n, x in values.items() if isinstance(x, np.ndarray) and is_float(x.dtype)}


def _numbers(run: Run, nodes: list[Node]) -> Iterator[Any]:
    yield from _float_constants(run, nodes).values()
    for node in nodes:
        yield from (np.array(x) for x in node.attributes.values() if isinstance(x, float))


def _replacements(run: Run, span: Span, theirs: list[Any]) -> Iterator[tuple[str, Any]]:
    for name, ours in _float_constants(run, span.nodes).items():
        fitting = [x.reshape(ours.shape).astype(ours.dtype) for x in theirs if x.size == ours.size]
        yield from ((name, x) for x in fitting if not np.array_equal(x, ours))
