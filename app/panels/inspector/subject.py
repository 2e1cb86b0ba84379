"""Looks up what the Inspector shows. It runs on a worker, as some of it walks the whole graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from opscope.app.marks import Selection
from opscope.app.panels.inspector.provenance import Provenance
from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.problem import Problem
from opscope.engine.analysis.program_node import describe, locate
from opscope.engine.dialects.base import OpSpec
from opscope.engine.dialects.registry import spec_of
from opscope.engine.errors import OpscopeError
from opscope.engine.formats.files.on_disk import check_weights
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Constant
from opscope.engine.runtime.statistics import Statistics, statistics_of
from opscope.engine.session import Snapshot

_MOST_SURVEYED, _MOST_CONSTANTS = 1 << 22, 12  # elements and inputs; a page must come at once


class Subject(NamedTuple):
    """A node, a tensor or, with neither, the model. `scope` is the graph that holds it."""

    scope: Analysis
    node: Node | None = None
    tensor: str | None = None
    spec: OpSpec | None = None
    description: dict[str, Any] | None = None
    problems: tuple[Problem, ...] = ()
    provenance: Provenance | None = None
    stored: Mapping[str, Statistics] = {}  # of the constants that the page names


def look_up(snapshot: Snapshot, selection: Selection, kernel: str) -> Subject:
    analysis, name = snapshot.analysis, selection.tensor
    if name is not None:
        scope = next((s for s in analysis.nested() if s.graph.defines(name)), None)
        if scope is None:
            return Subject(analysis)
        is_source = scope.graph.producer(name) is None
        description = describe(scope, name) if is_source else None
        return Subject(scope, None, name, None, description, stored=_survey(scope, [name]))
    nodes = snapshot.model.walk() if len(selection.nodes) == 1 else ()
    node = next((node for _, node in nodes if node.id == selection.nodes[0]), None)
    if node is None:
        return Subject(analysis)
    scope, _ = locate(analysis, node.label)
    problems = tuple(problem for problem in snapshot.problems if problem.node == node.label)
    description = describe(analysis, node.label, kernel)
    provenance = Provenance.of(scope.graph, node, snapshot.path.parent if snapshot.path else None)
    spec, stored = spec_of(node, snapshot.model), _survey(scope, node.inputs[:_MOST_CONSTANTS])
    return Subject(scope, node, None, spec, description, problems, provenance, stored)


def _survey(scope: Analysis, names: Sequence[str]) -> dict[str, Statistics]:
    found = {}
    with suppress(OpscopeError):  # the Problems panel reports missing weights
        check_weights(scope.model)
        for name in names:
            producer = scope.graph.producer(name)
            binding = producer and scope.binder.try_bind(producer)
            op = binding.op if binding else None
            tensor = op.tensor if isinstance(op, Constant) else scope.graph.constants.get(name)
            if tensor is not None and tensor.size <= _MOST_SURVEYED:
                found[name] = statistics_of(tensor.array)
    return found
