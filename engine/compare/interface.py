"""What a caller of the two models would notice: their inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compare.metrics import axis_orders, channel_orders
from opscope.engine.compare.node_matching import pair_names
from opscope.engine.graph.dims import Expr, Shape, format_shape
from opscope.engine.graph.layout import Layout


def interface_changes(ours: Analysis, theirs: Analysis) -> list[str]:
    """Both are settled. Outputs go by their inferred sizes, since declared ones may be stale.

    Another name or another place for the channels is no change: the two line up all the same.
    """
    changes = []
    for what, here, there in (
        ("input", list(ours.graph.required_inputs), list(theirs.graph.required_inputs)),
        ("output", list(ours.graph.outputs), list(theirs.graph.outputs)),
    ):
        pairs = pair_names(here, there)
        lost = [name for name in there if name not in pairs.values()]
        changes += [f"the reference's {what} '{name}' is missing" for name in lost]
        changes += [f"the reference has no {what} '{name}'" for name in here if name not in pairs]
        for name, other in pairs.items():
            now, was = ours.layout(name), theirs.layout(other)
            if now and was:
                changes += [f"the {what} '{name}' {how}" for how in _changes(now, was, what)]
    return changes


def _changes(now: Layout, was: Layout, what: str) -> Iterator[str]:
    if now.type_name and was.type_name and now.type_name != was.type_name:
        yield f"is {now.type_name}, and {was.type_name} in the reference"
    if now.shape is None or was.shape is None or now.container or was.container:
        return
    sizes = f"is {format_shape(now.shape)}, and {format_shape(was.shape)} in the reference"
    if len(now.shape) != len(was.shape):
        known = all(isinstance(size, int) for size in (*now.shape, *was.shape))
        if not (known and axis_orders(now.shape, was.shape)):
            yield sizes
        return
    turned = [tuple(was.shape[i] for i in order) for order in channel_orders(len(was.shape))]
    if all(_clashes(now.shape, shape, what) for shape in turned):
        axis = _clashes(now.shape, was.shape, what)[0]
        fixed = isinstance(now.shape[axis], int), isinstance(was.shape[axis], int)
        where = "here" if fixed[0] else "there"
        yield sizes if all(fixed) else f"{sizes}: axis {axis} is frozen {where}"


def _clashes(now: Shape, was: Shape, what: str) -> list[int]:
    """An output's unknown size may well be fixed, and clashes with nothing. An input's is free."""

    def is_free(size: object) -> bool:
        return isinstance(size, Expr) or (what == "input" and not isinstance(size, int))

    def clash(a: object, b: object) -> bool:
        return isinstance(a, int) and (is_free(b) or (isinstance(b, int) and a != b))

    pairs = enumerate(zip(now, was, strict=True))
    return [axis for axis, (a, b) in pairs if clash(a, b) or clash(b, a)]
