"""Recurrent cells, state, loops and branches."""

from __future__ import annotations

import itertools
import math

from opscope.engine.dialects.base import AttributeSpec, Binding
from opscope.engine.dialects.ir.port_maps import Entry, parse_entries
from opscope.engine.dialects.ir.table import (
    both,
    dtype_in,
    legacy,
    modern,
)
from opscope.engine.dialects.vocabulary import (
    REQUIRED,
    Layer,
    choice,
    flag,
    integer,
    integers,
    number,
    numbers,
    text,
    texts,
)
from opscope.engine.errors import GraphError
from opscope.engine.graph.graph import Graph
from opscope.engine.ops.control.port_mapped import Arm, Branch, Cut, Iterate, Link
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.linear import recurrent
from opscope.engine.ops.linear.recurrent import GRU, LSTM, RNN, Recurrent
from opscope.engine.ops.linear.recurrent_sequences import OneDirection, RecurrentSequence
from opscope.engine.ops.primitives import (
    ReadBuffer,
    WriteBuffer,
)

_CELLS = {"LSTM": LSTM, "GRU": GRU, "RNN": RNN}
_CELL = {
    "hidden_size": integer(REQUIRED),
    "activations": texts(),
    "activations_alpha": numbers(),
    "activations_beta": numbers(),
    "clip": number(0.0, "0 means none."),
}
_GRU = {**_CELL, "linear_before_reset": flag()}
_DIRECTION = choice("forward", "reverse", "bidirectional")
_UNROLLED = {"axis": integer(1, "The axis of time."), "direction": choice("Forward", "Backward")}
_BODY = AttributeSpec("", "graph", required=True)
_MAP = texts(help="Entries such as 'input external=0 internal=1 axis=1', by position.")
_EDGES = texts(help="Entries such as 'edge from=0 to=1', by position.")


def _cell(layer: Layer, direction: str = "forward") -> Recurrent:
    kind = _CELLS[layer.type.removesuffix("Cell").removesuffix("Sequence")]
    functions = tuple(recurrent.Activation(name.lower()) for name in layer["activations"])
    extra = {"linear_before_reset": layer["linear_before_reset"]} if kind is GRU else {}
    return kind(direction, layer["hidden_size"], functions, layer["clip"] or math.inf, **extra)


def _operands(layer: Layer, *others: str) -> list[str]:
    """x, h, c, lengths, w, r and bias, of which those that are `others` are absent."""
    given = (layer.input(slot) for slot in itertools.count())
    absent = (*others, *(() if layer.type.startswith("LSTM") else ("c",)))
    return [
        "" if name in absent else next(given) for name in ("x", "h", "c", "lengths", "w", "r", "b")
    ]


@modern("LSTMCell", "x h c w r b? p?", "h c", since=4, **_CELL)
@modern("GRUCell", "x h w r b?", "h", since=3, **_GRU)
@modern("RNNCell", "x h w r b?", "h", **_CELL)
def cell(layer: Layer) -> Binding:
    """One step of a recurrent network."""
    return Binding(OneDirection(_cell(layer)), _operands(layer, "lengths"))


@modern("LSTMSequence", "x h c lengths w r b", "y h c", since=5, **_CELL, direction=_DIRECTION)
@modern("GRUSequence", "x h lengths w r b", "y h", since=5, **_GRU, direction=_DIRECTION)
@modern("RNNSequence", "x h lengths w r b", "y h", since=5, **_CELL, direction=_DIRECTION)
def sequence(layer: Layer) -> Binding:
    """Runs a recurrent network. Its input is (batch, steps, inputs)."""
    return Binding(RecurrentSequence(_cell(layer, layer["direction"])), _operands(layer))


@legacy("LSTMCell", "x h c weights biases?", "h c", **_CELL)
@legacy("GRUCell", "x h weights biases?", "h", **_GRU)
@legacy("RNNCell", "x h weights biases?", "h", **_CELL)
def legacy_cell(layer: Layer) -> Binding:
    """One step of a recurrent network. Each row of weights is for x, then for h."""
    return Binding(OneDirection(_cell(layer)), _operands(layer, "lengths", "r"))


@legacy("LSTMSequence", "x h? c? lengths? weights biases?", "y h? c?", **_CELL, **_UNROLLED)
@legacy("GRUSequence", "x h? lengths? weights biases?", "y h?", **_GRU, **_UNROLLED)
@legacy("RNNSequence", "x h? lengths? weights biases?", "y h?", **_CELL, **_UNROLLED)
def legacy_sequence(layer: Layer) -> Binding:
    """Gives a recurrent network over a sequence. Each row of weights is for x, then for h."""
    direction = "forward" if layer["direction"] == "Forward" else "reverse"
    return Binding(OneDirection(_cell(layer, direction), layer["axis"]), _operands(layer, "r"))


