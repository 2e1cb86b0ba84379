"""Checks after each pass that the graph is sound and still means the same shapes."""

from __future__ import annotations

from collections import Counter

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compiler.stages import Stage
from opscope.engine.graph.dims import differ
from opscope.engine.graph.layout import Layout


def first_fault(analysis: Analysis) -> str:
    graph = analysis.graph
    for node_id, state in analysis.states.items():
        if state.error:
            return f"node '{graph.nodes[node_id].label}': {state.error}"
    for name in graph.outputs:
        if not graph.defines(name):
            return f"nothing produces the output '{name}'"
    written = Counter(name for node in graph.nodes.values() for name in node.outputs if name)
    for name, count in written.items():
        if count > 1 or name in graph.constants or name in graph.inputs:
            return f"'{name}' is defined more than once"
    return ""


def verify(source: Stage, stage: Stage) -> str:
    """What is wrong with a stage; empty if nothing is."""
    graph = stage.model.graph
    if fault := first_fault(stage.analysis):
        return fault
    if graph.outputs != source.model.graph.outputs or graph.inputs != source.model.graph.inputs:
        return "the inputs or the outputs have changed"
    if not graph.topology.is_sorted:
        return "the nodes are out of order"
    for name, original in stage.tensors.items():
        now, before = stage.analysis.facts[name].layout, source.analysis.facts[original].layout
        if _contradict(now, before):
            return f"'{name}' was {before} and is now {now}"
    return ""


def _contradict(a: Layout, b: Layout) -> bool:
    if a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
        return True
    if a.shape is None or b.shape is None:
        return False
    return len(a.shape) != len(b.shape) or any(map(differ, a.shape, b.shape))
