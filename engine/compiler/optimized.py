"""Compiles a model for the sizes that it is fed, and keeps the programs for the next runs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compiler.pipeline import compile_model
from opscope.engine.compiler.program import Program
from opscope.engine.compiler.rewriter import Options
from opscope.engine.compiler.stages import FaultySourceError
from opscope.engine.errors import InternalError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.ops.core.context import Context
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.replay import Recorder
from opscope.engine.runtime.store import Store

_KEPT_PROGRAMS = 4  # each has a pool of its own


def fed_layouts(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Layout]:
    declared = graph.inputs
    return {
        name: declared[name] if declared[name].container else Layout(value.dtype, value.shape)
        for name, value in feeds.items()
    }


class Optimizer:
    """One thread owns it. Folded constants and packed weights carry over from size to size."""

    def __init__(self, context: Context) -> None:
        self._store = Store()
        self._context = Recorder(context)
        self._options = Options()
        self._programs: dict[Hashable, Program] = {}

    def program(
        self, source: Analysis, feeds: Mapping[str, Any], batch_limited: bool = False
    ) -> Program:
        """`feeds` have been conformed to the model's inputs."""
        inputs = fed_layouts(source.model.graph, feeds)
        key = (source.model, batch_limited, frozenset(inputs.items()))
        if (program := self._programs.pop(key, None)) is None:
            self._programs = {k: p for k, p in self._programs.items() if k[0] is source.model}  # type: ignore[index]
            self._options.batch_limited = batch_limited
            compilation = compile_model(source, inputs=inputs, options=self._options)
            self._store.pool.age()
            program = Program(compilation, self._context, self._store)
        self._programs[key] = program
        if len(self._programs) > _KEPT_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        return program

    def run(
        self,
        source: Analysis,
        mutable_buffers: MutableBuffers,
        feeds: Mapping[str, Any],
        options: RunOptions,
    ) -> dict[str, Any]:
        try:
            program = self.program(source, feeds, options.batch_limit > 0)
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
