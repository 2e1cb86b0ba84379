from __future__ import annotations

from dataclasses import replace
from typing import Any

from opscope.engine.compiler.layers import as_layer, is_sized
from opscope.engine.compiler.operations.convolution import ConvLayer
from opscope.engine.compiler.operations.placed import InFormat, Rearrange
from opscope.engine.compiler.operations.pooling import PoolLayer
from opscope.engine.compiler.patterns import is_float32
from opscope.engine.compiler.reorders import insert_reorder
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.dialects.base import Operand
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.memory_format import PLAIN, PLAIN_FORMATS
from opscope.engine.graph.node import Node
from opscope.engine.ops.convolution.conv import Conv
from opscope.engine.ops.convolution.pooling import AveragePool, GlobalPool, MaxPool
from opscope.engine.ops.core.image_grids import BLOCKED, CHANNELS_LAST, suits_blocking
from opscope.engine.ops.core.values import is_float
from opscope.engine.ops.elementwise.activations import Activation, Clip
from opscope.engine.ops.elementwise.binary import Binary, Variadic
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.elementwise.unary import Unary
from opscope.engine.ops.norm.normalize import BatchNorm, GroupNorm
from opscope.engine.ops.primitives import Power, Reorder
from opscope.engine.ops.reduction.reduce import Reduce
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.shaping import Identity, Transpose
from opscope.engine.ops.shape.slicing import Concat
from opscope.engine.ops.vision.resize import Resize

# These work in the format of their inputs. The second kind needs the channels to stay as they are.
_FOLLOWERS = (Activation, Clip, Unary, Binary, Variadic, Cast, BatchNorm, GroupNorm, Concat)
_WITHIN_CHANNELS = (Resize, Pad, Reduce, GlobalPool, MaxPool, AveragePool)
_RESIDUAL = 4


def choose_formats(rewriter: Rewriter) -> None:
    for node, op in rewriter.nodes():
        if op is None or not any(node.outputs[:1]):
            continue
        layer = as_layer(rewriter, node)
        if isinstance(layer, ConvLayer):
            _place_convolution(rewriter, node, layer)
        elif pool := _as_pool_layer(rewriter, node, op):
            reason = "its kernel pools a block of channels at once"
            _place(rewriter, node, pool, {0: BLOCKED if pool.format == BLOCKED else None}, reason)
        elif _follows(rewriter, node, op):
            wanted = dict.fromkeys(range(len(rewriter.operands(node))))
            if isinstance(op, Concat):
                wanted = dict.fromkeys(wanted, BLOCKED)
            _place(
                rewriter, node, InFormat(op, BLOCKED), wanted, "it can follow its inputs' format"
            )
        elif isinstance(op, Power | Identity):  # their own rules pass the format on
            layout = rewriter.layout(rewriter.operands(node)[0])
            _note_format(rewriter, node.outputs[0], layout.format)
        elif not (op.reads_sizes_only or isinstance(op, Transpose | Reorder)):
            _reorder_inputs(rewriter, node, {})
    for name in rewriter.graph.outputs:
        _reorder_output(rewriter, name)


def _place_convolution(rewriter: Rewriter, node: Node, layer: ConvLayer) -> None:
    channels = layer.conv.channels(layer.weights)
    x = rewriter.layout(rewriter.operands(node)[0])
    wanted: str | None = BLOCKED if channels.reads_blocks else CHANNELS_LAST
    if len(layer.weights) > 4 or (x.format == BLOCKED and channels.groups == 1):
        wanted = None
    reason = "its kernel computes a block of channels at once"
    if channels.format != BLOCKED:
        reason = "its channels are too few, or its groups too uneven, to fill blocks"
    layer = replace(layer, format=channels.format)
    _place(rewriter, node, layer, {0: wanted, _RESIDUAL: BLOCKED}, reason)


