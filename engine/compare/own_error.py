"""Computes a tensor from the reference's inputs, which tells a culprit from its victims."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from opscope.engine.compare.sides import Run
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.node import Node
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.result import Result
from opscope.engine.runtime.store import Store

_MOST_NODES = 500


def recompute(
    run: Run,
    name: str,
    matched: Collection[str],
    tainted: Collection[str],
    reference: Callable[[str], Any],
) -> Any:
    """The tensor, computed from the nearest `matched` tensors with the reference's values in them.

    `tainted` holds the tensors that differ, or that come unmatched from one that does; the rest
    keep the run's own values. None if the matched tensors are too far back.
    """
    graph = run.analysis.graph
    nodes: dict[int, Node] = {}
    feeds: dict[str, Any] = {}
    wanted = [name]
    for current in wanted:
        producer = graph.producer(current)
        if current != name and current in tainted and current in matched:
            feeds[current] = reference(current)
        elif producer is None or (current != name and current not in tainted):
            if current not in graph.constants:
                feeds[current] = run.stored(current)
        elif producer.id not in nodes:
            nodes[producer.id] = producer
            wanted += [read for read in producer.reads if read and read not in wanted]
            if len(nodes) > _MOST_NODES:
                return None
    ordered = sorted(nodes.values(), key=lambda node: graph.topology.rank[node.id])
    part = Graph(by_id(ordered), outputs=(name,), constants=graph.constants)
    scratch = Store()
    scratch.context = run.machine.store.context  # it holds the packed weights
    model = replace(run.analysis.model, graph=part)
    machine = Machine(model, run.analysis.binder, scratch, MutableBuffers(), {}, RunOptions())
    for fed, value in feeds.items():
        machine.root.slots[fed] = Result((value,), scratch.root_bit("reference")), 0
    while machine.node is not None:
        run.on_step()
        machine.step()
    return machine.value(machine.slot(name))
