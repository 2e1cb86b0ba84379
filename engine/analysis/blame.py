"""Traces an offending size upstream to whatever introduced it.

No operation says where its sizes come from. Its shape rule is asked instead: an operand's size is
replaced by a probe, and the probe either shows in the result or does not.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.base import Binding
from opscope.engine.errors import GraphError, OpscopeError
from opscope.engine.graph.dims import Dim, Unknown, symbol
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Constant

_PROBE = symbol("probe size")
_MOST_STEPS = 4000  # keeps a problem at the end of a huge graph quick to explain


class Place(NamedTuple):
    """The length of an axis, one element of small contents or, with neither, the whole tensor."""

    axis: int | None = None
    element: int | None = None

    def read(self, fact: Fact) -> Dim | None:
        if self.axis is not None and self.axis < len(fact.layout.shape or ()):
            return fact.shape[self.axis]
        if self.element is not None and self.element < _integer_count(fact):
            return fact.sizes()[self.element]
        return None

    def probed(self, fact: Fact) -> Fact:
        if self.axis is not None:
            shape = (*fact.shape[: self.axis], _PROBE, *fact.shape[self.axis + 1 :])
            return Fact(fact.layout._replace(shape=shape))
        assert fact.content is not None and self.element is not None
        content = fact.content.astype(object)
        content.flat[self.element] = _PROBE
        return Fact(fact.layout, content)


Suspect = tuple[str, Place]  # in a tensor, by its name
Source = tuple[int, Place]  # in an operand, by its position


@dataclass
class Blame:
    """All are ordered from the failure outwards. `sizing` holds the nodes among the causes."""

    causes: dict[str, None] = field(default_factory=dict)
    path: dict[str, None] = field(default_factory=dict)
    sizing: dict[int, Node] = field(default_factory=dict)


def trace_blame(analysis: Analysis, node: Node, error: GraphError) -> Blame:
    blame = Blame()
    binding = analysis.binder.try_bind(node)
    if binding is None:
        return blame
    queue = list(dict.fromkeys(_suspects(binding, ((i, Place(axis)) for i, axis in error.blame))))
    seen = set(queue)
    for name, place in queue:
        for suspect in _step(analysis, name, place, blame):
            if suspect not in seen and len(seen) < _MOST_STEPS:
                seen.add(suspect)
                queue.append(suspect)
    return blame


def is_constant(analysis: Analysis, name: str) -> bool:
    node = analysis.graph.producer(name)
    binding = node and analysis.binder.try_bind(node)
    return name in analysis.graph.constants or bool(binding and isinstance(binding.op, Constant))


def _suspects(binding: Binding, sources: Iterable[Source]) -> Iterator[Suspect]:
    for index, place in sources:
        operand = binding.operands[index] if index < len(binding.operands) else ""
        if operand and isinstance(operand, str):
            yield operand, place


def _step(analysis: Analysis, name: str, place: Place, blame: Blame) -> Iterable[Suspect]:
    """Record one tensor's part, and return those to look at next."""
    node, fact = analysis.graph.producer(name), analysis.fact(name)
    if node is None or is_constant(analysis, name):
        blame.causes[name] = None
        return ()
    blame.path[node.label] = None
    binding = analysis.binder.try_bind(node)
    sources: list[Source] = []
    introduced = True
    if binding and fact:
        facts = analysis.operand_facts(binding)
        if (size := place.read(fact)) is None:
            sources, introduced = _sources_of_value(fact, facts, binding)
        else:
            rule = _Rule(analysis, node, binding, facts, node.outputs.index(name), place)
            sources, introduced = rule.sources_of(size)
    if introduced:
        blame.causes[node.label], blame.sizing[node.id] = None, node
    return _suspects(binding, sources) if binding else ()


def _sources_of_value(
    fact: Fact, facts: list[Fact | None], binding: Binding
) -> tuple[list[Source], bool]:
    if binding.op.reads_sizes_only:
        return [], True
    if fact.content is not None:
        return [(i, Place()) for i, f in enumerate(facts) if f and f.content is not None], not facts
    first = facts[0] if facts else None
    ranks = [f and f.layout.shape is not None and f.ndim for f in (first, fact)]
    if first and first.layout.type_name == fact.layout.type_name and ranks[0] == ranks[1]:
        return [(0, Place())], False
    return [], True


def _integer_count(fact: Fact) -> int:
    return fact.content.size if fact.content is not None and fact.dtype.kind in "iu" else 0


@dataclass
class _Rule:
    """One number of one output of a node, as a function of the node's operands."""

    analysis: Analysis
    node: Node
    binding: Binding
    facts: list[Fact | None]
    port: int
    place: Place

    def sources_of(self, size: Dim) -> tuple[list[Source], bool]:
        """What decides the size, and whether this node is where it comes into being."""
        given = {i: f for i, f in enumerate(self.facts) if f and f.layout.shape is not None}
        axes = [(i, Place(axis)) for i, f in given.items() for axis in range(f.ndim)]
        if self.place.element is not None and not self.binding.op.reads_sizes_only:
            axes = []  # probing an axis would lose the contents
        elements = [(i, Place(None, k)) for i, f in given.items() for k in range(_integer_count(f))]
        answers = {source: self._probe([source]) for source in (*axes, *elements)}
        moving = [source for source in answers if answers[source] not in (size, None)]
        equal = [source for source in answers if source[1].read(given[source[0]]) == size]
        copied = [source for source in equal if answers[source] == _PROBE]
        # A size that other axes move too, such as a Reshape's -1, equals this one only by chance.
        if copied and all(source in copied for source in moving if source in axes):
            return copied[:1], self.place.element is None and self._is_literal(copied[0])
        needed = [i for i, f in given.items() if f.content is not None and self._needs(i, size)]
        agreeing = [source for source in equal if source in axes]
        if not needed and len(agreeing) > 1 and self._probe(agreeing) == _PROBE:
            # Several operands agree on it. Follow the data, not the weights that it happens to fit.
            vital = [s for s in agreeing if self._probe([t for t in agreeing if t != s]) != _PROBE]
            return vital[:1] or agreeing[:1], False
        traced = {index for index, place in moving if place.element is not None}
        whole = [(index, Place()) for index in needed if index not in traced]
        return whole + sorted(moving, key=lambda source: source in axes), self.place.element is None

    def _is_literal(self, source: Source) -> bool:
        operand = self.binding.operands[source[0]]
        written = not isinstance(operand, str) or is_constant(self.analysis, operand)
        return source[1].element is not None and written

    def _needs(self, index: int, size: Dim) -> bool:
        fact = self.facts[index]
        return fact is not None and self._size({index: Fact(fact.layout)}) != size

    def _probe(self, sources: Sequence[Source]) -> Dim | None:
        changed: dict[int, Fact] = {}
        for index, place in sources:
            fact = changed.get(index) or self.facts[index]
            assert fact is not None
            changed[index] = place.probed(fact)
        return self._size(changed)

    def _size(self, changed: dict[int, Fact]) -> Dim | None:
        facts = [changed.get(index, fact) for index, fact in enumerate(self.facts)]
        try:
            found = self.analysis.apply_rule(self.node, self.binding, facts, [])
        except OpscopeError:
            return None
        size = self.place.read(found[self.port])
        return None if isinstance(size, Unknown) else size
