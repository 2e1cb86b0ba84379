"""Decides which nodes of a float conversion are narrow, so that few Casts stand between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Set
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from opscope.engine.dialects.onnx.narrow_forms import NarrowPorts
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node
from opscope.engine.precision.preparing import Prepared, fixed_constant
from opscope.engine.precision.types import FLOAT32

_WIDE, _NARROW = ("wide",), ("narrow",)
_COUNTS = (np.dtype(np.int32), np.dtype(np.int64))


class Sides:
    """`computing` nodes are narrow unless they are kept. Those that only move data go either way.

    Arithmetic on sizes and positions is neither. A narrow float counts exactly only up to 2,048 or
    256, so a test on short inputs would not show what it does to long ones.
    """

    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        self.ports: dict[int, NarrowPorts] = {}
        self.computing: dict[str, Node] = {}
        self._moving: dict[int, Node] = {}
        # For each float32 tensor, the nodes that could make or read it narrow; None for any other.
        self._pins: dict[Hashable, list[Node | None]] = defaultdict(list)
        self._with_constants: set[str] = set()
        self._visit((prepared.model.graph,), set())

    def narrow_ids(self, kept: Set[str]) -> set[int]:
        narrow = {node.id for label, node in self.computing.items() if label not in kept}
        free = {i for i, node in self._moving.items() if node.label not in kept}
        # A tensor costs one Cast if it has nodes on both sides, which makes this a minimum cut.
        network = nx.DiGraph()
        network.add_nodes_from((_WIDE, _NARROW))
        for index, pins in enumerate(self._pins.values()):
            ids = {node.id if node else 0 for node in pins}
            if len(ids) > 1 and not free.isdisjoint(ids):
                network.add_edge(("in", index), ("out", index), capacity=1)
                for i in ids:
                    end = i if i in free else _NARROW if i in narrow else _WIDE
                    network.add_edges_from([(end, ("in", index)), (("out", index), end)])
        # Of equal cuts it gives the least to the second side, so nothing is rounded in vain.
        _, (_, chosen) = nx.minimum_cut(network, _WIDE, _NARROW)
        return narrow | (free & chosen)

    @cached_property
    def neighbours(self) -> dict[str, frozenset[str]]:
        """For each node that has no float constant and touches only computing nodes, those.

        While they are all narrow, its values are rounded whether it is kept or not.
        """
        found: dict[str, set[str]] = defaultdict(set)
        others = set(self._with_constants)
        for pins in self._pins.values():
            labels = {node.label for node in pins if node}
            if None in pins or not labels <= self.computing.keys():
                others |= labels
            for label in labels:
                found[label] |= labels
        return {label: frozenset(x - {label}) for label, x in found.items() if label not in others}

    def _visit(self, graphs: tuple[Graph, ...], counted: set[str]) -> None:
        prepared, graph = self._prepared, graphs[0]
        for name in (*graph.inputs, *graph.outputs):
            self._pin(graphs, name, None)
        for node in graph.sorted_nodes():
            op = prepared.op(node)
            if op.reads_sizes_only:
                continue
            ports = None if self._counts(node, graphs, counted) else prepared.ports(node)
            if ports:
                self.ports[node.id] = ports
                if op.moves_data or not ports.inputs:
                    self._moving[node.id] = node
                else:
                    self.computing[node.label] = node
            sides = zip((node.inputs, node.outputs), ports or ((), ()), strict=True)
            for names, slots in sides:
                for slot, name in enumerate(names):
                    if prepared.dtype(node, name) == FLOAT32:
                        self._pin(graphs, name, node if slot in slots else None)
            for inner in node.subgraphs.values():
                self._visit((inner, *graphs), set(counted))

    def _pin(self, graphs: tuple[Graph, ...], name: str, node: Node | None) -> None:
        if fixed_constant(graphs, name) is None:  # a constant is stored in the type that is wanted
            home: Any = next((graph for graph in graphs if graph.defines(name)), None)
            self._pins[id(home), name].append(node)
        elif node:
            self._with_constants.add(node.label)

    def _counts(self, node: Node, graphs: tuple[Graph, ...], counted: set[str]) -> bool:
        """Whether it works on nothing but whole numbers that were made floats, and constants."""
        prepared, op = self._prepared, self._prepared.op(node)
        if op.kind == "cast" and prepared.dtype(node, node.inputs[0]) in _COUNTS:
            counts = True
        else:
            floats = [name for name in node.inputs if prepared.dtype(node, name) == FLOAT32]
            varying = [name for name in floats if fixed_constant(graphs, name) is None]
            has_weights = any(
                op.role(slot) == "weights" and name in floats and name not in varying
                for slot, name in enumerate(node.inputs)
            )
            counts = bool(varying) and counted.issuperset(varying) and not has_weights
        if counts:
            counted.update(node.outputs)
        return counts
