"""Branches and loops whose subgraphs get all that they need as inputs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.errors import GraphError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.ops.control.subgraphs import If, check_single, fixed_point, single_value
from opscope.engine.ops.core.base import Call, Calls, ControlOp, Family, InferGraph
from opscope.engine.ops.core.context import Context


def expect_ends(graph: Graph, name: str, inputs: int, outputs: int) -> None:
    if (len(graph.inputs), len(graph.outputs)) != (inputs, outputs):
        raise GraphError(
            f"expected its subgraph '{name}' to take {inputs} tensors and give {outputs}, "
            f"but it takes {len(graph.inputs)} and gives {len(graph.outputs)}"
        )


@dataclass(frozen=True)
class Branch(If):
    """Operands: the condition, then the inputs of whichever branch runs."""

    kind: ClassVar[str] = "if"

    def infer(self, infer_graph: InferGraph, condition: Fact, *facts: Fact) -> tuple[Fact, ...]:
        def given(graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
            return infer_graph(graph, facts)

        return super().infer(given, condition)

    def calls(self, ctx: Context, condition: Any, *values: Any) -> Calls:
        taken = single_value(condition, "condition")
        graph = self.then_branch if taken else self.else_branch
        return (yield Call(graph, values, "then" if taken else "else"))


@dataclass(frozen=True)
class While(ControlOp):
    """The body maps the operands to their next values for as long as `condition` of them holds."""

    condition: Graph
    body: Graph

    family: ClassVar[Family] = "control"
    kind: ClassVar[str] = "loop"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return tuple(fact.dtype for fact in facts)

    def infer(self, infer_graph: InferGraph, *initial: Fact) -> tuple[Fact, ...]:
        carried, _ = fixed_point(infer_graph, self.body, (), initial, ())
        check_single(infer_graph(self.condition, carried)[0], "condition", 0)
        return tuple(carried)

    def calls(self, ctx: Context, *initial: Any) -> Calls:
        carried = list(initial)
        for iteration in itertools.count():
            (going,) = yield Call(self.condition, carried, f"cond, iteration {iteration}")
            if not single_value(going, "condition"):
                break
            carried = yield Call(self.body, carried, f"body, iteration {iteration}")
        return carried


@dataclass(frozen=True)
class Initialiser(ControlOp):
    """Holds the subgraph that says what variables start as. Their readers ask it, so none runs."""

    body: Graph

    family: ClassVar[Family] = "control"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return ()

    def infer(self, infer_graph: InferGraph) -> tuple[Fact, ...]:
        infer_graph(self.body, ())
        return ()

    def calls(self, ctx: Context) -> Calls:
        yield from ()
        return ()
