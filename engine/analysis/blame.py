"""Traces an offending size upstream to whatever introduced it.

No operation says where its sizes come from. Its shape rule is asked instead: an operand's size is
replaced by a probe, and the probe either shows in the result or does not.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.base import Binding
from opscope.engine.errors import GraphError, OpscopeError
from opscope.engine.graph.dims import Dim, symbol
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.node import Node
from opscope.engine.ops.base import Constant

_PROBE = symbol("probe size")
_MOST_STEPS = 4000  # keeps a problem at the end of a huge graph quick to explain

# A tensor and one of its axes; None stands for its contents, type or rank.
Suspect = tuple[str, int | None]


@dataclass
class Blame:
    """Both are ordered from the failure outwards. `sizing` holds the nodes among the causes."""

    causes: dict[str, None] = field(default_factory=dict)
    path: dict[str, None] = field(default_factory=dict)
    sizing: dict[int, Node] = field(default_factory=dict)


def trace_blame(analysis: Analysis, node: Node, error: GraphError) -> Blame:
    blame = Blame()
    binding = analysis.binder.try_bind(node)
    if binding is None:
        return blame
    queue = list(dict.fromkeys(_suspects(binding, error.blame)))
    seen = set(queue)
    for name, axis in queue:
        for suspect in _step(analysis, name, axis, blame):
            if suspect not in seen and len(seen) < _MOST_STEPS:
                seen.add(suspect)
                queue.append(suspect)
    return blame


def _suspects(binding: Binding, pairs: Iterable[tuple[int, int | None]]) -> Iterator[Suspect]:
    for index, axis in pairs:
        operand = binding.operands[index] if index < len(binding.operands) else ""
        if operand and isinstance(operand, str):
            yield operand, axis


def _step(analysis: Analysis, name: str, axis: int | None, blame: Blame) -> Iterable[Suspect]:
    """Record one tensor's part, and return those to look at next."""
    node, fact = analysis.graph.producer(name), analysis.fact(name)
    binding = node and analysis.binder.try_bind(node)
    if node is None or (binding and isinstance(binding.op, Constant)):
        blame.causes[name] = None
        return ()
    blame.path[node.label] = None
    pairs: list[tuple[int, int | None]] = []
    introduced = True
    if binding and fact:
        facts = analysis.operand_facts(binding)
        if axis is None or not fact.layout.shape or axis >= fact.ndim:
            pairs, introduced = _sources_of_value(fact, facts, binding)
        else:
            rule = _Rule(analysis, node, binding, facts, node.outputs.index(name), axis)
            pairs, introduced = rule.sources_of(fact.shape[axis])
    if introduced:
        blame.causes[node.label], blame.sizing[node.id] = None, node
    return _suspects(binding, pairs) if binding else ()


def _sources_of_value(
    fact: Fact, facts: list[Fact | None], binding: Binding
) -> tuple[list[tuple[int, int | None]], bool]:
    if binding.op.reads_sizes_only:
        return [], True
    if fact.content is not None:
        return [(i, None) for i, f in enumerate(facts) if f and f.content is not None], not facts
    first = facts[0] if facts else None
    ranks = [f and f.layout.shape is not None and f.ndim for f in (first, fact)]
    if first and first.layout.type_name == fact.layout.type_name and ranks[0] == ranks[1]:
        return [(0, None)], False
    return [], True


@dataclass
class _Rule:
    """One axis of one output of a node, as a function of the node's operands."""

    analysis: Analysis
    node: Node
    binding: Binding
    facts: list[Fact | None]
    port: int
    axis: int

    def sources_of(self, size: Dim) -> tuple[list[tuple[int, int | None]], bool]:
        """The operands' axes and contents that decide the size, and whether the node alters it."""
        given = [(i, f) for i, f in enumerate(self.facts) if f and f.layout.shape is not None]
        contents: list[tuple[int, int | None]] = [
            (i, None)
            for i, f in given
            if f.content is not None and self._size({i: Fact(f.layout)}) != size
        ]
        axes = [(i, axis) for i, f in given for axis in range(f.ndim)]
        answers = {pair: self._probe([pair]) for pair in axes}
        equal = [pair for pair in axes if self._dim(pair) == size]
        if copied := [pair for pair in equal if answers[pair] == _PROBE]:
            return [copied[0]], False
        if not contents and len(equal) > 1 and self._probe(equal) == _PROBE:
            # Several operands agree on it. Follow the data, not the weights that it happens to fit.
            needed = [p for p in equal if self._probe([q for q in equal if q != p]) != _PROBE]
            return list(needed[:1] or equal[:1]), False
        if contents:
            return contents, True
        return [pair for pair in axes if answers[pair] not in (size, None)], True

    def _dim(self, pair: tuple[int, int]) -> Dim:
        fact = self.facts[pair[0]]
        assert fact is not None
        return fact.shape[pair[1]]

    def _probe(self, pairs: Iterable[tuple[int, int]]) -> Dim | None:
        changed: dict[int, Fact] = {}
        for index, axis in pairs:
            fact = changed.get(index) or self.facts[index]
            assert fact is not None
            shape = (*fact.shape[:axis], _PROBE, *fact.shape[axis + 1 :])
            changed[index] = Fact(fact.layout._replace(shape=shape))
        return self._size(changed)

    def _size(self, changed: dict[int, Fact]) -> Dim | None:
        facts = [changed.get(index, fact) for index, fact in enumerate(self.facts)]
        try:
            found = self.analysis.apply_rule(self.node, self.binding, facts, [])
        except OpscopeError:
            return None
        shape = found[self.port].layout.shape
        return shape[self.axis] if shape and self.axis < len(shape) else None
