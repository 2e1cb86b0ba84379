"""A live handle on one node: its dependencies, users, cached layout and flags."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from opscope.engine.analysis import program_node as view
from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.trace import Outcome, Trace
from opscope.engine.editing.dependencies import (
    RemoveDangling,
    SetDependencies,
    SetMemoryDependencies,
    SetOutputPadding,
    without_dangling,
)
from opscope.engine.errors import EditError, GraphError, NotFoundError, OpscopeError
from opscope.engine.graph.layout import Layout, Padding
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.provenance.modules import modules_of
from opscope.engine.provenance.source import Source, source_of
from opscope.engine.session import Session
from opscope.engine.turns import taking_turns


@taking_turns()
class ProgramNode:
    """Inputs and constants are program nodes too. Every change is an edit that can be undone."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._lock, self.id = session, session.lock, name
        self._locate()

    def __repr__(self) -> str:
        try:
            scope, node = self._locate()
        except NotFoundError:
            return f"<Node '{self.id}', which is no longer in the model>"
        reads = f"({', '.join(node.inputs)})" if node else ""
        return f"<Node '{self.id}': {self.type}{reads} -> {scope.layout(self._tensor()) or '?'}>"

    @property
    def type(self) -> str:
        """The operator as its file spells it, or else "Input" or "Constant"."""
        scope, node = self._locate()
        return node.type if node else "Input" if self.id in scope.graph.inputs else "Constant"

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of those that it sets. Several values are a list, and a tensor an array."""
        node = self._locate()[1]
        return {n: _plain(x) for n, x in (node.attributes if node else {}).items()}

    @property
    def module(self) -> str | None:
        """The name of the module that it came from, or else of the one that reads it."""
        scope, node = self._locate()
        return modules_of(scope.graph).name(node) if node else None

    @property
    def source(self) -> Source | None:
        """The `file`, `line` and `text` that made it, in the user's own code if there is any."""
        node = self._locate()[1]
        return source_of(node) if node else None

    @property
    def dependencies(self) -> list[str]:
        """In slot order, with repeats."""
        scope, node = self._locate()
        return view.dependencies(scope.graph, node)

    @property
    def users(self) -> list[str]:
        """One entry for each edge."""
        scope, node = self._locate()
        return view.users(scope.graph, self.id, node)

    @property
    def flags(self) -> view.Flags:
        """`constant`, `data_flow`, `output` and `can_share_buffer`."""
        scope, node = self._locate()
        return view.flags(scope, self.id, node)

    @property
    def valid(self) -> bool:
        scope, node = self._locate()
        return node is None or node.id not in scope.invalid

    def describe(self) -> dict[str, Any]:
        return view.describe(self._session.snapshot.analysis, self.id)

    def is_detached(self, whole_branch: bool = False) -> bool:
        return not self.users and (whole_branch or not self.dependencies)

    def replace_dependency(self, old: int | str, new: str) -> Trace:
        """`old` is a slot, or a node whose first slot is meant. Without one, nothing happens."""
        inputs, slots = list(self._operator().inputs), self._slots(old)
        if slots:
            inputs[slots[0]] = ProgramNode(self._session, new)._tensor()
        return self.set_inputs(inputs)

    def remove_dependency(self, old: int | str) -> Trace:
        """Remove a slot, or every slot that reads the node `old`. Later slots shift down."""
        slots = self._slots(old)
        return self.set_inputs([n for i, n in enumerate(self._operator().inputs) if i not in slots])

    def remove_if_dangling(self) -> bool:
        """Whether it was removed: it had no users and no dependencies, and was no output."""
        graph, tensor = self._session.model.graph, self._tensor()
        if without_dangling(graph, tensor) is graph:
            return False
        self._session.apply(RemoveDangling(self.id, tensor))
        return True

    def add_memory_dependencies(self, names: str | Iterable[str]) -> None:
        """Name nodes that it must not share a buffer with."""
        merged = self.get_memory_dependencies().union([names] if isinstance(names, str) else names)
        self._session.apply(SetMemoryDependencies(self.id, tuple(sorted(merged))))

    def get_memory_dependencies(self) -> set[str]:
        return set(self._operator().memory_dependencies)

    def calc_output_layout(self) -> Layout:
        """Apply its shape rule and store nothing, though its inputs are brought up to date."""
        self._settle_dependencies()
        scope, _ = self._locate()
        facts, state = scope.calculate(self._operator())
        if state.error:
            raise GraphError(f"'{self.id}': {state.error}")
        if state.failure:
            raise state.failure
        return facts[0].layout

    def get_output_layout(self, recalculate: bool = True) -> Layout:
        """The cached layout. An invalid one is recalculated or, if that is not wanted, an error."""
        if not self.valid:
            if not recalculate:
                raise OpscopeError(f"the layout of '{self.id}' is invalid")
            self._session.settle([self._operator().id])
        return self._locate()[0].layout(self._tensor()) or Layout(None, None)

    def get_non_padded_output_layout(self) -> Layout:
        return self.get_output_layout().without_padding()

    def set_output_layout(self, layout: Layout, invalidate_users: bool = True) -> bool:
        """Cache `layout`, merging its padding. True if the type, size or format changed."""
        return self._store(layout, invalidate_users)

    def recalc_output_layout(self, invalidate_users: bool = True) -> bool:
        """Recalculate it even if it is valid. True if the type, size or format changed."""
        return self._store(None, invalidate_users)

    def set_output_padding(
        self, lower: Sequence[int], upper: Sequence[int], fill: float = 0.0
    ) -> None:
        self._session.apply(SetOutputPadding(self.id, tuple(lower), tuple(upper), fill))

    def merge_output_padding(self, lower: Sequence[int], upper: Sequence[int]) -> None:
        """Keep the larger amount on each side of each axis, and the fill value."""
        added = Padding(tuple(lower), tuple(upper))
        self.set_output_padding(*self._operator().output_padding.merge(added))

    def has_padded_dependency(self) -> bool:
        self._settle_dependencies()
        scope, node = self._locate()
        layouts = (scope.layout(name) for name in (node.inputs if node else ()))
        return any(layout and layout.padding for layout in layouts)

    def _locate(self) -> tuple[Analysis, Node | None]:
        return view.locate(self._session.snapshot.analysis, self.id)

    def _operator(self) -> Node:
        if (node := self._locate()[1]) is None:
            raise EditError(f"'{self.id}' is an input or a constant, not an operator")
        return node

    def _tensor(self) -> str:
        node = self._locate()[1]
        return self.id if node is None else next(iter(node.outputs), "")

    def _slots(self, old: int | str) -> list[int]:
        graph, inputs = self._locate()[0].graph, self._operator().inputs
        if isinstance(old, int):
            return [old] if 0 <= old < len(inputs) else []
        sources = (source.label if (source := graph.producer(name)) else name for name in inputs)
        return [slot for slot, source in enumerate(sources) if source == old]

    def set_inputs(self, inputs: Sequence[str]) -> Trace:
        """Replace every slot at once. These are names of tensors."""
        if tuple(inputs) == self._operator().inputs:
            return Trace()
        return self._session.apply(SetDependencies(self.id, tuple(inputs)))

    def _settle_dependencies(self) -> None:
        if (node := self._locate()[1]) is not None:
            self._session.settle(self._session.model.graph.topology.dependencies.get(node.id, []))

    def _store(self, layout: Layout | None, invalidate_users: bool) -> bool:
        node = self._operator()
        if node.id not in self._session.model.graph.nodes:
            raise EditError(f"'{self.id}' is in a subgraph, whose layouts its caller calculates")
        trace = self._session.store_layout(node, layout, invalidate_users)
        return trace.origins[0].outcome is not Outcome.UNCHANGED


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return [_plain(item) for item in value]
    return value.array if isinstance(value, Tensor) else value
