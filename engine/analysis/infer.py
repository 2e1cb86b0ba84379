"""The layouts of one revision of a graph, which may be only partly settled."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from opscope.engine.analysis.trace import Event, Outcome
from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.malformed import input_fault, operand_fault
from opscope.engine.dialects.registry import Binder
from opscope.engine.errors import GraphError, InternalError, OpscopeError
from opscope.engine.failures import own_failure
from opscope.engine.graph.dims import ASSUMPTIONS, Expr, Unknown
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import ControlOp
from opscope.engine.ops.core.evaluate import infer_op

_BEHIND_A_FAILURE = Fact.unknown("a node before it has an error")
_UNCHECKED = Fact.unknown("Opscope failed on a node before it")


class NodeState(NamedTuple):
    """How a node's last calculation ended. It is fine if all fields are empty."""

    error: GraphError | None = None
    blocked_by: int | None = None  # the id of the failed node upstream
    unsupported: str = ""
    inner: tuple[Analysis, ...] = ()  # of the subgraphs that its rule looked into
    failure: InternalError | None = None  # Opscope's own, so the node is unchecked
    assumed: tuple[Expr, ...] = ()  # differences of sizes that its rule took to be 0

    @property
    def summary(self) -> tuple[str, int | None, str]:
        return str(self.error or self.failure or ""), self.blocked_by, self.unsupported


_FINE = NodeState()


class InnerGraphError(GraphError):
    """The fault lies with a node of a subgraph."""

    def __init__(self, analysis: Analysis, node: Node) -> None:
        super().__init__(f"inside it, '{node.label}': {analysis.states[node.id].error}")
        self.analysis, self.node = analysis, node


