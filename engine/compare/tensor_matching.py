"""Finds each tensor's twin. Paired nodes need not have twin outputs: one may have absorbed more."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import product
from typing import NamedTuple

from opscope.engine.compare.graph_index import WEIGHTED, GraphIndex
from opscope.engine.compare.metrics import axis_orders
from opscope.engine.compare.node_matching import NodeMatch, pair_names
from opscope.engine.graph.node import Node

_MOST_NEARBY = 10
_FOLDED_ACTIVATIONS = ({"quantiser", "relu"}, {"quantiser", "clip"})


class Twin(NamedTuple):
    """`matched_by` is name, structure, values, module or hand."""

    name: str
    matched_by: str


def comparable(graph_index: GraphIndex) -> list[str]:
    """What the nodes compute, in order. Weights are left to the structural diff, coded or not."""
    return [
        name
        for node in graph_index.nodes
        if not (graph_index.is_static(node) and graph_index.kind(node) in ("quantiser", "cast"))
        for name in node.outputs
        if name
    ]


def match_tensors(match: NodeMatch) -> dict[str, Twin]:
    """The surest evidence goes first."""
    matcher = _Matcher(match)
    matcher.by_name()
    paired = [(node, match.pairs[node.id]) for node in match.first.nodes if node.id in match.pairs]
    for rule in (matcher.by_same_place, matcher.by_same_reader, matcher.by_chain_ends):
        for node, twin in paired:
            rule(node, twin)
    return {name: matcher.twins[name] for name in matcher.ours if name in matcher.twins}


class Neighbours:
    """What the two graphs say for and against a pair of tensors."""

    def __init__(self, match: NodeMatch) -> None:
        self._match, self._theirs = match, set(comparable(match.second))

    def have_same_readers(self, name: str, other: str) -> bool:
        first, second = self._match.first, self._match.second
        ours = {self._match.pairs.get(n.id): first.kind(n) for n in _data_readers(first, name)}
        return bool(ours) and ours == {n: second.kind(n) for n in _data_readers(second, other)}

    def operands(self, name: str, other: str) -> Iterator[tuple[str, str]]:
        """Each way to pair what the two are made of, if nodes of one kind make them."""
        first, second = self._match.first, self._match.second
        node, twin = first.graph.producer(name), second.graph.producer(other)
        if node and twin and first.kind(node) == second.kind(twin):
            for read, its in product(first.data_inputs(node), second.data_inputs(twin)):
                if first.graph.producer(read) and its in self._theirs:
                    yield read, its

    def from_the_other_side(self) -> tuple[Neighbours, dict[str, Twin]]:
        match = NodeMatch(self._match.second, self._match.first)
        return Neighbours(match), match_tensors(match)

    def around(self, name: str, other: str) -> list[str]:
        """The tensors that nodes without a twin make of `other`, or make it of, if they fit."""
        match, second, graph = self._match, self._match.second, self._match.second.graph
        later, earlier = [other], [other]
        for current in later:
            if len(later) < _MOST_NEARBY:
                readers = (node for node in graph.readers(current) if node.id not in match.taken)
                later += [made for node in readers for made in node.outputs if made not in later]
        for current in earlier:
            producer = graph.producer(current)
            if producer and producer.id not in match.taken and len(earlier) < _MOST_NEARBY:
                earlier += second.data_inputs(producer)
        found = (n for n in dict.fromkeys([*later, *earlier]) if n != other and n in self._theirs)
        return [each for each in found if _fit(match.first, name, second, each)]


def _data_readers(graph_index: GraphIndex, name: str) -> list[Node]:
    readers = graph_index.graph.readers(name)
    return [node for node in readers if graph_index.sizes.isdisjoint(node.outputs)]


class _Matcher:
    def __init__(self, match: NodeMatch) -> None:
        self.match, self.first, self.second = match, match.first, match.second
        self.ours, self.theirs = dict.fromkeys(comparable(self.first)), set(comparable(self.second))
        self.twins: dict[str, Twin] = {}
        self.used: set[str] = set()

    def by_name(self) -> None:
        for name, other in pair_names(self.first.graph.outputs, self.second.graph.outputs).items():
            self._add(name, other, "name" if name == other else "structure", must_fit=False)
        for name in self.ours:
            if name in self.theirs and not _is_coincidence(self.match, name):
                self._add(name, name, "name", must_fit=False)

    def by_same_place(self, node: Node, twin: Node) -> None:
        """Outputs are twins if the same nodes read them, or if the same function makes them."""
        users = {self.match.pairs.get(user.id) for user in self.first.users(node)}
        same_users = bool(users) and users == set(self.second.users(twin))
        for pair in zip(node.outputs, twin.outputs, strict=False):
            if pair[0] not in self.twins and (
                same_users or (self._coded(*pair) == pair and self._same_function(node, twin))
            ):
                self._add(*pair, must_fit=not same_users)

    def by_same_reader(self, node: Node, twin: Node) -> None:
        ours, theirs = self.first.data_inputs(node), self.second.data_inputs(twin)
        # With several, a converter may have swapped them, and their producers are the surer guide.
        is_product = self.first.kind(node) in WEIGHTED, self.second.kind(twin) in WEIGHTED
        if len(ours) == len(theirs) == 1 and is_product[0] == is_product[1]:
            self._add(ours[0], theirs[0])

    def by_chain_ends(self, node: Node, twin: Node) -> None:
        """What one side has fused into a node, the other spells out behind it."""
        for name, other in zip(node.outputs, twin.outputs, strict=False):
            ours = _chain(self.first, name, self.match.pairs)
            theirs = _chain(self.second, other, self.match.taken)
            followers = _follower(self.first, name), _follower(self.second, other)
            if self.twins.keys().isdisjoint(ours) and self.used.isdisjoint(theirs):
                self._add(ours[-1], theirs[-1])
            if set(followers) in _FOLDED_ACTIVATIONS or (
                followers[0] == "quantiser" and theirs == [other]
            ):
                self.twins.setdefault(name, Twin(other, "structure"))  # as yet unrounded, unclipped

    def _add(self, name: str, other: str, how: str = "structure", must_fit: bool = True) -> None:
        if name not in self.ours or other not in self.theirs or name in self.twins:
            return
        ours, theirs = self._coded(name, other)
        if ours not in self.twins and (not must_fit or _fit(self.first, name, self.second, other)):
            self.twins[ours] = Twin(theirs, how)
            self.used.update((other, theirs))

    def _coded(self, name: str, other: str) -> tuple[str, str]:
        """An activation may live on only in the range of the quantiser that follows."""
        return (
            _past_quantiser(self.first, name, self.match.pairs),
            _past_quantiser(self.second, other, self.match.taken),
        )

    def _same_function(self, node: Node, twin: Node) -> bool:
        def settings(graph_index: GraphIndex, node: Node) -> tuple[object, ...]:
            constants = (
                graph_index.constants.get(n) for n in node.inputs if n in graph_index.static
            )
            # The first few values are enough to show a folded scale.
            values = [c and not c.missing and c.array.flat[:16].tolist() for c in constants]
            return node.type, len(node.inputs), repr(sorted(node.attributes.items())), values

        return settings(self.first, node) == settings(self.second, twin)


def _fit(first: GraphIndex, name: str, second: GraphIndex, other: str) -> bool:
    shape, twin = first.shape(name), second.shape(other)
    return shape is None or twin is None or bool(axis_orders(shape, twin))


def _is_coincidence(match: NodeMatch, name: str) -> bool:
    """Exporters number their tensors, so two exports can use one number for different things."""
    ours, theirs = match.first.graph.producer(name), match.second.graph.producer(name)
    if ours is None or theirs is None or name in match.first.graph.outputs:
        return False
    twin = match.pairs.get(ours.id)
    return (
        twin is not None and twin is not theirs and theirs.id in match.taken and name[-1].isdigit()
    )


def _past_quantiser(graph_index: GraphIndex, name: str, paired: Collection[int]) -> str:
    readers = graph_index.graph.readers(name)
    if name in graph_index.graph.outputs or not readers or readers[0].id in paired:
        return name
    kinds = map(graph_index.analysis.binder.kind_of, readers)
    is_quantised = all(kind in ("quantise", "fakequantise") for kind in kinds)
    return readers[0].outputs[0] if is_quantised else name


def _follower(graph_index: GraphIndex, name: str) -> str:
    """The kind of all that reads the tensor, if that is one kind."""
    kinds = {graph_index.kind(reader) for reader in graph_index.graph.readers(name)}
    return kinds.pop() if len(kinds) == 1 else ""


def _chain(graph_index: GraphIndex, name: str, paired: Collection[int]) -> list[str]:
    """The tensor, and what unpaired nodes go on to make of it alone without changing its size."""
    chain = [name]
    while chain[-1] not in graph_index.graph.outputs:
        readers = graph_index.graph.readers(chain[-1])
        if len(readers) != 1 or (node := readers[0]).id in paired or len(node.outputs) != 1:
            break
        if node.outputs[0] in chain or not _fit(graph_index, name, graph_index, node.outputs[0]):
            break
        if graph_index.data_inputs(node)[:1] != [chain[-1]]:
            break
        chain.append(node.outputs[0])
    return chain
