"""Turns a group of nodes into cards and the wires between them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from opscope.app.canvas.model.arrangement import Arrangement
from opscope.app.canvas.model.cards import Card, Kind, Row
from opscope.app.canvas.model.folding import Folding
from opscope.app.canvas.model.groups import Group, GroupKind
from opscope.app.canvas.model.operators import Operators
from opscope.app.canvas.model.stacks import Stack, bundle_title, bundles, stack_title, stacks_among
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor

_MOST_ROWS = 12
_SIDE_WEIGHT = 0.02  # shape arithmetic is never the main path
_HEAVY_FAMILIES = ("convolution", "matrix", "attention", "recurrent")


class CardGraph:
    """One placement's worth of cards. The bodies of an open node are graphs of their own.

    A card stands for its `own` nodes, and also shows the states of those `folded` into it.
    """

    def __init__(
        self,
        group: Group,
        arrangement: Arrangement,
        operators: Operators,
        outer: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.group, self._arrangement, self._operators = group, arrangement, operators
        self.cards: list[Card] = []
        self.weights: list[float] = []
        self.wires: list[tuple[int, int]] = []  # card, producing node or -1
        self.wire_names: list[str] = []
        self.edges: list[tuple[int, int, int, int]] = []  # wire, card, reading node or -1, slot
        self.own: list[tuple[int, int]] = []  # node, card
        self.folded: list[tuple[int, int]] = []
        self.bodies: dict[int, list[CardGraph]] = {}
        self._graph = graph = group.graph
        if outer is None:
            outer = {}
            for around in group.lineage[:-1]:
                if around.kind is GroupKind.CONTROL:
                    outer = Folding(around.graph, outer, operators, False, False).constants
        self._folding = Folding(
            graph, outer, operators, arrangement.fold_shapes, arrangement.fold_quantisation
        )
        self._prefix = "".join(f"{g.path[-1]}/" for g in group.lineage if g.kind is GroupKind.CALL)
        self._wire_of: dict[str, int] = {}
        self._card_of: dict[int, int] = {}
        self._stacks: dict[Group, Stack] = {}  # by their first layers
        self._build()

    def _build(self) -> None:
        graph, isolated, hidden = self._graph, self._arrangement.isolated, self._folding.hidden
        is_whole = self.group.kind is GroupKind.GRAPH
        within, closed, owners = self._survey()
        nodes = [node for node in graph.sorted_nodes() if node.id in within]
        if isolated is not None and any(node.id in isolated for node in nodes):
            nodes, is_whole = [node for node in nodes if node.id in isolated], False
        shown = [node for node in nodes if node.id not in hidden]
        if not shown:
            shown, hidden = nodes, set()
        if is_whole:
            self._add_inputs(closed)
        group_cards: dict[Group, int] = {}
        for node in shown:
            if group := closed.get(node.id):
                if group not in group_cards:
                    group_cards[group] = self._add_group(group)
                self._card_of[node.id] = group_cards[group]
            else:
                self._card_of[node.id] = self._add_node(node, owners.get(node.id))
        for node in shown:
            self._connect(node, node.id in closed)
        self.edges = self._without_repeats(set(group_cards.values()))
        self._add_outputs(graph.outputs if is_whole else self._leaving(shown), closed)
        self._attach_hidden([node for node in nodes if node.id in hidden])

    def _survey(self) -> tuple[set[int], dict[int, Group], dict[int, Group]]:
        """Its nodes, the closed scope or stack of those in one, and the nodes with bodies."""
        within: set[int] = set()
        closed: dict[int, Group] = {}
        owners: dict[int, Group] = {}
        groups, first_layers = [self.group], dict[Group, Group]()
        for group in groups:
            if group.owner:
                owners[group.owner.id] = group
            elif group is not self.group and self._arrangement.is_closed(group):
                shown_by = first_layers.get(group, group)
                closed.update((node.id, shown_by) for node in group.members())
            else:
                within.update([node.id for node in group.nodes])
                groups += group.children.values()
                if self._arrangement.stack_layers and self._arrangement.flipped:
                    layers = filter(self._arrangement.is_closed, group.children.values())
                    for stack in stacks_among(layers):
                        self._stacks[stack[0]] = stack
                        first_layers.update(dict.fromkeys(stack, stack[0]))
        return within.union(closed, owners), closed, owners

    def _add(self, card: Card, weight: float = 1.0) -> int:
        self.cards.append(card)
        self.weights.append(weight)
        return len(self.cards) - 1

    def _add_wire(self, name: str, card: int, node_id: int = -1) -> int:
        self._wire_of.setdefault(name, len(self.wires))
        self.wires.append((card, node_id))
        self.wire_names.append(name)
        return len(self.wires) - 1

    def _terminal(self, kind: Kind, name: str) -> Card:
        key = "/".join((*self.group.path, f"{kind.name.lower()}:{name}"))
        return Card(key, kind, name, tensor=name)

    def _bundles(
        self, ends: Iterable[tuple[str, Iterable[int]]], closed: Mapping[int, Group]
    ) -> dict[str, list[str]]:
        """The bundle of each input or output that is in one. Each comes with its nodes."""
        if not self._stacks:
            return {}
        graph, at_stacks = self._graph, []
        for name, nodes in ends:
            if stacks := frozenset(closed[i] for i in nodes if closed.get(i) in self._stacks):
                layout = graph.inputs.get(name) or graph.declared.get(name)
                at_stacks.append((name, (stacks, str(layout))))
        return {name: bundle for bundle in bundles(at_stacks) for name in bundle}

    def _as_bundle(self, index: int, names: list[str]) -> None:
        title = f"{bundle_title(names)} ×{len(names)}"
        self.cards[index] = self.cards[index]._replace(title=title, bundled=tuple(names))

    def _add_inputs(self, closed: Mapping[int, Group]) -> None:
        names, readers = self._graph.required_inputs, self._graph.topology.readers
        bundled = self._bundles(((name, readers.get(name, ())) for name in names), closed)
        for name in names:
            first, *others = bundle = bundled.get(name, [name])
            if name == first:
                wire = self._add_input(name)
                if others:
                    self._as_bundle(len(self.cards) - 1, bundle)
                    self._wire_of.update(dict.fromkeys(others, wire))

    def _add_outputs(self, names: Sequence[str], closed: Mapping[int, Group]) -> None:
        producers = self._graph.topology.producer
        bundled = self._bundles(((name, [producers.get(name, -1)]) for name in names), closed)
        for name in names:
            first, *others = bundle = bundled.get(name, [name])
            if name == first:
                self._add_output(name)
                if others:
                    self._as_bundle(len(self.cards) - 1, bundle)

    def _add_input(self, name: str) -> int:
        producer = self._graph.topology.producer.get(name, -1)
        return self._add_wire(name, self._add(self._terminal(Kind.INPUT, name)), producer)

    def _add_output(self, name: str) -> None:
        card, wire = self._terminal(Kind.OUTPUT, name), self._wire_for(name)
        if wire is None and name not in self._folding.constants:
            card = card._replace(rows=(Row("", "nothing produces it", is_missing=True),))
        index = self._add(card)
        if wire is not None:
            self.edges.append((wire, index, -1, -1))

    def _add_group(self, group: Group) -> int:
        stack = self._stacks.get(group, [group])
        ids = [node_id for layer in stack for node_id in layer.node_ids]
        title, kind = group.title, group.class_name
        if len(stack) > 1:
            title, kind = stack_title(stack), f"{len(stack)} {f'× {kind}' if kind else 'layers'}"
        count = "1 node" if len(ids) == 1 else f"{len(ids):,} nodes"
        rows = tuple(Row("", text) for text in (kind, count) if text)
        key = "/".join((*group.path, "group:"))
        card = Card(key, Kind.GROUP, title, "group", rows, group=group.path, layers=len(stack))
        index = self._add(card, 3.0)
        self.own += [(node_id, index) for node_id in ids]
        return index

    def _add_node(self, node: Node, group: Group | None) -> int:
        operator, index = self._operators.of(node), len(self.cards)
        kind, rows = Kind.NODE, self._rows(node)
        if group and (self._arrangement.is_closed(group) or not group.children):
            rows += (Row("", f"{len(group.node_ids) - 1:,} nodes inside"),)
            self.folded += [(node_id, index) for node_id in group.node_ids]
        elif group:
            kind = Kind.FRAME
            outer = {} if group.kind is GroupKind.CALL else self._folding.constants
            self.bodies[index] = [
                CardGraph(body, self._arrangement, self._operators, outer)
                for body in group.children.values()
            ]
        path = group.path if group else None
        card = Card(
            self._prefix + node.label, kind, node.type, operator.family, rows, node.id, "", path
        )
        if node.id in self._folding.shape_only:
            self._add(card, _SIDE_WEIGHT)
        else:
            self._add(card, 3.0 if operator.family in _HEAVY_FAMILIES else 1.0)
        self.own.append((node.id, index))
        for name in node.outputs:
            if name:
                self._add_wire(name, index, node.id)
        return index

    def _rows(self, node: Node) -> tuple[Row, ...]:
        operators, folding, graph = self._operators, self._folding, self._graph
        operator, producers, rows = operators.of(node), graph.topology.producer, []
        for slot, name in enumerate(node.inputs + ("",) * (operator.required - len(node.inputs))):
            producer = producers.get(name)
            if producer is not None and (
                producer not in folding.hidden or name in folding.bypassed
            ):
                continue
            port = operator.port_name(slot)
            name = folding.widened.get(name, name)
            if constant := folding.constants.get(name) or folding.decoded.get(name):
                rows.append(Row(port, operators.text_of(constant), name, slot))
            elif producer is not None:
                rows.append(Row(port, None, name, slot))
            elif not name and slot < operator.required and not operator.ports[slot].optional:
                rows.append(Row(port, "not connected", "", slot, is_missing=True))
            elif name and name not in graph.inputs and graph is self.group.model.graph:
                rows.append(Row(port, f"{name} is missing", "", slot, is_missing=True))
        if not node.inputs and (constant := operators.constant_of(node)):
            rows.append(Row("value", operators.text_of(constant), node.outputs[0]))
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS - 1 :] = [Row("", f"and {len(rows) - _MOST_ROWS + 1:,} more")]
        return tuple(rows)

    def _wire_for(self, name: str) -> int | None:
        """None if the tensor is a row of its readers, or nothing at all."""
        folding, graph = self._folding, self._graph
        name = folding.bypassed.get(name, name)
        if name in self._wire_of:
            return self._wire_of[name]
        producer = graph.topology.producer.get(name)
        if producer is None:
            if not name or name in folding.constants:
                return None
            is_known = name in graph.inputs or graph is not self.group.model.graph
            return self._add_input(name) if is_known else None
        if producer in self._card_of:
            return self._add_wire(name, self._card_of[producer], producer)
        return None if producer in folding.hidden else self._add_input(name)

    def _connect(self, node: Node, is_in_group: bool) -> None:
        card, producers = self._card_of[node.id], self._graph.topology.producer
        for slot, name in enumerate(node.reads):
            if is_in_group:
                source = producers.get(self._folding.bypassed.get(name, name), -1)
                if self._card_of.get(source) == card:
                    continue
            wire = self._wire_of.get(name)
            if wire is not None or (wire := self._wire_for(name)) is not None:
                self.edges.append((wire, card, node.id, slot if slot < len(node.inputs) else -1))

    def _without_repeats(self, groups: set[int]) -> list[tuple[int, int, int, int]]:
        """A tensor enters a closed group once, however many nodes read it there."""
        if not groups:
            return self.edges
        return list({(e[:2] if e[1] in groups else e): e for e in self.edges}.values())

    def _leaving(self, shown: list[Node]) -> list[str]:
        """The tensors that something beyond this card graph reads."""
        graph, folding, outputs = self._graph, self._folding, set(self._graph.outputs)
        wanted = {
            folding.bypassed.get(name, name)
            for name, readers in graph.topology.readers.items()
            if any(r not in self._card_of and r not in folding.hidden for r in readers)
        }
        return [n for node in shown for n in node.outputs if n in outputs or n in wanted]

    def _attach_hidden(self, nodes: list[Node]) -> None:
        """Each goes to the first card that it leads to."""
        users, host = self._graph.topology.users, dict(self._card_of)
        for node in reversed(nodes):
            card = next((host[user] for user in users[node.id] if user in host), None)
            if card is not None:
                host[node.id] = card
                self.folded.append((node.id, card))
