"""What the editing commands share: the selection as names, and a way to apply an edit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from opscope.app.editing.prompt import Field, Prompt
from opscope.app.marks import Selection
from opscope.app.shell.window import Window
from opscope.engine.editing.base import Edit
from opscope.engine.editing.scopes import Scope, all_scopes
from opscope.engine.errors import EditError, OpscopeError
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node

if TYPE_CHECKING:
    from opscope.app.editing.constant_editor import ConstantEditor

_MAIN = "main graph"


class Editor:
    def __init__(self, window: Window, prompt: Prompt) -> None:
        self.window, self.document, self.prompt = window, window.document, prompt
        self.constant_editor: ConstantEditor | None = None

    @property
    def model(self) -> Model:
        if self.document.snapshot is None or not self.document.is_editable:
            raise EditError("only the source graph can be edited; switch back to it first")
        return self.document.snapshot.model

    def located(self, ids: Sequence[int]) -> list[tuple[Scope, Node]]:
        scopes = list(all_scopes(self.model))
        return [(s, s.graph.nodes[i]) for i in ids for s in scopes if i in s.graph.nodes]

    @property
    def selected(self) -> list[tuple[Scope, Node]]:
        return self.located(self.document.selection.nodes)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(node.label for _, node in self.selected)

    def one_node(self) -> tuple[Scope, Node]:
        if len(selected := self.selected) != 1:
            raise EditError("select one node first")
        return selected[0]

    def with_tensor(self, use: Callable[[Scope, str], object]) -> None:
        """Call `use` on the selected tensor, or on the selected node's output."""
        name = self.document.selection.tensor
        if name is None:
            scope, node = self.one_node()
            if not (names := [name for name in node.outputs if name]):
                raise EditError(f"'{node.label}' has no output")
            self.pick("Output", names, lambda index: use(scope, names[index]))
            return
        scopes = list(all_scopes(self.model))
        homes = [scope for scope in scopes if scope.graph.defines(name)]
        homes = homes[:1] if homes and homes[0].is_main else homes
        homes = homes or [scope for scope in scopes if name in scope.graph.outputs] or scopes[:1]
        self.pick("In", [scope.name for scope in homes], lambda index: use(homes[index], name))

    def pick(self, caption: str, options: list[str], use: Callable[[int], object]) -> None:
        """Asks only if there is a choice."""

        def answer(option: str) -> None:
            self.prompt.dismiss()
            use(options.index(option))

        if len(options) == 1:
            use(0)
        else:
            self.ask("Choose", [Field(caption, choices=options)], answer)

    def ask(self, verb: str, fields: Sequence[Field], answer: Callable[..., object]) -> None:
        self.prompt.ask(verb, fields, lambda *texts: self.attempt(lambda: answer(*texts)))

    def ask_with_graph(self, verb: str, fields: list[Field], answer: Callable[..., object]) -> None:
        """`answer` also gets a graph's name: the selection's, or one inside the selected node."""
        graphs = [self.current_graph()]
        graphs += [f"{node.label}/{key}" for _, node in self.selected for key in node.subgraphs]
        if len(graphs) == 1:
            self.ask(verb, fields, lambda *texts: answer(*texts, graphs[0]))
            return
        where = Field("In", choices=[name or _MAIN for name in graphs])
        self.ask(
            verb, [*fields, where], lambda *t: answer(*t[:-1], "" if t[-1] == _MAIN else t[-1])
        )

    def current_graph(self) -> str:
        """Where a new node goes."""
        return next((scope.name for scope, _ in self.selected), "")

    def attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OpscopeError as error:
            self.document.report(error)

    def apply(
        self, edit: Edit, tensor: str | None = None, then: Callable[[], object] | None = None
    ) -> None:
        """Afterwards `tensor` is selected, or else the nodes that the edit has added."""
        before = self.model

        def applied() -> None:
            self.prompt.dismiss()
            if self.window.banner.property("level") == "error":  # an earlier refusal
                self.document.message.emit(None)
            snapshot, selection = self.document.snapshot, self.document.selection
            if snapshot is None:
                return
            old = {node.id for _, node in before.walk()}
            now = [node.id for _, node in snapshot.model.walk()]
            added = tuple(node_id for node_id in now if node_id not in old)
            if tensor is not None:
                selection = Selection(tensor=tensor)
            elif added:
                selection = Selection(added)
            elif selection.tensor is None or not _mentions(snapshot.model, selection.tensor):
                selection = Selection(tuple(filter(set(now).__contains__, selection.nodes)))
            self.document.select(selection, reveal=bool(added))
            if then:
                then()

        self.document.apply(edit, applied)


def _mentions(model: Model, tensor: str) -> bool:
    return any(scope.graph.defines(tensor) for scope in all_scopes(model))
