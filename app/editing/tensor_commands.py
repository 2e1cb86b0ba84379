"""The commands that work on constants, inputs and outputs. Each takes the `Editor`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from opscope.app.editing.constant_editor import ConstantEditor
from opscope.app.editing.editor import Editor
from opscope.app.editing.node_commands import port_names
from opscope.app.editing.prompt import Field
from opscope.engine import limits
from opscope.engine.editing.boundaries import (
    AddInput,
    AddOutput,
    MakeInput,
    RemoveInput,
    RemoveOutput,
)
from opscope.engine.editing.constants import AddConstant
from opscope.engine.editing.parsing import ELEMENT_TYPES, element_type, plain_dims
from opscope.engine.editing.pruning import Extract, RemoveUnused
from opscope.engine.editing.scopes import Scope, free_name, scope_named
from opscope.engine.editing.values import constant_in, find_constant
from opscope.engine.errors import EditError
from opscope.engine.graph.tensor import Tensor

_TYPE = Field("Type", "float32", sorted(ELEMENT_TYPES))


def new_input(editor: Editor) -> None:
    def answer(name: str, shape: str, dtype: str, graph: str) -> None:
        editor.apply(AddInput(name.strip(), plain_dims(shape), dtype, graph), name.strip())

    fields = [Field("Name", _free(editor, "input")), Field("Shape", "1, 3, 224, 224"), _TYPE]
    editor.ask_with_graph("Add", fields, answer)


def new_constant(editor: Editor) -> None:
    """For an input of the selected node, since a constant shows only on its readers' cards."""
    if len(editor.selected) != 1:
        raise EditError("select the node that is to read the constant first")
    scope, node = editor.one_node()
    ports, free = port_names(scope, node)

    def answer(shape: str, dtype: str, port: str) -> None:
        name = _free(editor, f"{node.name or node.type.lower()}.{port.partition(' ')[2]}")
        edit = AddConstant(name, _zeros(shape, dtype), node.label, ports.index(port))
        editor.apply(edit, then=lambda: _show_constant(editor, name, scope.name))

    editor.ask("Add", [Field("Shape", "1"), _TYPE, Field("Input", ports[free], ports)], answer)


def _zeros(text: str, type_name: str) -> Tensor:
    dims, dtype = plain_dims(text), element_type(type_name)
    shape = tuple(dim for dim in dims if isinstance(dim, int))
    if len(shape) < len(dims):
        raise EditError("a constant's sizes must be whole numbers")
    limits.RANK.check(len(shape))
    limits.TENSOR_BYTES.check(math.prod(filter(None, shape)) * dtype.itemsize)
    return Tensor(dtype, shape, lambda: np.full(shape, "" if dtype.hasobject else 0, dtype))


def edit_constant(editor: Editor) -> None:
    """The selected constant, or one that the selected node reads or holds."""
    if editor.document.selection.tensor is not None:
        editor.with_tensor(lambda scope, name: _show_constant(editor, name, scope.name))
        return
    scope, node = editor.one_node()
    names = [n for n in dict.fromkeys((*node.inputs, *node.outputs)) if _is_constant(scope, n)]
    if not names:
        raise EditError(f"'{node.label}' reads no constant")
    editor.pick("Constant", names, lambda index: _show_constant(editor, names[index], scope.name))


def _show_constant(editor: Editor, name: str, graph: str) -> None:
    scope, _ = find_constant(editor.model, name, graph)
    editor.constant_editor = editor.constant_editor or ConstantEditor(editor.window)
    editor.constant_editor.show_constant(name, scope.name)


def make_output(editor: Editor) -> None:
    editor.with_tensor(lambda scope, name: editor.apply(AddOutput(name, scope.name)))


def make_local_output(editor: Editor) -> None:
    editor.with_tensor(lambda scope, name: editor.apply(AddOutput(name, scope.name, True)))


def remove_output(editor: Editor) -> None:
    editor.with_tensor(lambda scope, name: editor.apply(RemoveOutput(name, scope.name)))


def make_input(editor: Editor) -> None:
    editor.with_tensor(lambda scope, name: editor.apply(MakeInput(name, scope.name)))


def remove_input(editor: Editor) -> None:
    editor.with_tensor(lambda scope, name: editor.apply(RemoveInput(name, scope.name)))


def end_here(editor: Editor) -> None:
    """The selected tensor, or the selected nodes' outputs, replace the outputs they lead to."""

    def end_at(scope: Scope, names: Sequence[str]) -> None:
        kept = _outputs_apart_from(scope, names)
        editor.apply(Extract((), tuple(dict.fromkeys([*kept, *names])), scope.name))

    if selected := editor.selected:
        end_at(selected[0][0], [name for _, node in selected for name in node.outputs if name])
    else:
        editor.with_tensor(lambda scope, name: end_at(scope, [name]))


def _outputs_apart_from(scope: Scope, names: Sequence[str]) -> list[str]:
    """The model's outputs that do not depend on these tensors of a graph."""
    graph = scope.model.graph
    start = [node.id for name in names for node in graph.readers(name)]
    while scope.parent and scope.holder:
        start = [scope.holder.id]
        scope = scope.parent
    if scope.function:  # any call may lead to any output
        return []
    after = graph.topology.descendants(start)
    producer = graph.topology.producer
    return [x for x in graph.outputs if graph.defines(x) and producer.get(x) not in after]


def start_here(editor: Editor) -> None:
    if selected := editor.selected:
        editor.apply(Extract(_borders(editor)[0], (), selected[0][0].name))
    else:
        editor.with_tensor(lambda scope, name: editor.apply(Extract((name,), (), scope.name)))


def keep_selection(editor: Editor) -> None:
    editor.apply(Extract(*_borders(editor), editor.current_graph()))


def _borders(editor: Editor) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The data that enters the selected nodes, and the tensors that leave them or end there."""
    selected = editor.selected
    scope = selected[0][0]
    if any(other.name != scope.name for other, _ in selected):
        raise EditError("the selected nodes lie in different graphs")
    ids, graph = {node.id for _, node in selected}, scope.graph
    written = [name for _, node in selected for name in node.outputs if name]
    read = dict.fromkeys(name for _, node in selected for name in node.reads if name)
    inner = set(written)
    inputs = [name for name in read if name not in inner and not _is_constant(scope, name)]
    outputs = [
        name
        for name in written
        if name in graph.outputs
        or name not in read
        or not ids.issuperset(graph.topology.readers[name])
    ]
    return tuple(inputs), tuple(outputs)


def remove_unused(editor: Editor) -> None:
    editor.apply(RemoveUnused())


def _is_constant(scope: Scope, name: str) -> bool:
    home = scope.defining(name)
    return home is not None and constant_in(home, name) is not None


def _free(editor: Editor, wanted: str) -> str:
    return free_name(wanted, scope_named(editor.model, editor.current_graph()).tensor_names())
