"""The batch repair of the first release, which is no longer offered.

Users' scripts and recovery records name it by its title, and must keep giving the same model.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from opscope.engine.analysis.blame import Blame, is_constant, trace_blame
from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.invalidate import invalidate
from opscope.engine.analysis.problem import Repair
from opscope.engine.analysis.repairs import fresh_name
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.shape.shaping import Reshape

_OPENING = "Let the batch through: reshape to "


class _Unpinned(NamedTuple):
    analysis: Analysis
    target: list[int]


def released_repair(analysis: Analysis, title: str) -> Repair | None:
    for node_id, state in analysis.states.items():
        if state.error and title.startswith(_OPENING):
            node = analysis.graph.nodes[node_id]
            found = _try_candidates(analysis, node, trace_blame(analysis, node, state.error))
            if found and title == f"{_OPENING}{found.target}":
                return Repair(title, _unpin_all)
    return None


def _unpin_all(model: Model) -> Model:
    """An exporter that pins one Reshape pins them all, and each error hides the next."""
    analysis = Analysis(model)
    analysis.settle_in_place()
    hopeless: set[int] = set()
    for _ in model.graph.nodes:
        errors = ((i, s.error) for i, s in analysis.states.items() if s.error and i not in hopeless)
        node_id, error = next(errors, (0, None))
        if error is None:
            break
        node = analysis.graph.nodes[node_id]
        if found := _try_candidates(analysis, node, trace_blame(analysis, node, error)):
            analysis = found.analysis
            analysis.settle_in_place()
        else:
            hopeless.add(node_id)
    return analysis.model


def _try_candidates(analysis: Analysis, failed: Node, blame: Blame) -> _Unpinned | None:
    batches = {
        layout.shape[0] for layout in analysis.graph.required_inputs.values() if layout.shape
    }
    for node in (failed, *blame.sizing.values()):
        binding = analysis.binder.try_bind(node)
        if not binding or not isinstance(binding.op, Reshape):
            continue
        name = binding.operands[1]
        if not isinstance(name, str) or not is_constant(analysis, name):
            continue
        data, target = analysis.operand_facts(binding)[:2]
        if not data or not target or not target.is_numeric or not data.layout.shape:
            continue
        for batch in (size for size in batches if isinstance(size, int)):
            for sizes in _targets(data, [int(size) for size in target.numbers()], batch):
                model = _retarget(analysis, node, name, Tensor.of(sizes, target.dtype))
                trial, _ = invalidate(analysis, model, settle=False)
                trial.settle_in_place([failed.id])
                state = trial.states[failed.id]
                if not state.error and state.blocked_by is None:
                    return _Unpinned(trial, sizes)
    return None


def _targets(data: Fact, target: list[int], batch: int) -> Iterator[list[int]]:
    """Targets that differ from this one only in letting the batch vary."""
    count = data.layout.element_count
    if not target or not isinstance(count, int):
        return
    first, *rest = target
    rest_fits = -1 in rest or math.prod(rest) * batch == count
    if first > 0 and first != batch == data.shape[0] and (first == 1 or rest_fits):
        yield [0, *rest]  # 0 copies the input's size
    if min(target) > 0 and math.prod(target) * batch == count:
        # The batch is the target's 1 or, as in a channel shuffle, a factor of its first size.
        axis = target.index(1) if 1 in target[:2] else 0
        yield [*target[:axis], -1, *target[axis + 1 :]]
    if first == 1 and rest.count(-1) == 1 and batch != data.shape[0]:
        yield [batch, *rest]


def _retarget(analysis: Analysis, node: Node, name: str, target: Tensor) -> Model:
    graph = analysis.graph
    if len(graph.readers(name)) > 1 or name in graph.outputs:
        own = fresh_name(name, set(analysis.facts))
        inputs = tuple(own if read == name else read for read in node.inputs)
        graph = graph.with_fields(constants={**graph.constants, own: target})
        graph = graph.with_nodes([replace(node, inputs=inputs)])
    elif holder := graph.producer(name):
        graph = graph.with_nodes([replace(holder, attributes={"value": target})])
    else:
        graph = graph.with_fields(constants={**graph.constants, name: target})
    return replace(analysis.model, graph=graph)