@modern(
    "ReadValue",
    "initial?",
    since=6,
    variable_id=text(REQUIRED),
    variable_shape=text(),
    variable_type=text("f32"),
)
def read_value(layer: Layer) -> Op:
    """Gives what the previous run assigned to the variable; before that, the input, or zeros."""
    if layer.input(0):
        return ReadBuffer(layer["variable_id"])
    words = (layer["variable_shape"] or "").strip("[]").split(",")
    shape = tuple(int(word) if word.strip().isdecimal() else 0 for word in words if word)
    return ReadBuffer(layer["variable_id"], shape, dtype_in(layer, "variable_type"))


@modern("Assign", "value", since=6, variable_id=text(REQUIRED))
def assign(layer: Layer) -> Op:
    """Stores its input for the next run."""
    return WriteBuffer(layer["variable_id"])


@legacy(
    "Memory",
    "value?",
    "y?",
    id=text(REQUIRED),
    index=integer(1, "1 reads, and 0 stores."),
    size=integer(2),
    shape=integers(help="Saved as the sizes of its port."),
)
def memory(layer: Layer) -> Op:
    """Keeps a tensor between runs. Two layers with one id share a buffer: one reads what the other
    stored in the last run.
    """
    if layer["index"] == 1:
        return ReadBuffer(layer["id"], layer["shape"] or None)
    if not layer.input(0):
        raise GraphError("its input 'value' is not connected")
    return WriteBuffer(layer["id"])


def _body(layer: Layer, name: str) -> Graph:
    if name not in layer.node.subgraphs:
        raise GraphError(f"it has no {name}")
    return layer.node.subgraphs[name]


def _link(entry: Entry, outer: int, inner: int) -> Link:
    cut = None
    if "axis" in entry.fields and (axis := entry.number("axis")) != -1:
        stride = entry.number("stride", 1)
        size = entry.number("part_size", abs(stride))
        if not stride or size < 1:
            raise GraphError(f"expected a stride and a part size other than 0 in '{entry}'")
        cut = Cut(axis, entry.number("start", 0), entry.number("end", -1), stride, size)
    return Link(entry.position("external", outer), entry.position("internal", inner), cut)


def _links(
    layer: Layer, entries: list[Entry], body: Graph
) -> tuple[tuple[Link, ...], tuple[Link, ...]]:
    count, mapped = len(layer.node.outputs), [e for e in entries if e.number("external") >= 0]
    inputs = [_link(e, len(layer.inputs), len(body.inputs)) for e in mapped if e.side == "input"]
    outputs = [_link(e, count, len(body.outputs)) for e in mapped if e.side == "output"]
    outputs.sort(key=lambda link: link.outer)
    if [link.outer for link in outputs] != list(range(count)):
        raise GraphError(f"expected its port map to name each of its {count} outputs once")
    return tuple(inputs), tuple(outputs)


@both("TensorIterator", "inputs*", "outputs*", body=_BODY, port_map=_MAP, back_edges=_EDGES)
@modern(
    "Loop",
    "trip_count condition inputs?*",
    "outputs*",
    since=5,
    body=_BODY,
    port_map=_MAP,
    back_edges=_EDGES,
)
def iterate(layer: Layer) -> Op:
    """Runs its body once for each part of its inputs, or in a loop."""
    body, entries = _body(layer, "body"), parse_entries(layer["port_map"])
    counts = {"input": len(body.inputs), "output": len(body.outputs)}
    back_edges = tuple(
        (edge.position("from", counts["output"]), edge.position("to", counts["input"]))
        for edge in parse_entries(layer["back_edges"])
    )
    purposes = {
        entry.fields["purpose"]: entry.position("internal", counts[entry.side])
        for entry in entries
        if "purpose" in entry.fields
    }
    special = purposes.get("current_iteration"), purposes.get("execution_condition")
    return Iterate(body, *_links(layer, entries, body), back_edges, layer.type == "Loop", *special)


@modern(
    "If",
    "condition inputs?*",
    "outputs*",
    since=8,
    then_body=_BODY,
    else_body=_BODY,
    then_port_map=_MAP,
    else_port_map=_MAP,
)
def branch(layer: Layer) -> Op:
    """Runs one body if the condition holds, and otherwise the other."""

    def arm(name: str) -> Arm:
        body, entries = _body(layer, f"{name}_body"), parse_entries(layer[f"{name}_port_map"])
        return Arm(f"{name}_body", body, *_links(layer, entries, body))

    return Branch((arm("then"), arm("else")))
