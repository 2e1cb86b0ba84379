"""Lays out what a run did inside If, Loop, Scan and functions as one flat graph.

A branch that was taken and a function's body replace their caller. A loop stays, and its last
iteration stands beside it, fed with the values that this iteration got.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import new_token
from opscope.engine.runtime.frame import Frame
from opscope.engine.runtime.machine import Machine


class Unfolding:
    """It runs the machine to its end, and raises `RunError` if that fails.

    By the ids of the flat graph, `sources` gives the model's own node, and `loops` the loop that a
    node stands beside. `conditions` are the tensors that chose the branches.
    """

    def __init__(self, machine: Machine, on_step: Callable[[], None]) -> None:
        self._machine, graph = machine, machine.model.graph
        self.feeds: dict[str, Any] = {}
        self.sources: dict[int, Node] = {}
        self.loops: dict[int, int] = {}
        self.conditions: list[str] = []
        self._nodes: list[Node] = []
        self._constants = dict(graph.constants)
        self._names = {*graph.inputs, *graph.constants, *graph.topology.producer}
        self._calls: dict[tuple[int, ...], Frame] = {}  # the latest, by the ids of its callers
        while machine.node is not None:
            on_step()
            machine.step(enter=True)
            self._calls[machine.frame.path[::2]] = machine.frame
        self._add_frame(machine.root, {}, None)
        fed = {name: Fact.of_value(value).layout for name, value in self.feeds.items()}
        flat = graph.with_fields(
            nodes=by_id(self._nodes), constants=self._constants, inputs={**graph.inputs, **fed}
        )
        self.model: Model = replace(machine.model, graph=flat)
        del self._calls, self._machine

    def _add_frame(self, frame: Frame, names: Mapping[str, str], loop: int | None) -> None:
        for node in frame.nodes:
            flat = _renamed(node, names)
            flat = replace(flat, id=new_token()) if flat.id in self.sources else flat
            call = self._calls.get((*frame.path[::2], node.id))
            if call is not None and call.parent is frame:
                kind = self._machine.binder.kind_of(node)
                if kind not in ("loop", "scan") and _hands_on(frame, node, call):
                    ends = dict(zip(call.graph.outputs, flat.outputs, strict=True))
                    self.conditions += flat.inputs[: kind == "if"]
                    self._add_frame(call, self._inner_names(node, call, names, ends), loop)
                    continue
                self._add_frame(call, self._inner_names(node, call, names, {}), loop or flat.id)
            self._nodes.append(flat)
            self.sources[flat.id] = node
            if loop is not None:
                self.loops[flat.id] = loop

    def _inner_names(
        self, caller: Node, call: Frame, outer: Mapping[str, str], ends: Mapping[str, str]
    ) -> dict[str, str]:
        machine, body, names = self._machine, call.graph, dict(outer)
        given = {machine.slot(n, call.parent): outer.get(n, n) for n in caller.inputs if n}
        for name in (*body.constants, *body.topology.producer):
            names[name] = ends.get(name) or self._unused(caller, name)
        self._constants.update((names[name], tensor) for name, tensor in body.constants.items())
        for name in body.required_inputs:
            slot = call.slots.get(name)
            if slot in given:
                names[name] = given[slot]
            elif slot is None or machine.value(slot) is None:
                names[name] = ""
            else:
                names[name] = self._unused(caller, name)
                self.feeds[names[name]] = machine.own_copy(slot)
        return names

    def _unused(self, caller: Node, name: str) -> str:
        while name in self._names:
            name = f"{caller.label}/{name}"
        self._names.add(name)
        return name


def _hands_on(frame: Frame, node: Node, call: Frame) -> bool:
    """Whether the node's outputs are just what the nodes of its one call made."""
    ends = call.graph.outputs
    is_made = all(map(call.graph.producer, ends)) and len(set(ends)) == len(ends)
    is_only = call.path[-1] == 0 and frame.results[node.id].forwards is not None
    return is_made and is_only and len(ends) == len(node.outputs)


def _renamed(node: Node, names: Mapping[str, str]) -> Node:
    if all(names.get(name, name) == name for name in (*node.reads, *node.outputs)):
        return node
    return replace(
        node,
        inputs=tuple(names.get(name, name) for name in node.inputs),
        outputs=tuple(names.get(name, name) for name in node.outputs),
        subgraphs={key: _with_captures(graph, names) for key, graph in node.subgraphs.items()},
    )


def _with_captures(graph: Graph, names: Mapping[str, str]) -> Graph:
    free = {name: names[name] for name in graph.free_names if name in names}
    nodes = by_id(_renamed(node, free) for node in graph.nodes.values())
    return graph.with_fields(nodes=nodes, outputs=tuple(free.get(n, n) for n in graph.outputs))
