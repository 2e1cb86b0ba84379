"""The two things that are compared: a run on our engine, or tensors that came from elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.real_values import find_quantisation
from opscope.engine.compare.graph_index import GraphIndex
from opscope.engine.compare.metrics import logical
from opscope.engine.errors import GraphError
from opscope.engine.feeds.conform import conform_feeds
from opscope.engine.graph.stored import Array
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.store import Store


class Side(Protocol):
    def stored(self, name: str) -> Any:
        """The value as it is held, which the caller must not change."""


class Run:
    """It advances only as far as it is asked to, so two runs go in step and need little memory.

    Mutable buffers start from their fillers, as they do in a runtime that has just loaded the file.
    """

    def __init__(self, analysis: Analysis, feeds: Mapping[str, Any], store: Store) -> None:
        self.analysis, self.feeds = analysis, conform_feeds(analysis.graph, feeds)
        self.graph_index = GraphIndex(analysis, self.feeds)
        self.on_step: Callable[[], None] = lambda: None
        options = RunOptions(faults=self.graph_index.analysis.faults)
        self.machine = Machine(
            analysis.model, analysis.binder, store, MutableBuffers(), self.feeds, options
        )

    def stored(self, name: str) -> Any:
        machine = self.machine
        if name in machine.root.graph.topology.producer:
            while name not in machine.root.slots and machine.node is not None:
                self.on_step()
                machine.step()
        return machine.value(machine.slot(name, machine.root))


class Dump:
    """Tensors of the run's own model. What it lacks, such as a constant scale, the run supplies."""

    def __init__(self, arrays: Mapping[str, Array], run: Run) -> None:
        self._arrays, self._run = arrays, run

    def stored(self, name: str) -> Any:
        return self._arrays[name] if name in self._arrays else self._run.stored(name)


def real_values(graph_index: GraphIndex, side: Side, name: str, value: Any) -> Any:
    """What the codes of the indexed tensor stand for. Any other value comes back as it is."""
    dtype = getattr(value, "dtype", None)
    if dtype is None or dtype.kind in "fObc":
        return value
    coding = find_quantisation(graph_index.graph, name, graph_index.analysis.binder)
    if coding is None:
        return value
    try:
        return coding.real_values(logical(value), lambda source: logical(side.stored(source)))
    except GraphError:
        return value


def as_operand(run: Run, name: str, real: Any) -> Any:
    """Real values in the form that the run's own tensor has: its type, and coded if it is."""
    own, real = run.stored(name), logical(real)
    if not isinstance(real, np.ndarray):
        return real
    if own.dtype.kind in "iu" and real.dtype.kind == "f":
        codes = [np.full(own.shape, code, own.dtype) for code in (0, 1)]
        zero, one = (real_values(run.graph_index, run, name, code) for code in codes)
        limits = np.iinfo(own.dtype)
        real = np.rint((real - zero) / (one - zero)).clip(limits.min, limits.max)
    return np.ascontiguousarray(real, own.dtype).reshape(own.shape)
