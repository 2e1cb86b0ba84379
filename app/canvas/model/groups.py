"""The tree of a model's groups: modules, and the subgraphs and functions of its nodes."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from opscope.app.canvas.model.scopes import nodes_by_scopes
from opscope.engine.provenance.modules import caption

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.graph.graph import Graph
    from opscope.engine.graph.model import Model
    from opscope.engine.graph.node import Node
    from opscope.engine.provenance.scopes import Scope

GroupPath: TypeAlias = tuple[str, ...]


class GroupKind(Enum):
    GRAPH = auto()  # the model's graph, a subgraph or a function's body
    SCOPE = auto()
    CONTROL = auto()  # a node with subgraphs, which are its children
    CALL = auto()  # a node that calls a function, whose body is its child


class Group:
    """`nodes` are its own and lie in `graph`. A node with bodies is a child group instead."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        kind: GroupKind = GroupKind.GRAPH,
        title: str = "",
        parent: Group | None = None,
        owner: Node | None = None,
    ) -> None:
        self.model, self.graph, self.kind, self.title = model, graph, kind, title
        self.parent, self.owner = parent, owner
        # No scope's name holds a slash, so a node's cannot be taken for one.
        step = f"/{owner.label}" if owner else title
        self.path: GroupPath = (*parent.path, step) if parent else ()
        self.scope: Scope | None = None
        self._nodes: list[Node] = []
        self._children: dict[str, Group] = {}

    @classmethod
    def of(cls, model: Model) -> Group:
        return cls(model, model.graph, title=model.graph.name or "Model")

    @property
    def nodes(self) -> list[Node]:
        return self._contents[0]

    @property
    def children(self) -> dict[str, Group]:
        return self._contents[1]

    @property
    def lineage(self) -> list[Group]:
        """From the model down to this group."""
        return [*self.parent.lineage, self] if self.parent else [self]

    @property
    def class_name(self) -> str:
        return self.scope.class_name if self.scope else ""

    @property
    def caption(self) -> str:
        """Its module's whole name and class, if it has them."""
        return (self.scope and caption(self.scope)) or self.title

    def find(self, path: GroupPath) -> Group:
        """The group at this path, or the last one on the way that exists."""
        group = self
        for step in path:
            if step not in group.children:
                break
            group = group.children[step]
        return group

    def scopes(self) -> Iterator[Group]:
        """This group and those within it that lie in the same graph."""
        found = [self]
        for group in found:
            yield group
            if not group.owner:
                found += group.children.values()

    def members(self) -> list[Node]:
        """Its nodes at any depth of scope, without those of their bodies."""
        return [n for g in self.scopes() for n in ([g.owner] if g.owner else g.nodes)]

    def walk(self) -> Iterator[Group]:
        """This group and all within it. A function's body is visited for its first call only."""
        found, seen = [self], set()
        for group in found:
            yield group
            if group.kind is GroupKind.CALL and group.owner:
                if group.owner.op in seen:
                    continue
                seen.add(group.owner.op)
            found += group.children.values()

    @cached_property
    def node_ids(self) -> list[int]:
        """Of every node within it, those of bodies too."""
        return [n.id for g in self.walk() for n in ([g.owner] if g.owner else g.nodes)]

    def analysis_in(self, whole: Analysis) -> Analysis | None:
        """That of its graph, unless the model's analysis did not look into that."""
        analysis = self.parent.analysis_in(whole) if self.parent else whole
        if analysis is None or not self.parent or not self.parent.owner:
            return analysis
        # A call analyses a copy of its function's body, in which the ids are the same.
        state = analysis.states.get(self.parent.owner.id)
        body = self.graph.nodes.keys(), self.graph.outputs
        inner = state.inner if state else ()
        return next((a for a in inner if (a.graph.nodes.keys(), a.graph.outputs) == body), None)

    def holder_of(self, node_id: int) -> Group | None:
        """The innermost group that holds the node."""
        return self._holders.get(node_id)

    @cached_property
    def _holders(self) -> dict[int, Group]:
        groups = list(self.walk())
        holders = {node.id: group for group in groups for node in group.nodes}
        return holders | {g.owner.id: g.parent for g in groups if g.owner and g.parent}

    @cached_property
    def _contents(self) -> tuple[list[Node], dict[str, Group]]:
        """Filled on demand, because a function may call itself."""
        if self.kind is GroupKind.GRAPH:
            self._sort_into_scopes()
        elif self.owner:
            function = self.model.functions.get((self.owner.op.domain, self.owner.type))
            bodies = {self.owner.type: function.body} if function else self.owner.subgraphs
            for title, body in sorted(bodies.items(), key=lambda item: item[0].startswith("else")):
                self._children[title] = Group(self.model, body, title=title, parent=self)
        return self._nodes, self._children

    def _child_for(self, scope: Scope) -> Group:
        title = scope.title
        # Two modules of one title meet when the module around one of them is left out.
        if (taken := self._children.get(title)) and taken.scope and taken.scope.name != scope.name:
            title = f"{title} ({scope.name.replace('/', '.')})"
        if title not in self._children:
            self._children[title] = Group(self.model, self.graph, GroupKind.SCOPE, title, self)
            self._children[title].scope = scope
        return self._children[title]

    def _sort_into_scopes(self) -> None:
        model, graph = self.model, self.graph
        for scopes, nodes in nodes_by_scopes(graph).items():
            group = self
            for scope in scopes:
                group = group._child_for(scope)
            for node in nodes:
                is_call = bool(model.functions) and (node.op.domain, node.type) in model.functions
                if is_call or node.subgraphs:
                    kind = GroupKind.CALL if is_call else GroupKind.CONTROL
                    child = Group(model, graph, kind, node.label.rpartition("/")[2], group, node)
                    group._children[child.path[-1]] = child
                else:
                    group._nodes.append(node)