class Analysis:
    """Treat one as frozen once it is handed out: `settled` and `invalidate` return new ones.

    An invalid node keeps its last facts, and has no valid descendant. Those that are also `dirty`
    must be recalculated; the others need to be only if one of their inputs turns out different.

    `opened` is the revision that this analysis has been carried over from, edit by edit. `twin`
    is the latest analysis with a symbol for the batch, kept so that the next is quick to make.
    """

    def __init__(
        self,
        model: Model,
        binder: Binder | None = None,
        graph: Graph | None = None,
        outer: Callable[[str], Fact | None] | None = None,
    ) -> None:
        self.model, self.graph = model, graph or model.graph
        self.binder = binder or Binder(model)
        self.facts: dict[str, Fact] = {}
        self.states: dict[int, NodeState] = {}
        self.invalid = set(self.graph.nodes)
        self.dirty = set(self.graph.nodes)
        self.opened = model
        self.twin: Analysis | None = None
        self._outer = outer
        for name in (*self.graph.constants, *self.graph.inputs):
            self.facts[name] = source_fact(self.graph, name)

    def copy(self) -> Analysis:
        twin = copy.copy(self)
        twin.facts, twin.states = dict(self.facts), dict(self.states)
        twin.invalid, twin.dirty = set(self.invalid), set(self.dirty)
        return twin

    def fact(self, name: str) -> Fact | None:
        """The cached fact, valid or not."""
        fact = self.facts.get(name)
        return self._outer(name) if fact is None and self._outer else fact

    def layout(self, name: str) -> Layout | None:
        fact = self.fact(name)
        return None if fact is None else fact.layout

    def nested(self) -> list[Analysis]:
        """This analysis and those of all the subgraphs within it."""
        found = [self]
        for analysis in found:
            found += [inner for state in analysis.states.values() for inner in state.inner]
        return found

    @property
    def failures(self) -> dict[int, InternalError]:
        """The nodes that Opscope failed on, those of subgraphs included."""
        return {
            node_id: state.failure
            for scope in self.nested()
            for node_id, state in scope.states.items()
            if state.failure and node_id not in scope.invalid
        }

    @property
    def faults(self) -> dict[int, str | InternalError]:
        """Where a run must stop. A fault inside a subgraph shows when the run gets there."""
        errors = {
            node_id: str(state.error)
            for node_id, state in self.states.items()
            if state.error
            and node_id not in self.invalid
            and not isinstance(state.error, InnerGraphError)
        }
        return {**errors, **self.failures}

    def settled(self, ids: Iterable[int] | None = None) -> tuple[Analysis, list[Event]]:
        """With these nodes and their invalid ancestors recalculated; by default, every node."""
        twin = self.copy()
        return twin, twin.settle_in_place(ids)

    def settle_in_place(self, ids: Iterable[int] | None = None) -> list[Event]:
        topology = self.graph.topology
        wanted = self.invalid if ids is None else self.invalid & topology.ancestors(ids)
        events = []
        for node_id in sorted(wanted, key=topology.rank.__getitem__):
            node = self.graph.nodes[node_id]
            before = self.layouts_of(node)
            if node_id in self.dirty:
                self.recalculate(node)
            self.invalid.discard(node_id)
            events.append(self.event(node, before))
        return events

    def layouts_of(self, node: Node) -> tuple[Layout | None, ...]:
        facts = self.facts
        return tuple([facts[name].layout if name in facts else None for name in node.outputs])

    def event(self, node: Node, before: tuple[Layout | None, ...]) -> Event:
        """How the node has ended up."""
        state, after = self.states[node.id], self.layouts_of(node)
        if state.error:
            return Event(Outcome.FAILED, node.id, node.label, before, after, str(state.error))
        if state.blocked_by is not None:
            culprit = self.graph.nodes[state.blocked_by].label
            return Event(Outcome.BLOCKED, node.id, node.label, before, after, culprit)
        same = before == after or _unpadded(before) == _unpadded(after)
        outcome = Outcome.UNCHANGED if same else Outcome.CHANGED
        return Event(outcome, node.id, node.label, before, after)

    def recalculate(self, node: Node) -> bool:
        """Store the node's facts. If they differ, mark its users dirty and return True."""
        facts, state = self.calculate(node)
        previous, topology = self.states.get(node.id), self.graph.topology
        differs = previous is None or (previous is not state and previous.summary != state.summary)
        self.states[node.id] = state
        for name, fact in zip(node.outputs, facts, strict=True):
            if topology.producer.get(name) == node.id:
                old = self.facts.get(name)
                differs = differs or old is None or not old.same_as(fact)
                self.facts[name] = fact
        if differs:
            self.dirty.update(topology.users[node.id])
        self.dirty.discard(node.id)
        return differs

    def calculate(self, node: Node) -> tuple[Sequence[Fact], NodeState]:
        """Apply the node's rule to the cached facts of its inputs. Stores nothing."""
        topology, count = self.graph.topology, len(node.outputs)
        if node.id in topology.unordered:
            error = GraphError("it is on a cycle, or comes after one")
            return [_BEHIND_A_FAILURE] * count, NodeState(error)
        for source in topology.dependencies[node.id]:
            state = self.states.get(source, _FINE)
            if state is not _FINE and (state.error or state.blocked_by is not None):
                culprit = source if state.error else state.blocked_by
                return [_BEHIND_A_FAILURE] * count, NodeState(blocked_by=culprit)
        inner: list[Analysis] = []
        gaps: list[Expr] = []
        outer_gaps, ASSUMPTIONS.gaps = ASSUMPTIONS.gaps, gaps
        try:
            binding = self.binder.bind(node)
            facts = self.apply_rule(node, binding, self.operand_facts(binding), inner)
        except GraphError as error:
            state = NodeState(error.with_traceback(None), inner=tuple(inner))
            return [_BEHIND_A_FAILURE] * count, state
        except InternalError as failure:
            return [_UNCHECKED] * count, NodeState(failure=failure.with_traceback(None))
        except OpscopeError as error:
            return self._declared(node, str(error)), NodeState(unsupported=str(error))
        finally:
            ASSUMPTIONS.gaps = outer_gaps
        if self.graph.lacks_contents:
            facts = list(map(_completed, facts, map(self.graph.declared.get, node.outputs)))
        if node.output_padding:
            facts = [_padded(fact, node) for fact in facts]
        if inner or gaps:
            return facts, NodeState(inner=tuple(inner), assumed=tuple(dict.fromkeys(gaps)))
        return facts, _FINE

    def operand_facts(self, binding: Binding) -> list[Fact | None]:
        facts: list[Fact | None] = []
        for operand in binding.operands:
            if isinstance(operand, Tensor):
                facts.append(Fact.of_tensor(operand))
            elif not operand:
                facts.append(None)
            elif (fact := self.facts.get(operand) or self.fact(operand)) is None:
                raise GraphError(f"it reads '{operand}', which nothing produces")
            elif fact.layout.padding:  # padding is never inherited
                facts.append(Fact(fact.layout.without_padding(), fact.content))
            else:
                facts.append(fact)
        return facts

    def apply_rule(
        self, node: Node, binding: Binding, facts: list[Fact | None], inner: list[Analysis]
    ) -> Sequence[Fact]:
        infer_graph = None
        if isinstance(binding.op, ControlOp):

            def infer_graph(graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
                return self._infer_subgraph(graph, inputs, inner)

        else:
            for fact in facts:  # a rule would take a sequence for one of its elements
                if fact and fact.layout.container and (fault := input_fault(node, binding, facts)):
                    raise GraphError(fault)
        try:
            return infer_op(binding.op, facts, len(node.outputs), infer_graph)
        except (OpscopeError, MemoryError):
            raise
        except Exception as error:
            found = operand_fault(node, binding, facts)
            raise found or own_failure(error, "working out its layout", node.label) from error

    def _infer_subgraph(
        self, graph: Graph, inputs: Sequence[Fact], inner: list[Analysis]
    ) -> list[Fact]:
        analysis = Analysis(self.model, self.binder, graph, self.fact)
        analysis.facts.update(zip(graph.inputs, inputs, strict=False))
        analysis.settle_in_place()
        # A loop's rule may go over its body more than once; the last pass is the one that holds.
        inner[:] = [*(other for other in inner if other.graph is not graph), analysis]
        for node_id, state in analysis.states.items():
            if state.error:
                raise InnerGraphError(analysis, graph.nodes[node_id])
        outputs = [analysis.fact(name) for name in graph.outputs]
        if None in outputs:
            name = graph.outputs[outputs.index(None)]
            raise GraphError(f"nothing produces '{name}', an output of its subgraph")
        return [fact for fact in outputs if fact is not None]

    def _declared(self, node: Node, reason: str) -> list[Fact]:
        stored = (self.graph.declared.get(name) for name in node.outputs)
        return [Fact(layout or Layout(None, None), reason=reason) for layout in stored]


def source_fact(graph: Graph, name: str) -> Fact:
    """The fact of an input or a constant. An optional input is analysed with its default."""
    if name in graph.constants:
        return Fact.of_tensor(graph.constants[name])
    return Fact(graph.inputs[name], reason=f"the input '{name}' declares no shape")


def _completed(fact: Fact, stored: Layout | None) -> Fact:
    """Sizes that depend on missing constants are taken from the file."""
    shape, given = fact.layout.shape, stored and stored.shape
    if given is None or fact.content is not None or len(shape or given) != len(given):
        return fact
    if shape is not None:
        pairs = zip(shape, given, strict=False)
        given = tuple(b if isinstance(a, Unknown) and isinstance(b, int) else a for a, b in pairs)
    return Fact(fact.layout._replace(shape=given))


def _padded(fact: Fact, node: Node) -> Fact:
    padding = node.output_padding.merge(fact.layout.padding)
    return Fact(fact.layout._replace(padding=padding), fact.content, fact.reason)


def _unpadded(layouts: tuple[Layout | None, ...]) -> list[Layout | None]:
    return [layout and layout.without_padding() for layout in layouts]
