"""Finds the nodes that bring in the difference that matters most."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from opscope.engine.compare.difference import Difference
from opscope.engine.compare.effects import Effect, effect_of, makes_up_for_others
from opscope.engine.compare.graph_index import WEIGHTED
from opscope.engine.compare.guilty_constant import readers_of_guilty_constant
from opscope.engine.compare.metrics import holds
from opscope.engine.compare.own_error import Span, flips_few_codes, span_of
from opscope.engine.compare.pairs import Pairs
from opscope.engine.compare.tolerance import EXACT, QUANTISED, RELATIVE, ROUNDING, Tolerance
from opscope.engine.compare.verdict import Finding
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.graph.node import Node

# Each try costs a part of a run.
_MOST_TRIED, _MOST_OVERFLOWS, _MOST_SUBTLE = 16, 48, 6
_MATTERS = 0.05  # of an output's error
_SUBTLE = 2e-6  # an own error below this is float32's rounding, whatever comes of it
_FEW, _ONE_LAYER = 4, 12  # nodes that can be named together: any, and those around one product
_PASSIVE = frozenset(("identity", "dropout"))
_FLIPPED_CODES = (
    "No node is the cause: given the same inputs, each agrees. Tensors differ because a last "
    "bit makes a quantised value round the other way, which spreads through later layers."
)
_FEW_CODES = 1e-3  # an own error that is far below what quantising itself adds
_ONLY_ROUNDED = (
    "No node is the cause: the difference is rounding. Given the same inputs, each node is off by "
    "at most one code in a few places, and later layers spread that."
)


class Inquiry:
    """`finding` is its answer, and `effects` holds what it tried, by tensor.

    Given the `mirror`, which the reference made of this model, it takes over what that found.
    """

    def __init__(
        self, pairs: Pairs, rows: Mapping[str, Difference], mirror: Inquiry | None = None
    ) -> None:
        self._pairs, self._rows, self._run = pairs, rows, pairs.run
        self._graph = pairs.run.graph_index.graph
        self.effects: dict[str, Effect] = {}
        self.notes: list[str] = []
        self._beside_loops = [d for d in rows.values() if self._loop_of(d.tensor) is not None]
        beside = {found.tensor for found in self._beside_loops}
        self._main = [found for found in rows.values() if found.tensor not in beside]
        self._goals = self._find_goals()
        self._is_wrong = any(goal.is_over(Tolerance()) for goal in self._goals)
        self._chosen: Difference | None = None
        self.finding = self._take_over(mirror) if mirror else self._conclude()

    def _take_over(self, mirror: Inquiry) -> Finding:
        self.notes = mirror.notes
        for name, effect in sorted(mirror.effects.items(), key=lambda item: item[1]):
            if (ours := mirror._rows[name].twin.name) in self._rows:
                self.effects[ours] = effect
        chosen = mirror._chosen and self._rows.get(mirror._chosen.twin.name)
        return self._name(chosen) if chosen else Finding(mirror.finding.text)

    def _find_goals(self) -> list[Difference]:
        """The outputs that differ, or else all. Branches that part ways come before those."""
        rows = self._rows
        for name in self._run.conditions:
            if name in rows and not rows[name].accumulated.is_zero:
                self.notes.append(f"The two sides take different branches after '{name}'.")
                return [rows[name]]
        ends = [rows[name] for name in self._graph.outputs if name in rows]
        following = self._pairs.following
        ends = ends or [d for d in self._main if rows.keys().isdisjoint(following([d.tensor]))]
        return [found for found in ends if found.is_over(Tolerance())] or ends

    def _conclude(self) -> Finding:
        suspects = [found for found in self._main if found.stands_out]
        if self._is_wrong and not suspects and self._is_only_rounded():
            return Finding(_ONLY_ROUNDED)
        if found := self._first_breakdown(suspects) or self._weightiest(suspects):
            return self._name(found)
        if inner := [found for found in self._beside_loops if found.stands_out]:
            return self._name(max(inner, key=_own_size))
        if self._are_codes_flipped():
            return Finding(_FLIPPED_CODES)
        if not self._is_wrong:
            return Finding()
        inputs = self._run.analysis.graph.inputs
        if fed := [name for name in inputs if name in self._pairs.tainted and self._is_fed(name)]:
            return Finding(f"No node is the cause: the two sides get different '{fed[0]}'.")
        if any(found.own is None for found in self._main):
            return Finding("The cause cannot be located: not every own error could be computed.")
        text = "No single node is the cause: small errors add up along the way."
        if self.effects and (most := max(each.moved for each in self.effects.values())):
            text += f" The weightiest that was tried moves an output by {_share(most)}."
        return Finding(text)

    def _is_only_rounded(self) -> bool:
        slips = [d for d in self._rows.values() if d.own is None or _own_size(d) > _SUBTLE]
        is_fed_alike = self._pairs.tainted.isdisjoint(self._run.analysis.graph.inputs)
        each = (found.own and flips_few_codes(self._pairs, found.tensor) for found in slips)
        return bool(slips) and is_fed_alike and all(each)

    def _are_codes_flipped(self) -> bool:
        over = {found.precision for found in self._main if found.is_over(Tolerance())}
        is_fed_alike = self._pairs.tainted.isdisjoint(self._run.analysis.graph.inputs)
        is_quantised = over - {EXACT} == {QUANTISED}  # zero points are exact
        return is_quantised and is_fed_alike and all(map(self._agrees_to_last_bits, self._main))

    def _agrees_to_last_bits(self, found: Difference) -> bool:
        bound = ROUNDING[self._run.graph_index.own_precision(found.tensor)].bound or _FEW_CODES
        return found.own is not None and found.own.overall < bound

    def _is_fed(self, name: str) -> bool:
        """Whether an input differs by more than its conversion to the other side's type."""
        return Tolerance().exceeded(self._pairs.errors(name), self._pairs.precision(name))

    def _is_guessed(self, name: str) -> bool:
        """Whether it is an input that holds sample data, while the reference's is not known."""
        if name not in self._pairs.reference.unrecorded:
            return False
        feeds = self._run.feeds
        others = {other: value for other, value in feeds.items() if other != name}
        sample = complete_feeds(self._run.analysis.model, others)[0][name]
        return isinstance(sample, np.ndarray) and np.array_equal(sample, feeds[name])

    def _try(self, found: Difference) -> Effect:
        if found.tensor not in self.effects:
            self.effects[found.tensor] = effect_of(self._pairs, found, self._goals)
        return self.effects[found.tensor]

    def _first_breakdown(self, suspects: Sequence[Difference]) -> Difference | None:
        """After NaN, Inf or another size, no figure means much, so the first that matters wins."""
        if not self._is_wrong:
            return None
        broken = [d for d in suspects if d.own and (d.own.nonfinite or d.own.mismatch)]
        spreading = self._spreading() if broken else set()
        for found in broken[:_MOST_OVERFLOWS]:
            if self._try(found).share >= _MATTERS or found.tensor in spreading:
                return found
        return None

    def _spreading(self) -> set[str]:
        """The tensors whose NaN or Inf lead without a break to those of an output."""
        names = {goal.tensor for goal in self._goals if goal.accumulated.nonfinite}
        for node in reversed(self._run.graph_index.nodes):
            if not names.isdisjoint(node.outputs):
                rows = self._rows
                names.update(
                    n for n in node.reads if n not in rows or rows[n].accumulated.nonfinite
                )
        return names

    def _weightiest(self, suspects: Sequence[Difference]) -> Difference | None:
        # Masks, which differ hugely and harmlessly, must not use up the tries.
        sane = sorted((d for d in suspects if _own_size(d) < 100), key=_own_size, reverse=True)
        wild = [found for found in suspects if _own_size(found) >= 100]
        for found in (*suspects[:1], *sane[:_MOST_TRIED], *wild[:_MOST_SUBTLE]):
            self._try(found)
        tried = [found for found in suspects if found.tensor in self.effects]
        if len(tried) < len(suspects):
            self.notes.append(
                f"Of {len(suspects):,} own errors above rounding, the effect of {len(tried)} on "
                "the outputs was tried."
            )
        tried.sort(key=lambda found: self._try(found).moved, reverse=True)
        harmful = (
            d for d in tried if self._try(d).moved and not makes_up_for_others(self._pairs, d)
        )
        best = next(harmful, tried[0] if tried else None)
        if not self._is_wrong or (best and self._try(best).share >= 10 * _MATTERS):
            return best
        # Coarse numbers allow a node much error, and one of those may still be the whole story.
        subtle = [d for d in self._main if not d.stands_out and _own_size(d) > _SUBTLE]
        for found in sorted(subtle, key=_own_size, reverse=True)[:_MOST_SUBTLE]:
            if self._try(found).cured >= 0.5:
                return found
        return best if best and self._try(best).share >= _MATTERS else None

    def _name(self, found: Difference) -> Finding:
        assert found.own is not None
        self._chosen = found
        if found.own.nonfinite and (origin := self._overflow_before(found.tensor)):
            node = self._run.source(self._graph.producer(origin))
            text = f"The cause is {_listed([node])}, which overflows."
            return Finding(text, (node,), origin if origin in self._rows else found.tensor)
        span, index = span_of(self._pairs, found.tensor), self._run.graph_index
        if guessed := next(filter(self._is_guessed, span.sources), None):
            return Finding(
                f"The cause cannot be located: '{guessed}' is not in {self._pairs.reference.title}"
                ", and the difference starts at the sample data for it. Give that input."
            )
        ids = {node.id for node in span.nodes}
        inner = [d for d in self._beside_loops if d.stands_out and self._loop_of(d.tensor) in ids]
        if inner:
            return self._name(max(inner, key=_own_size))
        nodes = [
            n for n in self._with_neighbour(found, span) if index.kind(n) not in _PASSIVE
        ] or span.nodes
        if len(nodes) > _FEW:
            nodes = readers_of_guilty_constant(self._pairs, found, span) or nodes
        products = sum(index.kind(node) in WEIGHTED for node in nodes)
        has_footing = found.tensor not in self._graph.outputs or self._rows.keys() & span.sources
        if len(nodes) > (_ONE_LAYER if products <= 1 and has_footing else _FEW):
            if not self._is_wrong and not found.is_over(Tolerance()):
                return Finding()
            count = f"{len(nodes)}{'' if span.is_whole else ' or more'}"
            return Finding(
                f"The cause cannot be located: it is among the {count} nodes that lead to "
                f"'{found.tensor}', and the tensors between them have no twin.",
                among=tuple(map(self._run.source, nodes)),
            )
        named = tuple(map(self._run.source, nodes))
        return Finding(f"The cause is {_listed(named)}{self._evidence(found)}", named, found.tensor)

    def _with_neighbour(self, found: Difference, span: Span) -> list[Node]:
        """If two nodes in a row stand out, work may have moved from one to the other.

        The tensor between them is then no true twin, and either may be the one at fault.
        """
        pairs = self._pairs
        if not pairs.reference.neighbours or found.precision == QUANTISED:
            return span.nodes

        def is_odd(name: str) -> bool:
            row = self._rows.get(name)
            return bool(row and row.stands_out and row.own and not row.own.nonfinite)

        before = [n for n in span.sources if is_odd(n) and pairs.following([n]) == [found.tensor]]
        after = pairs.following([found.tensor])
        nodes = span.nodes
        if is_odd(found.tensor) and len(before) == 1:
            nodes = [*span_of(pairs, before[0]).nodes, *nodes]
        elif is_odd(found.tensor) and len(after) == 1 and is_odd(after[0]):
            nodes = [*nodes, *span_of(pairs, after[0]).nodes]
        return list(dict.fromkeys(nodes))

    def _evidence(self, found: Difference) -> str:
        own, effect = found.own, self.effects.get(found.tensor)
        assert own is not None
        if own.mismatch:
            return f": {own.mismatch}."
        if own.nonfinite:
            is_ours = holds(self._pairs.ours(found.tensor), np.isinf)
            is_narrow = RELATIVE[found.precision] > RELATIVE["float32"]
            if is_narrow and is_ours != holds(self._pairs.values(found.tensor)[1], np.isinf):
                return f", which overflows{'' if is_ours else ' in the reference'}."
            return f": given the same inputs, NaN or Inf differ at {own.nonfinite:,} places."
        text = f": given the same inputs, the result is off by {_share(own.overall)}"
        if effect is None:
            return f"{text}."
        if not effect.moved:
            return f"{text}, which does not reach the outputs."
        if np.isinf(effect.moved):
            return f"{text}, which changes the NaN, Inf or size of an output."
        within = "" if self._is_wrong else ", within tolerance"
        return f"{text}, which moves an output by {_share(effect.moved)}{within}."

    def _overflow_before(self, name: str) -> str | None:
        """A runtime that computes in wider numbers shows an Inf that it does not go on with."""
        pairs, origin = self._pairs, name

        def is_spoiled(read: str) -> bool:
            sides = pairs.values(read) if read in self._rows else [self._run.stored(read)]
            return all(holds(value, lambda x: ~np.isfinite(x)) for value in sides)

        while (producer := self._graph.producer(origin)) is not None:
            if (read := next(filter(is_spoiled, filter(None, producer.reads)), None)) is None:
                break
            origin = read
        is_narrow = RELATIVE[self._run.graph_index.own_precision(origin)] > RELATIVE["float32"]
        is_made = producer is not None and origin not in self._run.graph_index.static
        return origin if origin != name and is_made and is_narrow else None

    def _loop_of(self, name: str) -> int | None:
        return self._run.loops.get(self._graph.topology.producer[name])


def _own_size(found: Difference) -> float:
    return found.own.overall if found.own else 0.0


def _share(value: float) -> str:
    return f"{value:.1%}" if 1e-3 <= value < 100 else f"{value:.1e}"


def _listed(nodes: Sequence[Node]) -> str:
    names = [f"{node.type} '{node.label}'" for node in nodes]
    if len(names) == 1:
        return names[0]
    if len(names) > _FEW:
        return (
            f"in the {len(names)} nodes from {names[0]} to {names[-1]}, which cannot be told apart"
        )
    return f"in {', '.join(names[:-1])} or {names[-1]}, which cannot be told apart"
