"""Random operators are no difference, so the model takes over the reference's draws."""

from __future__ import annotations

from opscope.engine.compare.pairs import Pairs
from opscope.engine.compare.sides import Run, as_operand
from opscope.engine.compare.tensor_matching import Twin


def share_draws(pairs: Pairs) -> list[str]:
    """What follows a draw that has no twin loses its own. Returns the notes for the verdict."""
    run, index = pairs.run, pairs.run.graph_index
    if not index.random:
        return []
    ours, theirs = index.draws, pairs.reference.graph_index.draws
    if isinstance(pairs.reference.side, Run) and len(ours) == len(theirs):
        for name, other in zip(ours, theirs, strict=True):
            pairs.twins.setdefault(name, Twin(other, "structure"))
    for name in filter(pairs.twins.__contains__, ours):
        value, twin = pairs.values(name)
        if getattr(value, "shape", None) == getattr(twin, "shape", ()):
            run.machine.substitute(name, as_operand(run, name, twin))
            run.machine.reset()
    alone = [name for name in ours if name not in pairs.twins]
    for node in index.after(alone):
        for name in node.outputs:
            if name in index.by_chance:
                pairs.twins.pop(name, None)
    first, *more = (run.source(node) for node in index.random.values())
    subject = f"{first.type} '{first.label}' " + (f"and {len(more)} more are" if more else "is")
    if alone:
        return [f"{subject} random. What follows was not compared, since the draw has no twin."]
    return [f"{subject} random, so both sides were given the reference's draw."]
