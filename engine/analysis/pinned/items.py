"""Keeps the items of a batch apart where no constant can: in outputs' rows, and in indices."""

from __future__ import annotations

from dataclasses import replace

from opscope.engine.analysis.pinned.draft import Draft
from opscope.engine.analysis.pinned.flow import Flow, axes_with, stride_of
from opscope.engine.dialects.size_nodes import spell
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.dims import Shape, substitute
from opscope.engine.ops.shape.gather import Gather


def put_in_order(draft: Draft, flow: Flow, output: str) -> None:
    """Makes the items of an output follow one another along its first axis."""
    scope, batch = draft.scope, flow.batch
    if (place := flow.place(scope, output)) is None or scope.graph.readers(output):
        raise UnsupportedError("other nodes read the output")
    if place.run is None:
        _join_by_item(draft, flow)
        return
    shape = scope.facts[output].shape
    split = draft.sizes([-1, batch, stride_of(shape, place.axis, place.run)])
    draft.pass_on(output, "reshape", split)
    draft.pass_on(output, "transpose", order=(1, 0, 2))
    rest = [substitute(size, {batch.text: 1}) for size in shape[1:]]
    draft.pass_on(output, "reshape", draft.sizes([-1, *rest]))


def _join_by_item(draft: Draft, flow: Flow) -> None:
    """For a node that joins the rows of the whole batch, such as those of several scales."""
    node = draft.node
    for slot, name in enumerate(node.inputs):
        _shape_in_order(draft, flow, name)
        draft.read(slot, draft.add("reshape", name, draft.sizes([flow.batch, -1])))
    draft.node = replace(draft.node, attributes={**node.attributes, "axis": 1})
    shape = draft.scope.facts[node.outputs[0]].shape
    draft.pass_on(node.outputs[0], "reshape", draft.sizes([-1, *shape[1:]]))


def gather_by_item(draft: Draft, flow: Flow) -> None:
    """Each item's indices pick from its own rows, as after a detector's choice of best boxes."""
    scope, node = draft.scope, draft.node
    op, (data, indices) = scope.binder.bind(node).op, node.inputs[:2]
    rows = _shape_in_order(draft, flow, data)
    _shape_in_order(draft, flow, indices)
    if not isinstance(op, Gather) or op.axis % len(rows) or scope.facts[indices].dtype != "int64":
        raise UnsupportedError("it does not pick rows")
    inputs = (
        draft.add("reshape", data, draft.sizes([flow.batch, -1, *rows[1:]])),
        draft.add("reshape", indices, draft.sizes([flow.batch, -1, 1])),
    )
    key, attributes = spell("take each", node.op, scope.model.opsets.get("", 1))
    draft.node = replace(node, op=key, inputs=inputs, attributes=attributes)
    shape = scope.facts[node.outputs[0]].shape
    draft.pass_on(node.outputs[0], "reshape", draft.sizes([-1, *shape[1:]]))


def scatter_by_item(draft: Draft, flow: Flow) -> None:
    """For `y[..., :2] = z`. With the batch as the last axis, one item's indices serve all."""
    scope, node = draft.scope, draft.node
    data, indices, updates = (scope.facts[name].shape for name in node.inputs)
    if axes_with(indices, flow.batch.text) or not data[:1] == updates[:1] == (flow.batch,):
        raise UnsupportedError("its indices are not those of one item")
    for slot, shape in ((0, data), (2, updates)):
        moved = draft.add("transpose", node.inputs[slot], order=(*range(1, len(shape)), 0))
        draft.read(slot, draft.add("reshape", moved, draft.sizes([1, *shape[1:], -1])))
    draft.pass_on(node.outputs[0], "reshape", draft.sizes([*data[1:], -1]))
    draft.pass_on(node.outputs[0], "transpose", order=(len(data) - 1, *range(len(data) - 1)))


def _shape_in_order(draft: Draft, flow: Flow, name: str) -> Shape:
    place = flow.place(draft.scope, name)
    if not place or not flow.is_in_order(place, shape := draft.scope.facts[name].shape):
        raise UnsupportedError("its items are mixed already")
    return shape
