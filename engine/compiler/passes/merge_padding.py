from __future__ import annotations

from dataclasses import replace
from functools import reduce

from opscope.engine.compiler.layers import is_sized
from opscope.engine.compiler.operations.placed import Placed, Rearrange
from opscope.engine.compiler.reorders import insert_reorder
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.graph.layout import Padding
from opscope.engine.graph.memory_format import PLAIN_FORMATS
from opscope.engine.graph.node import Node


def merge_padding(rewriter: Rewriter) -> None:
    wishes: dict[str, list[tuple[Node, Padding]]] = {}
    for node, op in rewriter.nodes(Placed):
        x = rewriter.layout(node.inputs[0])
        if x.shape is None or x.format in PLAIN_FORMATS or isinstance(op, Rearrange):
            continue
        if not is_sized(x.shape[1:]):
            rewriter.decline("padding", "the size of its images is not known", node)
            continue
        around, fill = op.margins((1, *x.shape[1:]))
        if any(map(any, around)):
            lower, upper = zip((0, 0), (0, 0), *around, strict=True)
            wishes.setdefault(node.inputs[0], []).append((node, Padding(lower, upper, fill)))
    for name, wanted in wishes.items():
        # Zeros win. A maximum pool that shares the tensor then pads a copy as it runs.
        fill = max(padding.fill for _, padding in wanted)
        served = {node: padding for node, padding in wanted if padding.fill == fill}
        _pad(rewriter, name, reduce(Padding.merge, served.values()), list(served))


def why_unpaddable(rewriter: Rewriter, name: str, but: Node | None = None) -> str:
    """Why the tensor's producer cannot write it with padding; empty if it can."""
    if not isinstance(rewriter.op(rewriter.producer(name)), Placed):
        return f"the producer of '{name}' cannot write padding"
    if name in rewriter.pinned:
        return f"'{name}' is an output, or is read by a subgraph"
    for reader in rewriter.readers(name):
        if not isinstance(rewriter.op(reader), Placed) and (but is None or reader.id != but.id):
            return f"'{reader.label}' cannot read '{name}' with padding"
    return ""


def _pad(rewriter: Rewriter, name: str, padding: Padding, readers: list[Node]) -> None:
    producer = rewriter.producer(name)
    if refusal := why_unpaddable(rewriter, name):
        op = Rearrange(format=rewriter.layout(name).format, padding=padding)
        insert_reorder(rewriter, name, readers, op, refusal)
    elif producer is not None:
        op = replace(rewriter.op(producer), padding=padding)
        padded = rewriter.successor(producer, op, attributes=producer.attributes)
        labels = ", ".join(f"'{reader.label}'" for reader in readers)
        reason = f"it writes the border for {labels}, which saves a padded copy"
        rewriter.replace("padding", reason, [producer], [padded])


PASS = Pass(
    "padding",
    "Merge padding into producers",
    "Has each producer write the border that the windows of its readers reach into.",
    merge_padding,
)
