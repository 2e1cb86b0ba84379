"""Places each card graph, and joins them into one scene. It runs on a worker."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from opscope.app import theme
from opscope.app.canvas.model.arrangement import Arrangement
from opscope.app.canvas.model.card_graph import CardGraph
from opscope.app.canvas.model.cards import Card, card_height, card_size
from opscope.app.canvas.model.groups import Group, GroupPath
from opscope.app.canvas.model.operators import Operators
from opscope.app.canvas.model.regions import find_regions
from opscope.app.canvas.model.scene import Diagram, Members, Scene
from opscope.app.placement.layered import place
from opscope.app.placement.network import Array, Network, Placement, starts_of
from opscope.app.placement.stability import Earlier
from opscope.engine.analysis.infer import Analysis
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node

_OUTPUT_PITCH = {False: 84.0, True: 18.0}
_PORT_PITCH = 10.0
_MOST_SPREAD = 640.0  # of a card's ports
_SHORTEST_WRAPPED = 16  # cards
_MOST_VISITED = 24
_CAPTION = 26.0  # above each body of a frame


class _Placed(NamedTuple):
    """A card graph with its wires sorted by card, as placement wants them."""

    card_graph: CardGraph
    wires: Array  # the card graph's index of each
    network: Network
    placement: Placement
    low: Array  # the x and y of its corner
    size: Array
    bodies: dict[int, list[_Placed]]


class Composer:
    """Remembers its placements: an edit leaves cards where they were, and undo puts them back."""

    def __init__(self) -> None:
        self._earlier: dict[GroupPath, _Placed] = {}
        self._placed: dict[GroupPath, _Placed] = {}
        self._scene: Scene | None = None
        self._visited: deque[tuple[Network, Placement]] = deque(maxlen=_MOST_VISITED)

    def compose(self, analysis: Analysis, arrangement: Arrangement, stable: bool = False) -> Scene:
        model, old = analysis.model, self._scene
        same = old is not None and _is_drawn_alike(old.diagram.tree.model, model)
        if old and same and old.diagram.arrangement == arrangement:
            return old
        tree = old.diagram.tree if old and same else Group.of(model)
        self._earlier, self._placed = self._placed if stable else {}, {}
        if not stable:
            self._visited.clear()
        root = tree.find(arrangement.root)
        card_graph = CardGraph(root, arrangement, Operators(analysis))
        placed = self._place(card_graph, arrangement, arrangement.aspect)
        self._earlier, self._scene = {}, _join(tree, arrangement, placed)
        return self._scene

    def _place(self, card_graph: CardGraph, arrangement: Arrangement, aspect: float) -> _Placed:
        horizontal = arrangement.horizontal
        measured = [card_size(card, arrangement.thumbnails) for card in card_graph.cards]
        sizes = np.array(measured).reshape(-1, 2)
        bodies = {}
        for card, inner in card_graph.bodies.items():
            bodies[card] = [self._place(body, arrangement, aspect / len(inner)) for body in inner]
            width, height = _body_boxes(bodies[card], sizes[card, 1], horizontal)[2:].max(axis=1)
            sizes[card] = max(width + 8, sizes[card, 0]), height + 8
        wires, network = _network(card_graph, sizes, horizontal)
        if len(card_graph.cards) < _SHORTEST_WRAPPED:
            aspect = 0.0
        old = self._earlier.get(card_graph.group.path)
        if old and old.network.same_as(network):
            placement = old.placement
        elif visited := next((p for n, p in self._visited if old and n.same_as(network)), None):
            placement = visited
        else:
            earlier = _earlier(old, card_graph, wires) if old else None
            placement = place(network, earlier, 1 / aspect if horizontal and aspect else aspect)
        if old and placement is not old.placement:
            self._visited.appendleft((old.network, old.placement))
        low, high = _extent(network, placement, horizontal)
        placed = _Placed(card_graph, wires, network, placement, low, high - low, bodies)
        self._placed[card_graph.group.path] = placed
        return placed


def _is_drawn_alike(old: Model, new: Model) -> bool:
    """Whether an edit left every card and wire as it was, as a new input shape or stride does."""
    a, b = old.graph, new.graph
    return old is new or (
        a.topology is b.topology
        and a.constants is b.constants
        and old.functions is new.functions
        and (list(a.inputs), a.outputs) == (list(b.inputs), b.outputs)
        and all(
            x is y or (any(x.inputs) and _face(x) == _face(y))
            for x, y in zip(a.nodes.values(), b.nodes.values(), strict=True)
        )
    )


def _face(node: Node) -> tuple[object, ...]:
    return node.op, node.name, node.label, node.inputs, node.subgraphs


def _table(rows: list[Any], columns: int) -> Array:
    return np.array(rows, np.int64).reshape(-1, columns).T


def _network(card_graph: CardGraph, sizes: Array, horizontal: bool) -> tuple[Array, Network]:
    count = len(card_graph.cards)
    wire_card, (edge_wire, edge_card, _, _) = (
        _table(card_graph.wires, 2)[0],
        _table(card_graph.edges, 4),
    )
    wires = np.argsort(wire_card, kind="stable")
    wire_card = wire_card[wires]
    outputs, inputs = (np.bincount(cards, minlength=count) for cards in (wire_card, edge_card))
    across, along = sizes.T[::-1] if horizontal else sizes.T
    ports = np.maximum(
        (outputs > 1) * outputs * _OUTPUT_PITCH[horizontal], (inputs - 1) * _PORT_PITCH + 24
    )
    across = np.maximum(across, np.minimum(ports, _MOST_SPREAD))
    position = np.arange(len(wires)) - starts_of(outputs)[wire_card]
    offset = (((position + 0.5) / outputs[wire_card] - 0.5) * across[wire_card]).round()
    return wires, Network(
        across,
        np.ascontiguousarray(along),
        np.array(card_graph.weights),
        wire_card,
        offset,
        np.argsort(wires)[edge_wire],
        np.ascontiguousarray(edge_card),
        theme.LABEL_BAND[horizontal],
    )


def _earlier(old: _Placed, card_graph: CardGraph, wires: Array) -> Earlier | None:
    # By id where there is one, which survives a new name.
    cards = {c.node if c.node >= 0 else c.key: i for i, c in enumerate(old.card_graph.cards)}
    names = {old.card_graph.wire_names[wire]: i for i, wire in enumerate(old.wires.tolist())}
    card = np.array([cards.get(c.node if c.node >= 0 else c.key, -1) for c in card_graph.cards])
    wire = np.array(
        [names.get(card_graph.wire_names[wire], -1) for wire in wires.tolist()], np.int64
    )
    if not (card >= 0).any():
        return None
    return Earlier(old.placement.layering, old.network.wire_card, card, wire)


def _extent(network: Network, placement: Placement, horizontal: bool) -> tuple[Array, Array]:
    if not len(network.across):
        return np.zeros(2), np.zeros(2)
    half, pieces = network.across / 2, placement.pieces
    across = np.concatenate((placement.centre - half, placement.centre + half, pieces[:, 3]))
    along = np.concatenate((placement.start, placement.start + network.along, pieces[:, 2]))
    x, y = (along, across) if horizontal else (across, along)
    return np.array((x.min(), y.min())), np.array((x.max(), y.max()))


def _body_boxes(bodies: list[_Placed], top: float, horizontal: bool) -> Array:
    """Where each body lies in its frame: side by side, across the flow."""
    sizes = np.array([body.size for body in bodies]) + 2 * theme.FRAME_PADDING
    sizes += (2 * theme.FRAME_PADDING, _CAPTION)  # labels reach beyond the outer cards
    side = int(horizontal)
    sizes[:, 1 - side] = sizes[:, 1 - side].max()
    corners = np.tile((8.0, top + 8), (len(bodies), 1))
    corners[1:, side] += np.cumsum(sizes[:-1, side] + 8)
    return np.concatenate((corners, corners + sizes), axis=1).T


def _join(tree: Group, arrangement: Arrangement, root: _Placed) -> Scene:
    horizontal = arrangement.horizontal
    parts: list[dict[str, Array]] = []
    cards: list[Card] = []
    names: list[str] = []
    groups: list[Group] = []
    edges = 0
    # Each card graph, where its origin is, its frame and its box within that.
    queue = [(root, np.zeros(2), -1, np.zeros(4))]
    for placed, origin, frame, box in queue:
        card_graph, network, placement = placed.card_graph, placed.network, placed.placement
        across, along = origin[::-1] if horizontal else origin
        near, start = placement.centre - network.across / 2, placement.start
        boxes = np.stack((near, start, near + network.across, start + network.along))
        boxes += np.array((across, along, across, along))[:, None]
        boxes = boxes[[1, 0, 3, 2]] if horizontal else boxes
        leaving = placement.centre[network.wire_card] + network.wire_offset
        source = network.wire_card[placement.piece_wire]
        _, _, edge_node, edge_slot = _table(card_graph.edges, 4)
        first = np.array([[0], [len(cards)]])
        parts.append(
            {
                "card_graph_index": np.full(len(card_graph.cards), len(groups)),
                "graph_frame": np.array([frame]),
                "wire_card": network.wire_card + len(cards),
                "wire_node": _table(card_graph.wires, 2)[1, placed.wires],
                "edge_wire": network.edge_wire + len(names),
                "edge_card": network.edge_card + len(cards),
                "edge_node": edge_node,
                "edge_slot": edge_slot,
                "own": _table(card_graph.own, 2) + first,
                "folded": _table(card_graph.folded, 2) + first,
                "boxes": boxes,
                "graph_boxes": box[:, None],
                "wire_across": leaving - near[network.wire_card],
                "edge_across": placement.port - near[network.edge_card],
                "label_room": placement.label_room.T - leaving,
                "pieces": (placement.pieces + (across, along, along, across, along)).T,
                "piece_wire": placement.piece_wire + len(names),
                "piece_edge": np.where(placement.piece_edge < 0, -1, placement.piece_edge + edges),
                "piece_leaves": (placement.pieces[:, 1] == (start + network.along)[source])
                & (placement.pieces[:, 0] == leaving[placement.piece_wire]),
            }
        )
        for card, bodies in placed.bodies.items():
            top = card_height(card_graph.cards[card].rows)
            for body, inner in zip(bodies, _body_boxes(bodies, top, horizontal).T, strict=True):
                inset = (2 * theme.FRAME_PADDING, theme.FRAME_PADDING + _CAPTION)
                corner = boxes[:2, card] + inner[:2] + inset
                queue.append((body, corner - body.low, len(cards) + card, inner))
        cards += card_graph.cards
        names += [card_graph.wire_names[wire] for wire in placed.wires.tolist()]
        groups.append(card_graph.group)
        edges += len(card_graph.edges)
    arrays: dict[str, Any] = {
        name: np.ascontiguousarray(np.concatenate([part[name] for part in parts], axis=-1))
        for name in parts[0]
    }
    own, folded = arrays.pop("own"), arrays.pop("folded")
    geometry = {name: arrays.pop(name) for name in list(arrays) if name in Scene.__annotations__}
    members = Members(*np.concatenate((own, folded), axis=1))
    diagram = Diagram(
        tree,
        arrangement,
        cards,
        groups,
        wire_names=names,
        own=Members(*own),
        members=members,
        **arrays,
    )
    boxes = parts[0]["boxes"][[1, 0, 3, 2]] if horizontal else parts[0]["boxes"]
    regions = find_regions(
        root.card_graph.group, dict(root.card_graph.own), boxes, root.placement.column
    )
    return Scene(diagram, regions=regions, **geometry)
