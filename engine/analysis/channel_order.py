"""Which tensors have their channels last, where the operations around them say so."""

from __future__ import annotations

from opscope.engine.dialects.registry import Binder
from opscope.engine.graph.model import Model
from opscope.engine.ops.convolution.channels_last import ChannelsLast, ImageConv, ImageConvTranspose
from opscope.engine.ops.core.base import Op

_KEEPING_FAMILIES = ("activation", "arithmetic", "quantisation", "pooling")
_KEEPING_KINDS = ("concat", "split", "pad", "slice", "cast", "softmax", "resize")


def channels_last_tensors(model: Model, binder: Binder) -> set[str]:
    """Those of a layer that takes them so, with its filters, and on past nodes that move no axis.

    It goes by no sizes, so it also names vectors such as biases.
    """
    found: list[str] = []
    alike: dict[str, list[list[str]]] = {}
    for _, node in model.walk():
        if (binding := binder.try_bind(node)) is None:
            continue
        names = [name for name in (*node.inputs, *node.outputs) if name]
        if _takes_channels_last(op := binding.op):
            found += names
        elif op.family in _KEEPING_FAMILIES or op.kind in _KEEPING_KINDS:
            data = [x for slot, x in enumerate(binding.operands) if op.role(slot) != "setting"]
            names = [name for name in names if name in data or name in node.outputs]
            for name in names:
                alike.setdefault(name, []).append(names)
    for name in found:
        found += [other for names in alike.pop(name, ()) for other in names]
    return set(found)


def _takes_channels_last(op: Op | None) -> bool:
    layers = ChannelsLast | ImageConv | ImageConvTranspose
    return op is not None and (isinstance(op, layers) or _takes_channels_last(op.wrapped))
