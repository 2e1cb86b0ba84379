"""The two things that are compared: a run on our engine, or tensors that came from elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.real_values import find_quantisation
from opscope.engine.compare.graph_index import GraphIndex
from opscope.engine.compare.metrics import logical
from opscope.engine.compare.unfolding import Unfolding
from opscope.engine.compare.weights_budget import WeightsBudget
from opscope.engine.errors import GraphError, InternalError, RunError
from opscope.engine.feeds.conform import conform_feeds
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Array
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.result import Result
from opscope.engine.runtime.store import Store

_SCRATCH_SHARE = 8


class Side(Protocol):
    def stored(self, name: str) -> Any:
        """The value as it is held, which the caller must not change."""


class Run:
    """It advances only as far as it is asked to, so two runs go in step and need little memory.

    Mutable buffers start from their fillers, as they do in a runtime that has just loaded the file.
    """

    def __init__(self, analysis: Analysis, feeds: Mapping[str, Any], store: Store) -> None:
        self.analysis, self.feeds = analysis, conform_feeds(analysis.graph, feeds)
        self.on_step: Callable[[], None] = lambda: None
        self.loops: Mapping[int, int] = {}  # these three are as `Unfolding` gives them
        self.conditions: Sequence[str] = ()
        self._sources: Mapping[int, Node] = {}
        self._start(analysis, self.feeds, store)
        self.outer_index = self.graph_index  # it stays that of the model as it is

    def _start(self, analysis: Analysis, feeds: Mapping[str, Any], store: Store) -> None:
        self.graph_index = GraphIndex(analysis, feeds)
        options = RunOptions(faults=self.graph_index.analysis.faults)
        self.machine = Machine(
            analysis.model, analysis.binder, store, MutableBuffers(), feeds, options
        )
        inner = {graph for graph, _ in analysis.model.walk()} - {analysis.graph}
        held = [tensor for graph in inner for tensor in graph.constants.values()]
        self.weights = WeightsBudget([*self.graph_index.constants.values(), *held], store)

    def look_inside(self) -> None:
        """From now on its graph is flat, and so has the tensors of subgraphs and functions too."""
        index = self.graph_index
        if index is not self.outer_index or not any(map(index.bodies, index.nodes)):
            return
        try:
            flat = Unfolding(self.machine, self._before_step)
        except RunError:  # the comparison gets as far, and says so
            self.machine.reset()
            return
        self.loops, self.conditions, self._sources = flat.loops, flat.conditions, flat.sources
        analysis = Analysis(flat.model, self.analysis.binder.fork())
        self._start(analysis, {**self.feeds, **flat.feeds}, self.machine.store)

    def source(self, node: Node | None) -> Node:
        """The model's own node for one of the run's graph."""
        assert node is not None
        return self._sources.get(node.id, node)

    def stored(self, name: str) -> Any:
        machine = self.machine
        if name in machine.root.graph.topology.producer:
            while name not in machine.root.slots and machine.node is not None:
                self._before_step()
                machine.step()
        return machine.value(machine.slot(name, machine.root))

    def real(self, name: str, value: Any, read: Callable[[str], Any] | None = None) -> Any:
        """What the tensor's codes stand for. `read` gives the scales, if they are not its own."""
        return _decoded(self.graph_index, read or self.stored, name, value)

    def recomputed(self, name: str, nodes: Sequence[Node], given: Mapping[str, Any]) -> Any:
        """A tensor's real values from `run_part`, or None if those nodes fail on these operands."""
        try:
            for node, read in self.run_part(nodes, given):
                if name in node.outputs:
                    return self.real(name, read(name), read)
        except InternalError:
            raise
        except RunError:
            pass
        return None

    def run_part(
        self, nodes: Sequence[Node], given: Mapping[str, Any]
    ) -> Iterator[tuple[Node, Callable[[str], Any]]]:
        """Runs these nodes on the `given` tensors, and on the run's own for the rest.

        Yields each node once it has run, with a function that reads a tensor as it then is.
        """
        graph, store = self.graph_index.graph, self.machine.store
        part = Graph(by_id(nodes), constants=graph.constants)
        scratch = Store()
        scratch.context = store.context  # it holds the packed weights
        scratch.set_budget(max(1, store.budget // _SCRATCH_SHARE))
        model = replace(self.machine.model, graph=part)
        machine = Machine(model, self.machine.binder, scratch, MutableBuffers(), {}, RunOptions())
        root, bit = machine.root, scratch.root_bit("given")

        def read(name: str) -> Any:
            return machine.value(root.slots[name]) if name in root.slots else self.stored(name)

        root.slots.update((name, (Result((value,), bit), 0)) for name, value in given.items())
        while (node := root.node) is not None:
            for name in node.reads:
                if name and name not in root.slots and name not in graph.constants:
                    root.slots[name] = Result((self.stored(name),), bit), 0
            while root.node is node:
                self._before_step(machine)
                machine.step()
            yield node, read

    def _before_step(self, machine: Machine | None = None) -> None:
        self.on_step()
        frame = (machine or self.machine).frame
        if self.weights.is_tight and frame.position:
            scopes = [self.graph_index.constants, *(f.graph.constants for f in frame.stack())]
            names = frame.nodes[frame.position - 1].inputs
            self.weights.note_used(scope[n] for scope in scopes for n in names if n in scope)


class Dump:
    """Tensors of the run's own model. What it lacks, such as a constant scale, the run supplies."""

    def __init__(self, arrays: Mapping[str, Array], run: Run) -> None:
        self._arrays, self._run = arrays, run

    def stored(self, name: str) -> Any:
        return self._arrays[name] if name in self._arrays else self._run.stored(name)


def real_values(graph_index: GraphIndex, side: Side, name: str, value: Any) -> Any:
    """What the codes of the indexed tensor stand for. Any other value comes back as it is."""
    return _decoded(graph_index, side.stored, name, value)


def _decoded(graph_index: GraphIndex, read: Callable[[str], Any], name: str, value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    if dtype is None or dtype.kind in "fObc":
        return value
    coding = find_quantisation(graph_index.graph, name, graph_index.analysis.binder)
    if coding is None:
        borrowed = graph_index.borrowed_scales.get(name)
        return borrowed.real_values(logical(value)) if borrowed else value
    try:
        return coding.real_values(logical(value), lambda source: logical(read(source)))
    except GraphError:
        return value


def as_operand(run: Run, name: str, real: Any) -> Any:
    """Real values in the form that the run's own tensor has: its type, and coded if it is."""
    own, real = run.stored(name), logical(real)
    if not isinstance(real, np.ndarray):
        return real
    if own.dtype.kind in "iu" and real.dtype.kind == "f":
        codes = [np.full(own.shape, code, own.dtype) for code in (0, 1)]
        zero, one = (run.real(name, code) for code in codes)
        limits = np.iinfo(own.dtype)
        real = np.rint((real - zero) / (one - zero)).clip(limits.min, limits.max)
    return np.ascontiguousarray(real, own.dtype).reshape(own.shape)
