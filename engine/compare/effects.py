"""What one tensor's own error does to the outputs: it is taken out, and the model runs on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.compare.difference import Difference
from opscope.engine.compare.metrics import line_up, logical, measure, subtracted
from opscope.engine.compare.own_error import redone, span_of
from opscope.engine.compare.pairs import Pairs
from opscope.engine.compare.sides import Run, as_operand
from opscope.engine.errors import InternalError, RunError
from opscope.engine.ops.core.values import is_float, real_numbers


class Effect(NamedTuple):
    """`moved` is by how much an output changes, in the L2 norm and relative to itself.

    `share` is that over the output's error, and `cured` the part of that error that goes away.
    """

    moved: float = 0.0
    share: float = 0.0
    cured: float = 0.0


_UNBOUNDED = Effect(math.inf, 1.0, 1.0)


def effect_of(pairs: Pairs, found: Difference, goals: Sequence[Difference]) -> Effect:
    """It is tried on the side with the finer numbers, whichever model that is.

    In coarse ones, any change flips roundings downstream, and those would drown it.
    """
    name, run, other = found.tensor, pairs.run, pairs.reference.side
    ours, twin = map(logical, pairs.values(name))
    value = logical(redone(pairs, name, span_of(pairs, name)))
    if subtracted(value, twin) is None or subtracted(ours, twin) is None:  # other sizes, say
        return _UNBOUNDED if _reaches(run, name, goals) else Effect()
    try:
        if isinstance(other, Run) and other.graph_index.coarseness < run.graph_index.coarseness:
            value = line_up(logical(pairs.reference.real(found.twin.name)), value)
            ends = {goal.twin.name: pairs.ours(goal.tensor) for goal in goals}
            return _run_on(other, found.twin.name, value, ends)
        ends = {goal.tensor: pairs.values(goal.tensor)[1] for goal in goals}
        return _run_on(run, name, _without_own_error(ours, value, twin), ends)
    except InternalError:
        raise
    except RunError:  # the rest of the model cannot even take the other side's value
        return _UNBOUNDED


def makes_up_for_others(pairs: Pairs, found: Difference) -> bool:
    """Whether the tensor would be further off without its own error, as with a corrected bias."""
    ours, twin = map(logical, pairs.values(found.tensor))
    value = logical(redone(pairs, found.tensor, span_of(pairs, found.tensor)))
    if subtracted(value, twin) is None or subtracted(ours, twin) is None:
        return False
    return measure(_without_own_error(ours, value, twin), twin).overall > found.accumulated.overall


def _without_own_error(ours: Any, value: Any, twin: Any) -> Any:
    if not is_float(ours.dtype):
        return np.where(value == twin, ours, twin)
    ours, value, twin = map(real_numbers, (ours, value, twin))
    error: Any = subtracted(value, twin)
    return np.where(np.isfinite(error) & (ours != value), ours - error, twin)


def _reaches(run: Run, name: str, goals: Sequence[Difference]) -> bool:
    reached = {name, *(made for node in run.graph_index.after([name]) for made in node.outputs)}
    return any(goal.tensor in reached for goal in goals)


def _run_on(run: Run, name: str, real: Any, ends: Mapping[str, Any]) -> Effect:
    """`ends` has the other side's value for each output. It stops once the change has died out."""
    graph, value = run.graph_index.graph, as_operand(run, name, real)
    rank = graph.topology.rank

    def last_read(tensor: str) -> int:
        return max((rank[i] for i in graph.topology.readers.get(tensor, ())), default=-1)

    results, horizon = {name: run.real(name, value)} if name in ends else {}, last_read(name)
    last = max((rank[graph.topology.producer[end]] for end in ends), default=-1)
    nodes = [n for n in run.graph_index.after([name]) if n.id not in run.graph_index.random]
    nodes = [node for node in nodes if rank[node.id] <= last]
    for node, read in run.run_part(nodes, {name: value}):
        for made in filter(None, node.outputs):
            if made in ends:
                results[made] = run.real(made, read(made), read)
            if last_read(made) > horizon and not measure(read(made), run.stored(made)).is_zero:
                horizon = last_read(made)
        if rank[node.id] >= horizon:
            break
    each = (_effect(run.real(n, run.stored(n)), now, ends[n]) for n, now in results.items())
    return max(each, default=Effect())


def _effect(before: Any, after: Any, aim: Any) -> Effect:
    aim = line_up(before, aim)
    moved, error = measure(after, before).overall, measure(aim, before).overall
    was, left = measure(before, aim).overall, measure(after, aim).overall
    if math.isinf(moved):
        return Effect(moved, 1.0, float(math.isfinite(left)))
    cured = 1 - left / was if 0 < was < math.inf else 0.0
    return Effect(moved, moved / error if error else 0.0, cured)