def _as_pool_layer(rewriter: Rewriter, node: Node, op: Any) -> PoolLayer | None:
    if not isinstance(op, MaxPool | AveragePool | GlobalPool) or any(node.outputs[1:]):
        return None
    (x,) = rewriter.operands(node)
    shape: Any = rewriter.layout(x).shape
    if not is_float32(rewriter, x) or not is_sized(shape[1:2]):
        return None
    if isinstance(op, GlobalPool):
        if op.function == "lp" or rewriter.layout(x).format != BLOCKED or not is_sized(shape[2:]):
            return None
        op = op.windowed(shape)
    return PoolLayer(op, format=BLOCKED if suits_blocking(shape) else PLAIN)


def _follows(rewriter: Rewriter, node: Node, op: Any) -> bool:
    result = rewriter.layout(node.outputs[0])
    shape: Any = result.shape
    if result.dtype is None or not is_float(result.dtype) or any(node.outputs[1:]):
        return False
    if shape is None or not is_sized(shape[1:2]) or not suits_blocking(shape):
        return False
    if isinstance(op, Conv):  # of narrow floats, or it would be a layer
        weights: Any = rewriter.layout(rewriter.operands(node)[1]).shape
        return (
            result.dtype.itemsize < 4 and is_sized(weights) and op.channels(weights).writes_blocks
        )
    inputs = [rewriter.layout(operand) for operand in rewriter.operands(node) if operand]
    shapes: Any = [each.shape for each in inputs if each.format == BLOCKED]
    if isinstance(op, Concat):
        return bool(shapes) and all(each.shape is not None for each in inputs)
    if isinstance(op, _WITHIN_CHANNELS) and inputs[0].format != BLOCKED:
        return False
    # A small blocked operand, such as a gate for each channel, does not decide the format.
    spans = any(
        len(each) == len(shape) and each[1] == shape[1] and (1 not in each[2:] or each == shape)
        for each in shapes
    )
    return spans and isinstance(op, _FOLLOWERS + _WITHIN_CHANNELS)


def _place(rewriter: Rewriter, node: Node, op: Any, wanted: dict[int, Any], reason: str) -> None:
    placed = rewriter.successor(node, op, outputs=node.outputs[:1], attributes=node.attributes)
    rewriter.replace(f"format {op.format}", reason, [node], [placed])
    _note_format(rewriter, placed.outputs[0], op.format)
    _reorder_inputs(rewriter, placed, wanted)


def _note_format(rewriter: Rewriter, name: str, format: str) -> None:
    fact = rewriter.facts[name]
    rewriter.facts[name] = Fact(fact.layout._replace(format=format), fact.content, fact.reason)


def _reorder_inputs(rewriter: Rewriter, node: Node, wanted: dict[int, str | None]) -> None:
    """`wanted` gives the format for an operand's position, None for any. The rest must be plain."""
    done: set[Operand] = set()
    for slot, operand in enumerate(rewriter.operands(node)):
        format = wanted.get(slot, PLAIN)
        if not operand or not isinstance(operand, str) or format is None or operand in done:
            continue
        found = rewriter.layout(operand).format
        if found != format and not {found, format} <= PLAIN_FORMATS:
            done.add(operand)
            reason = f"'{operand}' is {found}, and '{node.label}' reads {format}"
            insert_reorder(rewriter, operand, [node], Rearrange(format=format), reason)


def _reorder_output(rewriter: Rewriter, name: str) -> None:
    """The output keeps its name, so it is the blocked tensor that gets another."""
    producer, fact = rewriter.producer(name), rewriter.facts[name]
    if producer is None or producer.op.dialect != "compiled" or fact.layout.format != BLOCKED:
        return
    inner = rewriter.new_name(f"{name}:{BLOCKED}", fact, like=name)
    rewriter.redirect(name, inner)
    producer = rewriter.update(producer, outputs=(inner,))
    reorder = rewriter.new_node(Rearrange(), "Reorder", f"{name}:reorder", [inner], [name])
    _note_format(rewriter, name, PLAIN)
    rewriter.replace("reorder", f"the output '{name}' must be plain", [], [reorder], producer)


PASS = Pass(
    "formats",
    "Choose formats",
    "Gives each node the memory format that suits its kernel, and reorders where two differ.",
    choose_formats,
)
