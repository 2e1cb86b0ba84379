"""Holds pairs against their values. Converters leave old names on tensors that have changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from opscope.engine.compare.difference import Difference
from opscope.engine.compare.metrics import measure
from opscope.engine.compare.own_error import own_errors, redone, span_of, stands_out
from opscope.engine.compare.pairs import Pairs
from opscope.engine.compare.tensor_matching import Neighbours, Twin
from opscope.engine.compare.tolerance import QUANTISED, is_above_rounding

_MOST_REWRITTEN = 8  # tensors between a change and the one that makes up for it
_MADE_UP = 0.01  # of an own error, if the tensor is right all the same
_HEALED = 0.2  # the share of a difference that may be left after that


def confirm_pairs(
    pairs: Pairs,
    neighbours: Neighbours,
    rows: Mapping[str, Difference],
    measure_again: Callable[[str], None],
) -> None:
    """Gives each pair that disagrees a better twin, or parts it, unless it is a true difference.

    `measure_again` brings a tensor's row up to date, or removes it.
    """
    graph = pairs.run.graph_index.graph
    part_rewritten(pairs, rows, measure_again)
    for name in list(rows):
        found = rows.get(name)
        if not found or not found.stands_out:
            continue
        for each in _pair_operands(pairs, neighbours, found):
            for changed_row in (each, *pairs.following([each])):
                measure_again(changed_row)
        found = rows[name]
        if name in graph.outputs or found.twin.matched_by == "hand" or not found.stands_out:
            continue
        changed = [name]
        is_doubtful = _upsets_readers(pairs, rows, changed)
        if is_doubtful and (other := _better_twin(pairs, neighbours, found)):
            pairs.twins[name] = Twin(other, "structure")
        else:
            changed = _strangers(pairs, neighbours, rows, found)
            for stranger in changed:
                del pairs.twins[stranger]
        for each in (*changed, *pairs.following(changed)):
            measure_again(each)


def part_rewritten(
    pairs: Pairs, rows: Mapping[str, Difference], measure_again: Callable[[str], None]
) -> None:
    """The part of confirming that needs no second graph."""
    rewritten = _rewritten(pairs, rows)
    for name in rewritten:
        del pairs.twins[name]
    for name in (*rewritten, *pairs.following(rewritten)):
        measure_again(name)


def _rewritten(pairs: Pairs, rows: Mapping[str, Difference]) -> list[str]:
    """The tensors that differ on the way to one that is right, and would be wrong on their twins.

    This finds a rewrite of any length, such as permuted channels, if nothing else is amiss there.
    """
    outputs = pairs.run.graph_index.graph.outputs
    wrong = {
        name
        for name, row in rows.items()
        if is_above_rounding(row.accumulated, row.precision)
        and row.precision != QUANTISED
        and row.twin.matched_by != "hand"
        and name not in outputs
    }
    found = []
    for row in filter(None, map(rows.get, pairs.following(wrong))):
        if is_above_rounding(row.accumulated, row.precision):
            continue
        span = span_of(pairs, row.tensor)
        own = own_errors(pairs, row.tensor, span) if row.accumulated.is_zero else row.own
        is_far = own and own.overall * _MADE_UP > row.accumulated.overall
        if own is None or (is_far and stands_out(pairs, row.tensor, span, own)):
            found.append(row.tensor)
    ends = len(found)
    for name in found:
        sources = wrong.intersection(span_of(pairs, name).sources)
        wrong -= sources
        found += sorted(sources)
    return found[ends:]


def _pair_operands(pairs: Pairs, neighbours: Neighbours, found: Difference) -> list[str]:
    """Pairs those that have no twin yet by their values, which clears the nodes before them."""
    added = []
    for read, other in neighbours.operands(found.tensor, found.twin.name):
        if read in pairs.twins or read not in pairs.names:
            continue
        value = redone(pairs, read, span_of(pairs, read))
        errors = measure(value, pairs.theirs(other, value))
        is_close = found.own and errors.overall < _HEALED * min(found.own.overall, 1.0)
        if is_close and not is_above_rounding(errors, found.precision):
            pairs.twins[read] = Twin(other, "values")
            added.append(read)
    return added


def _upsets_readers(pairs: Pairs, rows: Mapping[str, Difference], names: list[str]) -> bool:
    """Whether the next nodes go wrong when they are given the twins of these."""
    for row in filter(None, map(rows.get, pairs.following(names))):
        if row.accumulated.is_zero:  # so its own error was taken to be zero too
            own = own_errors(pairs, row.tensor, span_of(pairs, row.tensor))
            if own is None or is_above_rounding(own, row.precision):
                return True
        elif row.stands_out or row.own is None:
            return True
    return False


def _better_twin(pairs: Pairs, neighbours: Neighbours, found: Difference) -> str | None:
    """One nearby that has the right values, or else one that has the right readers."""
    name, twin = found.tensor, found.twin.name
    nearby = neighbours.around(name, twin)
    value = redone(pairs, name, span_of(pairs, name)) if nearby else None
    if value is None or found.own is None:
        return None
    for other in nearby:
        errors = measure(value, pairs.theirs(other, value))
        is_close = errors.overall < _HEALED * min(found.own.overall, 1.0)
        if is_close and not is_above_rounding(errors, found.precision):
            return other
    if found.precision == QUANTISED or neighbours.have_same_readers(name, twin):
        return None
    return next((other for other in nearby if neighbours.have_same_readers(name, other)), None)


def _strangers(
    pairs: Pairs, neighbours: Neighbours, rows: Mapping[str, Difference], found: Difference
) -> list[str]:
    """The tensors from this one on whose twins stand for something else."""
    name = found.tensor
    is_in_place = neighbours.have_same_readers(name, found.twin.name)
    between = _until_healed(pairs, rows, found)
    upsets_readers = _upsets_readers(pairs, rows, between or [name])
    if between:
        return between if upsets_readers or not is_in_place else []
    return [name] if upsets_readers and not is_in_place and found.precision != QUANTISED else []


def _until_healed(pairs: Pairs, rows: Mapping[str, Difference], found: Difference) -> list[str]:
    """The tensors that the difference passes through, if it is gone right after them."""
    assert found.own is not None
    between, healed = [found.tensor], set[str]()
    while len(between) <= _MOST_REWRITTEN:
        name = next((n for n in pairs.following(between) if n not in healed), None)
        if name is None:
            return between if healed else []
        if name not in rows:
            break
        left = own_errors(pairs, name, span_of(pairs, name, between))
        is_small = left is not None and left.overall < _HEALED * min(found.own.overall, 1.0)
        if left and is_small and not is_above_rounding(left, rows[name].precision):
            healed.add(name)
        elif name in pairs.run.graph_index.graph.outputs or pairs.twins[name].matched_by == "hand":
            break
        else:
            between.append(name)
    return []
