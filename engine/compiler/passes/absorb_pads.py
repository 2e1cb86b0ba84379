from __future__ import annotations

from dataclasses import replace

from opscope.engine.compiler.patterns import scalar
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.graph.node import Node
from opscope.engine.ops.convolution.channels_last import ImageConv
from opscope.engine.ops.convolution.conv import Conv
from opscope.engine.ops.integer.layers import IntegerLayer
from opscope.engine.ops.shape.padding import Pad


def absorb_pads(rewriter: Rewriter) -> None:
    _absorb_zero_points(rewriter)
    for node, conv in rewriter.nodes(Conv):
        padded, *others = rewriter.operands(node)
        pad = rewriter.producer(padded)
        if pad is None or type(conv) is not Conv or not isinstance(rewriter.op(pad), Pad):
            continue
        added = spatial_zeros(rewriter, pad)
        refusal = rewriter.why_shared([pad, node], node.outputs[0])
        if not added or conv.auto_pad.startswith("same") or padded in others:
            refusal = "it does more than put a fixed border of zeros around each image"
        if refusal:
            rewriter.decline("pad", refusal, pad, node)
            continue
        own = (not conv.auto_pad and conv.pads) or [0] * len(added)
        op = replace(conv, pads=tuple(map(sum, zip(own, added, strict=True))), auto_pad="")
        fused = rewriter.successor(node, op, [rewriter.operands(pad)[0], *others])
        rewriter.replace("pad", "the convolution can add those zeros itself", [pad, node], [fused])


def _absorb_zero_points(rewriter: Rewriter) -> None:
    """The same for codes, whose channels are last."""
    for node, layer in rewriter.nodes(IntegerLayer):
        padded, *others = rewriter.operands(node)
        pad = rewriter.producer(padded)
        if not (pad and isinstance(rewriter.op(pad), Pad) and isinstance(layer.core, ImageConv)):
            continue
        x, pads, value, axes = rewriter.operands(pad, 4)
        amounts, refusal = rewriter.array(pads), rewriter.why_shared([pad, node], node.outputs[0])
        sides = None if amounts is None or axes else amounts.reshape(2, -1)
        fill = scalar(rewriter, value) if value else 0
        is_zero = rewriter.op(pad).mode == "constant" and fill == layer.inputs[0].zero_point
        if sides is None or not is_zero or sides[:, ::3].any() or sides.min() < 0:
            refusal = "it does more than put a fixed border of zeros around each image"
        elif layer.core.op.auto_pad != "valid" or padded in others:
            refusal = "the convolution has padding of its own"
        elif not refusal:
            op = layer.with_border(sides[:, 1:3].ravel().tolist())
            fused = rewriter.successor(node, op, [x, *others], attributes=node.attributes)
            reason = "the convolution can add those zeros itself"
            rewriter.replace("pad", reason, [pad, node], [fused])
        if refusal:
            rewriter.decline("pad", refusal, pad, node)


def spatial_zeros(rewriter: Rewriter, pad: Node) -> list[int]:
    """The amounts, in the order of a convolution's pads; none if a convolution cannot add them."""
    _, pads, value, axes = rewriter.operands(pad, 4)
    amounts = rewriter.array(pads)
    if rewriter.op(pad).mode != "constant" or amounts is None or axes:
        return []
    sides = amounts.reshape(2, -1)
    if (value and scalar(rewriter, value) != 0) or sides[:, :2].any() or sides.min() < 0:
        return []
    return sides[:, 2:].ravel().tolist()


PASS = Pass(
    "absorb_pads",
    "Fuse pads",
    "Turns a border of zeros before a convolution into that convolution's own padding.",
    absorb_pads,
)
