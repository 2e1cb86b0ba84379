"""Changing the version of ONNX's standard operators."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.trace import Rewrite
from opscope.engine.editing import rewiring
from opscope.engine.editing.base import Recorded, WholeModelEdit
from opscope.engine.editing.scopes import all_scopes, free_name, node_names
from opscope.engine.errors import EditError, GraphError, UnsupportedError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import AttributeReference, Node
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Constant
from opscope.engine.ops.core.merging import either

_MOST_NAMED = 5


@dataclass(frozen=True)
class SetOpset(WholeModelEdit):
    version: int

    recorded_as = Recorded("set_opset", ("version",))

    @property
    def title(self) -> str:
        return f"Change the opset to {self.version}"

    def explained(self, model: Model) -> tuple[Model, Sequence[Rewrite]]:
        from opscope.engine.dialects.onnx.versions.conversion import NEWEST, OLDEST, OLDEST_SOURCE

        require_onnx(model, "has an opset to change")
        if not OLDEST <= self.version <= NEWEST:
            raise EditError(f"expected an opset from {OLDEST} to {NEWEST}, found {self.version}")
        if not OLDEST_SOURCE <= (old := model.opsets.get("", OLDEST)) <= NEWEST:
            raise EditError(
                f"the model has opset {old}; {OLDEST_SOURCE} to {NEWEST} can be changed"
            )
        model, rewrites = in_opset(model, self.version)
        return replace(model, opsets={**model.opsets, "": self.version}), rewrites


def opset_choices() -> range:
    from opscope.engine.dialects.onnx.versions.conversion import NEWEST, OLDEST

    return range(OLDEST, NEWEST + 1)


def require_onnx(model: Model, what: str) -> None:
    if model.dialect != "onnx":
        raise EditError(f"only an ONNX model {what}; export this one as ONNX first")


def in_opset(
    model: Model, version: int, ids: Collection[int] | None = None
) -> tuple[Model, list[Rewrite]]:
    """With these standard nodes, by default all, as that opset spells them."""
    conversion = _Conversion(model, version, ids)
    graph = conversion.graph(model.graph, ())
    functions = {
        key: function._replace(body=conversion.graph(function.body, ()))
        for key, function in model.functions.items()
    }
    if refused := conversion.refused:
        lines = [f"{_some(labels)}: {reason}" for reason, labels in refused.items()]
        raise EditError(f"opset {version} cannot express " + "; nor ".join(lines))
    kept = model.functions if functions == model.functions else functions
    return replace(model, graph=graph, functions=kept), conversion.rewrites


def _some(labels: list[str]) -> str:
    more = f" and {len(labels) - _MOST_NAMED} more" * (len(labels) > _MOST_NAMED)
    return ", ".join(labels[:_MOST_NAMED]) + more


class _Conversion:
    """It is also the surroundings of the node that is being converted."""

    def __init__(self, model: Model, version: int, ids: Collection[int] | None) -> None:
        self.rewrites: list[Rewrite] = []
        self.refused: dict[str, list[str]] = {}
        self._model, self._version, self._ids = model, version, ids
        self._analysis = Analysis(model).settled()[0]
        # A node of a function is seen once for each call.
        self._seen: dict[int, list[Analysis]] = {}
        for analysis in self._analysis.nested():
            for node_id in analysis.graph.nodes:
                self._seen.setdefault(node_id, []).append(analysis)
        roots = (scope for scope in all_scopes(model) if scope.parent is None)
        self._taken = node_names(model).union(*(scope.tensor_names() for scope in roots))
        self._here: list[Analysis] = []
        self._graphs: tuple[Graph, ...] = ()

    def known(self, name: str) -> Fact:
        if facts := [fact for analysis in self._here if (fact := analysis.fact(name))]:
            return reduce(lambda a, b: either(a, b, "it differs between calls"), facts)
        return Fact.unknown("nothing is known of it")

    def array(self, name: str) -> Array | None:
        for graph in (each for each in self._graphs if each.defines(name)):
            if name in graph.constants:
                return graph.constants[name].array
            node = graph.producer(name)
            binding = node and not _references(node) and self._analysis.binder.try_bind(node)
            return binding.op.tensor.array if binding and isinstance(binding.op, Constant) else None
        return None

    def is_read(self, name: str) -> bool:
        return name in self._graphs[0].topology.readers or name in self._graphs[0].outputs

    def free_name(self, wanted: str) -> str:
        return free_name(wanted, self._taken)

    def graph(self, graph: Graph, outer: tuple[Graph, ...]) -> Graph:
        nodes: list[Node] = []
        constants = dict(graph.constants)
        for node in graph.nodes.values():
            inner = {key: self.graph(each, (graph, *outer)) for key, each in node.subgraphs.items()}
            if inner != node.subgraphs:
                node = replace(node, subgraphs=inner)
            self._here, self._graphs = self._seen.get(node.id, []), (graph, *outer)
            nodes += self._converted(node, constants)
        if nodes == list(graph.nodes.values()):
            return graph
        return self._tidied(graph, graph.with_fields(nodes=by_id(nodes), constants=constants))

    def _converted(self, node: Node, constants: dict[str, Tensor]) -> list[Node]:
        from opscope.engine.dialects.onnx.versions.conversion import changes_between, converted

        is_chosen = self._ids is None or node.id in self._ids
        if node.op.domain or node.op.version == self._version or not is_chosen:
            return [node]
        if not changes_between(node, self._version) or ("", node.type) in self._model.functions:
            return [replace(node, op=node.op._replace(version=self._version))]
        try:
            self._check(node)
            try:
                site = converted(node, self._version, self)
            except UnsupportedError:
                if not _references(node):
                    raise
                site = converted(self._as_called(node), self._version, self)
        except (UnsupportedError, GraphError) as error:
            self.refused.setdefault(str(error), []).append(f"the {node.type} '{node.label}'")
            return [node]
        read = {name for each in site.nodes for name in each.inputs}
        constants.update((name, x) for name, x in site.constants.items() if name in read)
        if reason := "; ".join([*filter(None, [_difference(node, site.nodes)]), *site.notes[:1]]):
            added = tuple(each.label for each in site.nodes)
            self.rewrites.append(Rewrite(node.type, reason, (node.label,), added))
        return site.nodes

    def _check(self, node: Node) -> None:
        """The rules rely on a node being well formed, though its inputs may be missing."""
        if not _references(node):
            try:
                self._analysis.binder.bind(node)
            except UnsupportedError:
                return
        for analysis in self._here:
            error = analysis.states[node.id].error
            if error and not node.subgraphs and all(analysis.fact(x) for x in node.inputs if x):
                self._here = []  # what is known of its inputs does not suit it

    def _as_called(self, node: Node) -> Node:
        """With the attributes that the calls of its function give, if they all give the same."""
        found = [analysis.graph.nodes[node.id].attributes for analysis in self._here]
        agree = found and all(each == found[0] for each in found)
        return replace(node, attributes=found[0]) if agree else node

    def _tidied(self, old: Graph, graph: Graph) -> Graph:
        """Without what only fed the inputs that have become attributes."""
        while True:
            used = graph.topology.readers.keys() | set(graph.outputs)
            freed = old.topology.readers.keys() - used
            idle = {
                node.id
                for node in map(graph.producer, freed)
                if node and used.isdisjoint(node.outputs) and not node.subgraphs
            }
            if not idle:
                lost = old.topology.producer.keys() - graph.topology.producer.keys()
                graph = graph.with_fields(declared=rewiring.omit(graph.declared, lost))
                return rewiring.without_unread_constants(graph, freed)
            graph = rewiring.without_nodes(graph, idle)


def _references(node: Node) -> bool:
    return any(isinstance(value, AttributeReference) for value in node.attributes.values())


def _difference(old: Node, new: Sequence[Node]) -> str:
    if len(new) != 1:
        return f"it is spelled out as {', '.join(each.type for each in new)}"
    (node,) = new
    if node.type != old.type:
        return f"the opset has {node.type} in its place"
    gone = ", ".join(name for name in old.attributes if name not in node.attributes)
    stated = ", ".join(k for k, v in node.attributes.items() if old.attributes.get(k) != v)
    before, after = (sum(map(bool, each.inputs)) for each in (old, node))
    if gone and after > before:
        return f"the opset takes {gone} as input"
    if stated and after < before:
        return f"the opset takes {stated} as attribute"
    if stated:
        return f"it must state {stated} to keep its meaning"
    if gone:
        return f"the opset has no {gone}, and does the same without"
    return "the opset wants other inputs for the same result" if node.inputs != old.inputs else ""
