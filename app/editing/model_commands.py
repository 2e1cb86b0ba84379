"""The commands that change the whole model. The Changes panel tells what each did."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from opscope.app.editing.editor import Editor
from opscope.app.editing.prompt import Field
from opscope.app.marks import Selection
from opscope.engine.editing.adapting import AdaptInput, numbers_in, picture_inputs
from opscope.engine.editing.base import WholeModelEdit
from opscope.engine.editing.lifting import LiftGraph, liftable
from opscope.engine.editing.metadata import SetMetadata
from opscope.engine.editing.opsets import SetOpset, opset_choices, require_onnx
from opscope.engine.editing.signatures import UseSignature
from opscope.engine.errors import EditError
from opscope.engine.graph.signatures import signatures_of
from opscope.engine.session import Session
from opscope.engine.simplify.edits import Simplify
from opscope.engine.simplify.folding import FoldNodes, inputs_behind

_AS_IT_IS = "as it is"


def _apply(editor: Editor, title: str, make: Callable[[Session], WholeModelEdit]) -> None:
    """`make` is called on the worker."""
    document = editor.document

    def applied() -> None:
        editor.prompt.dismiss()
        document.message.emit(None)
        document.select(Selection())
        editor.window.show_panel("Changes")
        editor.window.make_room("Changes", height=0.32)

    document.change(lambda session: session.apply(make(session)), applied, title)


def simplify(editor: Editor) -> None:
    _apply(editor, "Simplifying", lambda _: Simplify())


def change_opset(editor: Editor) -> None:
    require_onnx(editor.model, "has an opset to change")
    now = str(editor.model.opsets.get("", ""))
    field = Field("Opset", now, [str(version) for version in opset_choices()])
    editor.ask(
        "Convert", [field], lambda text: _apply(editor, "Converting", lambda _: SetOpset(int(text)))
    )


def fold(editor: Editor) -> None:
    labels, load = editor.labels, editor.window.runner.feeds()

    def make(session: Session) -> FoldNodes:
        needed = inputs_behind(session.snapshot.analysis.settled()[0], labels)
        feeds: dict[str, Any] = load(session.model) if needed else {}
        return FoldNodes(labels, {name: feeds[name] for name in needed} or None)

    _apply(editor, "Folding", make)


def lift(editor: Editor) -> None:
    if not (names := liftable(editor.model)):
        raise EditError("the model has no subgraph or function")
    near = [f"{node.label}/{key}" for _, node in editor.selected for key in node.subgraphs]
    near += [node.type for _, node in editor.selected] + [editor.current_graph()]
    field = Field("Graph", next((name for name in near if name in names), ""), names)
    editor.ask(
        "Lift out", [field], lambda name: _apply(editor, "Lifting", lambda _: LiftGraph(name))
    )


def use_signature(editor: Editor) -> None:
    if len(names := signatures_of(editor.model)) < 2:
        raise EditError("the model has no other signature")
    field = Field("Signature", names[1], names)
    editor.ask("Use", [field], lambda name: editor.apply(UseSignature(name)))


def adapt_input(editor: Editor) -> None:
    inputs, selected = list(editor.model.graph.required_inputs), editor.document.selection.tensor
    if not inputs:
        raise EditError("the model has no inputs")
    likely = selected if selected in inputs else [*picture_inputs(editor.model), *inputs][0]

    def with_form(name: str, order: str, dtype: str) -> None:
        form = name, order != _AS_IT_IS, dtype != _AS_IT_IS
        fields = [
            Field("Scale", "255" if form[2] else "1"),
            Field("Mean", "0", suggestions=["0.485, 0.456, 0.406"]),
            Field("Std", "1", suggestions=["0.229, 0.224, 0.225"]),
        ]
        editor.ask("Change", fields, partial(with_numbers, form))

    def with_numbers(form: tuple[str, bool, bool], scale: str, mean: str, std: str) -> None:
        if len(divisor := numbers_in(scale, "the scale")) != 1:
            raise EditError(f"expected one number as the scale, found '{scale}'")
        edit = AdaptInput(
            *form, numbers_in(mean, "the mean"), numbers_in(std, "the std"), divisor[0]
        )
        _apply(editor, "Adapting", lambda _: edit)

    fields = [
        Field("Input", likely or "", inputs),
        Field("Axes", "NHWC", ["NHWC", _AS_IT_IS]),
        Field("Type", "uint8", ["uint8", _AS_IT_IS]),
    ]
    editor.ask("Next", fields, with_form)


def _properties(editor: Editor) -> dict[str, str]:
    require_onnx(editor.model, "has metadata to edit")
    return dict(editor.model.properties or {})


def set_metadata(editor: Editor) -> None:
    held = _properties(editor)

    def with_key(key: str) -> None:
        if not (key := key.strip()):
            raise EditError("metadata needs a key")
        field = Field("Value", held.get(key, ""))
        editor.ask("Set", [field], lambda value: editor.apply(SetMetadata(key, value)))

    editor.ask("Next", [Field("Key", suggestions=list(held))], with_key)


def remove_metadata(editor: Editor) -> None:
    if not (keys := list(_properties(editor))):
        raise EditError("the model has no metadata")
    field = Field("Key", choices=keys)
    editor.ask("Remove", [field], lambda key: editor.apply(SetMetadata(key, None)))
