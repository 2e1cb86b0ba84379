"""Runs an operator through the function body that the standard defines it by.

The body's nodes are no part of the model, so they run as one step, on our own operations.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, TypeAlias

import onnx

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.functions import specialise
from opscope.engine.dialects.onnx.protos import (
    attribute_value,
    node_message,
    schema_graph,
    type_message,
)
from opscope.engine.errors import GraphError
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import ControlOp, Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import infer_op, run_op
from opscope.engine.ops.core.values import plain

Scope: TypeAlias = MutableMapping[str, Any]
Enter: TypeAlias = Callable[[Graph, Sequence[Any]], list[Any]]
Step: TypeAlias = Callable[[Op, list[Any], int, Any], Sequence[Any]]
_KEPT_BODIES = 8  # one is built for each set of input layouts


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


@dataclass(frozen=True, eq=False)
class StandardBody(Op):
    node: Node
    schema: Any
    bind: Callable[[Node], Binding]
    _bodies: dict[tuple[Layout | None, ...], tuple[Graph, dict[int, Binding]]] = field(
        default_factory=dict, repr=False
    )

    widens: ClassVar[bool] = False
    kind: ClassVar[str] = ""

    def infer(self, *facts: Fact | None) -> tuple[Fact, ...]:
        if any(fact is not None and fact.dtype is None for fact in facts):
            raise Undecidable("the type of an input is unknown")
        try:
            return self._evaluate(facts, facts, Fact.of_tensor, infer_op)
        except GraphError as error:  # its blame would point at the operands of an inner node
            raise GraphError(str(error)) from error

    def run(self, ctx: Context, *values: Any) -> tuple[Any, ...]:
        facts = [None if value is None else Fact.of_value(value) for value in values]
        outputs = self._evaluate(facts, values, lambda tensor: tensor.array, partial(_run, ctx))
        ctx.kernel = "function body"
        return outputs

    def _evaluate(
        self,
        facts: Sequence[Fact | None],
        inputs: Sequence[Any],
        load: Callable[[Tensor], Any],
        step: Step,
    ) -> tuple[Any, ...]:
        layouts = tuple(None if fact is None else fact.layout for fact in facts)
        # The analysis and a run may both be here, so each step on the table stands alone.
        if (entry := self._bodies.get(layouts)) is None:
            if len(self._bodies) >= _KEPT_BODIES:
                self._bodies.clear()
            body = self.build(layouts)
            entry = body, {node.id: self.bind(node) for _, node in body.walk()}
            self._bodies[layouts] = entry
        body, bindings = entry

        def enter(outer: Scope, graph: Graph, given: Sequence[Any]) -> list[Any]:
            scope = ChainMap({name: load(x) for name, x in graph.constants.items()}, outer)
            scope.update(zip(graph.inputs, given, strict=False))
            for node in graph.nodes.values():
                binding = bindings[node.id]
                operands = [
                    load(x) if isinstance(x, Tensor) else scope[x] for x in binding.operands
                ]
                results = step(binding.op, operands, len(node.outputs), partial(enter, scope))
                scope.update(x for x in zip(node.outputs, results, strict=False) if x[0])
            return [scope.get(name) for name in graph.outputs]

        outputs = enter({"": None}, body, inputs)
        absent = Fact.unknown("it is left out") if step is infer_op else None
        return tuple(absent if output is None else output for output in outputs)

    def build(self, layouts: Sequence[Layout | None]) -> Graph:
        schema, node = self.schema, self.node
        fixed = schema.function_opset_versions
        versions = fixed or schema.context_dependent_function_opset_versions
        version = max((x for x in versions if x <= node.op.version), default=min(versions))
        if fixed:
            data = schema.get_function_with_opset_version(version)
        else:
            data = schema.get_context_dependent_function_with_opset_version(
                version,
                node_message(node, schema).SerializeToString(),
                [type_message(layout).SerializeToString() for layout in layouts],
            )
        function = onnx.FunctionProto.FromString(data)
        if not function.node:
            raise GraphError("its inputs or attributes are not ones that the standard allows")
        opsets = {"": onnx.defs.onnx_opset_version(), node.op.domain: version}
        opsets |= {entry.domain: entry.version for entry in function.opset_import}
        defaults = {name: attribute_value(a.default_value) for name, a in schema.attributes.items()}
        given = {name for name, tensor in zip(function.input, node.inputs, strict=False) if tensor}
        omitted = set(function.input) - given
        return specialise(schema_graph(function, opsets), {**defaults, **node.attributes}, omitted)


def _run(ctx: Context, op: Op, operands: list[Any], outputs: int, enter: Enter) -> Sequence[Any]:
    if not isinstance(op, ControlOp):
        return [plain(ctx, value) for value in run_op(op, ctx, operands)]
    calls = op.calls(ctx, *operands)
    try:
        call = next(calls)
        while True:
            call = calls.send(enter(call.graph, call.inputs))
    except StopIteration as stop:
        return stop.value
