"""The commands that work on nodes and their edges. Each takes the `Editor`."""

from __future__ import annotations

from PySide6.QtWidgets import QApplication

from opscope.app.editing.editor import Editor
from opscope.app.editing.prompt import Field
from opscope.engine.dialects.registry import spec_of
from opscope.engine.editing.boundaries import RemoveInput, RemoveOutput, ReplaceOutput
from opscope.engine.editing.copying import DuplicateNodes, Paste, copy_nodes
from opscope.engine.editing.names import RenameNode, RenameTensor
from opscope.engine.editing.nodes import AddNode, BypassNodes, ChangeType, DeleteNodes, InsertNode
from opscope.engine.editing.operators import available_operators, find_operator, qualified_name
from opscope.engine.editing.scopes import Scope, readers_of, scope_named
from opscope.engine.editing.wiring import Connect, Disconnect
from opscope.engine.errors import EditError
from opscope.engine.graph.node import Node


def add_chosen(editor: Editor, operator: str) -> None:
    """From the palette: after the selected tensor or node, or else unconnected."""
    selection, graph = editor.document.selection, editor.current_graph()
    spec = find_operator(scope_named(editor.model, graph), operator)
    if spec.inputs and spec.outputs and (selection.tensor or len(selection.nodes) == 1):
        editor.with_tensor(lambda s, name: editor.apply(InsertNode(operator, name, graph=s.name)))
    else:
        editor.apply(AddNode(operator, graph=graph))


def add_dropped(editor: Editor, operator: str, edge: tuple[str, int, int] | None) -> None:
    if edge is None:
        editor.apply(AddNode(operator))
        return
    tensor, reader_id, slot = edge
    for _, reader in editor.located([reader_id]):
        editor.apply(InsertNode(operator, tensor, reader.label, slot))
        return
    editor.apply(InsertNode(operator, tensor, slot=slot))


def add_inside(editor: Editor) -> None:
    editor.ask_with_graph(
        "Add",
        [_operator_field(editor, "")],
        lambda operator, graph: editor.apply(AddNode(operator, graph=graph)),
    )


def connect_dragged(editor: Editor, tensor: str, reader_id: int, slot: int) -> None:
    """A reader that is no node is the output `slot` of the model."""
    for _, reader in editor.located([reader_id]):
        editor.apply(Connect(tensor, reader.label, None if slot < 0 else slot))
        return
    editor.apply(ReplaceOutput(editor.model.graph.outputs[slot], tensor))


def connect(editor: Editor) -> None:
    scope, node = editor.one_node()
    ports, free = port_names(scope, node)

    def answer(tensor: str, port: str) -> None:
        slot = ports.index(port)
        editor.apply(Connect(tensor, node.label, slot) if tensor else Disconnect(node.label, slot))

    visible = sorted(filter(scope.defining, scope.tensor_names()))
    fields = [Field("Tensor", suggestions=visible), Field("to the input", ports[free], ports)]
    editor.ask("Connect", fields, answer)


def port_names(scope: Scope, node: Node) -> tuple[list[str], int]:
    """The inputs that a node has or could have, and the first that is free."""
    spec = spec_of(node, scope.model)
    names = [port.name for port in spec.inputs] if spec else []
    is_open_ended = spec is None or any(port.variadic for port in spec.inputs)
    count = max(len(names), len(node.inputs) + is_open_ended)
    if not count:
        raise EditError(f"{node.type} takes no inputs")
    names += [names[-1] if names else "input"] * (count - len(names))
    given = (*node.inputs, *[""] * count)
    free = next((slot for slot in range(count) if not scope.defining(given[slot])), 0)
    return [f"{slot}: {name}" for slot, name in enumerate(names)], free


def delete(editor: Editor) -> None:
    """The selected nodes, input, output or edge."""

    def remove(scope: Scope, name: str) -> None:
        if name in scope.graph.outputs:
            editor.apply(RemoveOutput(name, scope.name))
        elif name in scope.graph.required_inputs:
            editor.apply(RemoveInput(name, scope.name))
        else:
            _disconnect(editor, scope, name)

    if editor.document.selection.nodes:
        editor.apply(DeleteNodes(editor.labels))
    else:
        editor.with_tensor(remove)


def disconnect(editor: Editor) -> None:
    editor.with_tensor(lambda scope, name: _disconnect(editor, scope, name))


def _disconnect(editor: Editor, scope: Scope, tensor: str) -> None:
    edges = [
        (node.label, slot)
        for node in readers_of(scope.graph, tensor)
        for slot, name in enumerate(node.inputs)
        if name == tensor
    ]
    if not edges:
        raise EditError(f"no node reads '{tensor}'")
    options = [f"{label}, input {slot}" for label, slot in edges]
    editor.pick("Disconnect from", options, lambda i: editor.apply(Disconnect(*edges[i])))


def bypass(editor: Editor) -> None:
    editor.apply(BypassNodes(editor.labels))


def duplicate(editor: Editor) -> None:
    editor.apply(DuplicateNodes(editor.labels))


def copy(editor: Editor) -> None:
    editor.window.windows.clipping = copy_nodes(editor.model, editor.labels)
    QApplication.clipboard().setText("\n".join(editor.labels))


def cut(editor: Editor) -> None:
    copy(editor)
    delete(editor)


def paste(editor: Editor) -> None:
    if (clipping := editor.window.windows.clipping) is None:
        raise EditError("no nodes have been copied")
    editor.apply(Paste(clipping, editor.current_graph()))


def rename(editor: Editor) -> None:
    def rename_tensor(scope: Scope, old: str) -> None:
        editor.ask(
            "Rename",
            [Field("Tensor name", old)],
            lambda name: editor.apply(RenameTensor(old, name.strip(), scope.name), name.strip()),
        )

    if editor.document.selection.tensor is not None:
        editor.with_tensor(rename_tensor)
        return
    _, node = editor.one_node()
    editor.ask(
        "Rename",
        [Field("Node name", node.name)],
        lambda name: editor.apply(RenameNode(node.label, name.strip())),
    )


def change_type(editor: Editor) -> None:
    _, node = editor.one_node()
    field = _operator_field(editor, qualified_name(node.op))
    editor.ask("Change", [field], lambda operator: editor.apply(ChangeType(node.label, operator)))


def _operator_field(editor: Editor, text: str) -> Field:
    names = [qualified_name(spec.key) for spec in available_operators(editor.model)]
    return Field("Operator", text, suggestions=names)
