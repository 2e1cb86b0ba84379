"""Compiles a model for the sizes that it is fed, and keeps the programs for the next runs."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compiler.pipeline import compile_model
from opscope.engine.compiler.program import Program
from opscope.engine.compiler.rewriter import Options
from opscope.engine.compiler.stages import Compilation, CompileError, FaultySourceError
from opscope.engine.compiler.varying_sizes import Layouts, covers, generalised
from opscope.engine.errors import InternalError, UnsupportedError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Call
from opscope.engine.ops.core.context import Context
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.replay import Recorder
from opscope.engine.runtime.store import Store

_KEPT_PROGRAMS = 4  # each has a pool of its own
_MOST_COMPILATIONS = 12  # of one subgraph


def fed_layouts(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Layout]:
    declared = graph.inputs
    return {
        name: declared[name] if declared[name].container else Layout(value.dtype, value.shape)
        for name, value in feeds.items()
    }


def _sizes(feeds: Mapping[str, Any]) -> Hashable:
    """A feed that is no tensor goes by its declared layout."""
    return tuple(
        (name, value.dtype, value.shape) if isinstance(value, np.ndarray) else name
        for name, value in feeds.items()
    )


class _Programs:
    """Those of one graph. Folded constants and packed weights carry over from size to size.

    Sizes that come again get a program of their own, with all tensors in planned memory. Those that
    keep changing, as a growing cache's do, share one whose changing sizes are symbols.
    """

    def __init__(self, source: Analysis, make: Callable[[Compilation], Program]) -> None:
        self.source, self._make, self.options = source, make, Options()
        self.compilations = 0
        self._exact: dict[Hashable, Program] = {}
        self._general: list[tuple[Layouts, Program]] = []
        self._recent: deque[Hashable] = deque(maxlen=_KEPT_PROGRAMS)
        self._earlier: Layouts = {}

    def exact(self, feeds: Mapping[str, Any]) -> Program:
        if (program := self._exact.pop(key := _sizes(feeds), None)) is None:
            self._earlier = fed_layouts(self.source.graph, feeds)
            program = self._compiled(self._earlier)
        self._exact[key] = program
        if len(self._exact) > _KEPT_PROGRAMS:
            del self._exact[next(iter(self._exact))]
        return program

    def best(self, feeds: Mapping[str, Any]) -> Program:
        key = _sizes(feeds)
        is_new = key not in self._exact and key not in self._recent
        self._recent.append(key)
        are_tensors = is_new and all(isinstance(value, np.ndarray) for value in feeds.values())
        return (are_tensors and self._for_any_size(feeds)) or self.exact(feeds)

    def _for_any_size(self, feeds: Mapping[str, Any]) -> Program | None:
        for layouts, program in self._general:
            if covers(layouts, feeds):
                return program
        now = fed_layouts(self.source.graph, feeds)
        if (general := generalised(self._earlier, now)) is None:
            return None
        try:
            program = self._compiled(general)
        except CompileError:  # the graph may yet be sound at these very sizes
            return None
        self._earlier, self._general = now, [*self._general, (general, program)][-_KEPT_PROGRAMS:]
        return program

    def _compiled(self, inputs: Layouts) -> Program:
        self.compilations += 1
        return self._make(compile_model(self.source, inputs=inputs, options=self.options))


class Optimizer:
    """One thread owns it. It keeps the programs of one revision, and of that one's subgraphs."""

    def __init__(self, context: Context) -> None:
        self._store = Store()
        self._context = Recorder(context, small=0)
        self._main: _Programs | None = None
        self._bodies: dict[Hashable, _Programs] = {}

    def program(
        self, source: Analysis, feeds: Mapping[str, Any], batch_limited: bool = False
    ) -> Program:
        """For these very sizes. `feeds` have been conformed to the model's inputs."""
        return self._programs(source, batch_limited).exact(feeds)

    def _programs(self, source: Analysis, batch_limited: bool) -> _Programs:
        main = self._main
        if (
            main
            and main.source.model is source.model
            and main.options.batch_limited == batch_limited
        ):
            return main
        self._main, self._bodies = _Programs(source, self._make()), {}
        self._main.options.batch_limited = batch_limited
        self._main.options.folded = main.options.folded if main else {}  # an edit leaves most
        return self._main

    def _make(self) -> Callable[[Compilation], Program]:
        context, store = self._context, self._store
        run_body = partial(Optimizer._run_body, weakref.proxy(self))

        def make(compilation: Compilation) -> Program:
            store.pool.age()
            return Program(compilation, context, store, run_body)

        return make

    def _run_body(
        self,
        call: Call,
        constants: Mapping[str, Tensor],
        around: Mapping[str, Any],
        options: RunOptions,
    ) -> list[Any]:
        graph = call.graph
        feeds = {name: around[name] for name in graph.free_names if name in around}
        feeds.update(zip(graph.inputs, call.inputs, strict=False))
        if not all(isinstance(value, np.ndarray) for value in feeds.values()):
            raise UnsupportedError("only tensors are passed to a compiled subgraph")
        key = graph, *constants.values()
        if (programs := self._bodies.get(key)) is None:
            assert self._main is not None
            source, inputs = self._main.source, dict.fromkeys(feeds, Layout(None, None))
            whole = graph.with_fields(inputs=inputs, constants={**constants, **graph.constants})
            analysis = Analysis(replace(source.model, graph=whole), source.binder)
            programs = self._bodies[key] = _Programs(analysis, self._make())
        if programs.compilations > _MOST_COMPILATIONS:
            raise UnsupportedError("its sizes change too often for compiling to pay")
        outputs = programs.best(feeds).run(feeds, MutableBuffers(), options)
        return [outputs[name] for name in graph.outputs]

    def run(
        self,
        source: Analysis,
        mutable_buffers: MutableBuffers,
        feeds: Mapping[str, Any],
        options: RunOptions,
    ) -> dict[str, Any]:
        try:
            program = self._programs(source, options.batch_limit > 0).best(feeds)
            if program.fits(mutable_buffers):
                return program.run(feeds, mutable_buffers, options)
        except FaultySourceError as error:  # an ordinary run goes that far, and explains it
            options = replace(options, faults=error.faults)
        except InternalError:
            # Only a node of the file can be checked against its definition, so those go first.
            options = replace(options, faults=source.faults)
            Machine(source.model, source.binder, Store(), MutableBuffers(), feeds, options).finish()
            raise
        machine = Machine(source.model, source.binder, self._store, mutable_buffers, feeds, options)
        machine.finish()
        return machine.outputs()
