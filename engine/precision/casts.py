"""Writes a model in float16 or bfloat16. The inputs and outputs of every graph keep their types."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace
from functools import partial

from opscope.engine.dialects.onnx.narrow_forms import giving, standard_node
from opscope.engine.editing.rewiring import omit, without_unread_constants
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.precision.preparing import Prepared
from opscope.engine.precision.sides import Sides
from opscope.engine.precision.types import FLOAT32, FLOATS, narrowed, with_small_masks


def with_casts(prepared: Prepared, sides: Sides, kept: Set[str]) -> Model:
    if not (narrow := sides.narrow_ids(kept)):
        return prepared.model
    writer = _Writer(prepared, sides, narrow)
    return replace(prepared.model, graph=writer.graph(prepared.model.graph, None))


class _Draft:
    """One graph as it is written. `forms` names its tensors by whether they are narrow."""

    def __init__(self, graph: Graph, outer: _Draft | None) -> None:
        self.graph, self.outer = graph, outer
        self.nodes: list[Node] = []
        self.constants = dict(graph.constants)
        self.forms: dict[str, dict[bool, str]] = {}
        self.masks: dict[str, str] = {}

    def home(self, name: str) -> _Draft:
        return self if self.graph.defines(name) or self.outer is None else self.outer.home(name)

    def constant(self, name: str) -> Tensor | None:
        return None if name in self.graph.inputs else self.graph.constants.get(name)


class _Writer:
    def __init__(self, prepared: Prepared, sides: Sides, narrow: Set[int]) -> None:
        self._prepared, self._sides, self._narrow = prepared, sides, narrow
        self._dtype, self._name = FLOATS[prepared.to], prepared.names()

    def graph(self, graph: Graph, outer: _Draft | None) -> Graph:
        draft = _Draft(graph, outer)
        for node in graph.sorted_nodes():
            draft.nodes.append(self._node(draft, node))
        outputs = tuple(self._form(draft, name, False) for name in graph.outputs)
        changed = {name for name, forms in draft.forms.items() if forms.get(True) == name}
        written = graph.with_fields(
            nodes=by_id(draft.nodes),
            constants=draft.constants,
            outputs=outputs,
            declared=omit(graph.declared, changed),
        )
        return without_unread_constants(written, draft.constants)

    def _node(self, draft: _Draft, node: Node) -> Node:
        op = self._prepared.op(node)
        taken, given = self._sides.ports[node.id] if node.id in self._narrow else ((), ())
        inputs = []
        for slot, name in enumerate(node.inputs):
            home = draft.home(name)
            if op.reads_sizes_only and not home.constant(name):
                inputs.append(next(iter(home.forms.get(name, {False: name}).values())))
            elif slot in taken:
                inputs.append(self._form(draft, name, True))
            elif op.role(slot) != "setting" and home.constant(name):
                inputs.append(self._wide_constant(home, name))
            else:
                inputs.append(self._form(draft, name, False))
        outputs = list(node.outputs)
        for slot in given:
            name = outputs[slot]
            if name in draft.graph.outputs:
                outputs[slot] = self._name(f"{name}_{self._prepared.to}")
            draft.forms[name] = {True: outputs[slot]}
        inner = {key: self.graph(graph, draft) for key, graph in node.subgraphs.items()}
        if given:
            node = giving(node, self._dtype, partial(narrowed, dtype=self._dtype))
        if (tuple(inputs), tuple(outputs)) == (node.inputs, node.outputs) and not inner:
            return node
        return replace(node, inputs=tuple(inputs), outputs=tuple(outputs), subgraphs=inner)

    def _form(self, draft: _Draft, name: str, narrow: bool) -> str:
        """The tensor in that type. Its Cast stands where it is made, outside any loop."""
        home = draft.home(name)
        forms = home.forms.setdefault(name, {False: name})
        if narrow not in forms:
            dtype = self._dtype if narrow else FLOAT32
            is_output = not narrow and name in home.graph.outputs
            forms[narrow] = new = name if is_output else self._name(f"{name}_{dtype.name}")
            if tensor := home.constant(name):
                rounded = narrowed(tensor.array, dtype)
                home.constants[new] = Tensor(dtype, tensor.shape, lambda: rounded)
            else:
                label, opset = self._name(f"{name}_to_{dtype.name}"), self._prepared.opset
                source = [forms[not narrow]]
                home.nodes.append(standard_node("Cast", opset, label, source, new, to=dtype))
        return forms[narrow]

    def _wide_constant(self, home: _Draft, name: str) -> str:
        """A mask that a float32 node applies may reach a Cast, which must leave it finite."""
        tensor = home.graph.constants[name]
        if tensor.dtype != FLOAT32:
            return name
        if (array := with_small_masks(tensor.array, self._dtype)) is tensor.array:
            return name
        if name not in home.masks:
            home.masks[name] = self._name(f"{name}_mask")
            home.constants[home.masks[name]] = Tensor.of(array)
        return home.masks[name]
