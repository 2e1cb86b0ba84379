from __future__ import annotations

from opscope.engine.compiler.layers import as_layer
from opscope.engine.compiler.operations.convolution import ConvLayer, PackFilters
from opscope.engine.compiler.operations.dense import PackMatrix
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.graph.dims import format_shape
from opscope.engine.kernels.simd import W
from opscope.engine.ops.convolution.conv import ConvTranspose


def pack_weights(rewriter: Rewriter) -> None:
    for node, _ in rewriter.nodes():
        if (layer := as_layer(rewriter, node)) is None:
            continue
        x, weights, *others = rewriter.operands(node)
        if not rewriter.is_constant(weights):
            rewriter.decline("pack", "its weights change, so it packs them in every run", node)
            continue
        op: PackFilters | PackMatrix
        if not isinstance(layer, ConvLayer):
            op = PackMatrix(layer.turned)
        elif isinstance(layer.conv, ConvTranspose):
            reason = "the order depends on its input's size, so its first run packs them"
            rewriter.decline("pack", reason, node)
            continue
        else:
            op = PackFilters(layer.conv, layer.tile)
        before = rewriter.fact(weights)
        after = op.infer(before)
        name = rewriter.new_name(f"{weights if isinstance(weights, str) else node.label}:packed")
        rewriter.facts[name] = after
        label, shown = f"{node.label}:weights", {"block": W}
        packing = rewriter.new_node(op, "PackWeights", label, [weights], [name], shown)
        reader = rewriter.successor(node, layer, [x, name, *others], attributes=node.attributes)
        sizes = f"{format_shape(before.shape)} becomes {format_shape(after.shape)}"
        reason = f"{sizes}: whole blocks of {W} outputs, in the order that the kernel reads"
        rewriter.replace("pack", reason, [node], [packing, reader])


PASS = Pass(
    "pack",
    "Pad and pack weights",
    "Pads constant weights to the vector width and puts them in their kernel's order, once.",
    pack_weights,
)
