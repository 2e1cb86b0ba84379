"""The placed cards and wires, as arrays that can be culled, moved and hit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from PySide6.QtCore import QPointF, QRectF

from opscope.app import theme
from opscope.app.canvas.model.arrangement import Arrangement
from opscope.app.canvas.model.cards import Card, Kind, Row
from opscope.app.canvas.model.groups import Group
from opscope.app.canvas.model.regions import NO_REGIONS, Regions
from opscope.app.placement.network import (
    END_ACROSS,
    END_ALONG,
    START_ACROSS,
    START_ALONG,
    TRACK,
    Array,
)
from opscope.engine.graph.shortening import Shortener

if TYPE_CHECKING:
    from opscope.engine.graph.node import Node

Offsets: TypeAlias = Mapping[str, tuple[float, float]]  # how far each card was dragged, by key
_FEW_BOXES, _NEAR = 20_000, 16_000.0
_ACROSS, _ALONG = [START_ACROSS, END_ACROSS], [START_ALONG, TRACK, END_ALONG]


class Members(NamedTuple):
    """Pairs of a node's id and a card that stands for it."""

    node: Array
    card: Array

    def among(self, ids: Iterable[int]) -> Array:
        """Which pairs have one of these nodes."""
        return np.isin(self.node, np.fromiter(ids, np.int64), kind="table")


@dataclass(frozen=True, eq=False)
class Diagram:
    """What there is to draw. A frame comes before the cards inside it."""

    tree: Group
    arrangement: Arrangement
    cards: list[Card]
    groups: list[Group]  # one for each card graph, the entered group first
    card_graph_index: Array
    graph_frame: Array  # the card that each card graph is drawn in, or -1
    wire_names: list[str]
    wire_card: Array
    wire_node: Array
    edge_wire: Array
    edge_card: Array
    edge_node: Array
    edge_slot: Array
    own: Members
    members: Members  # those, and the nodes folded into each card

    @cached_property
    def kinds(self) -> Array:
        return np.array([card.kind for card in self.cards], np.int8)

    @cached_property
    def families(self) -> Array:
        """Indices into the theme's family colours."""
        index = {family: i for i, family in enumerate(theme.FAMILY_COLOURS)}
        return np.array([index.get(c.family, index["other"]) for c in self.cards], np.int8)

    @cached_property
    def titles(self) -> Shortener:
        return Shortener([card.title for card in self.cards if card.node < 0])

    @cached_property
    def by_key(self) -> dict[str, int]:
        return {card.key: index for index, card in enumerate(self.cards)}

    @cached_property
    def _wire_by_name(self) -> dict[str, int]:
        return {name: wire for wire, name in reversed(list(enumerate(self.wire_names)))}

    def wire_of(self, tensor: str | None) -> int | None:
        return None if tensor is None else self._wire_by_name.get(tensor)

    def wires_from(self, card: int | None) -> range:
        return range(0) if card is None else range(*self.wire_card.searchsorted((card, card + 1)))

    def card_of(self, node_id: int) -> int | None:
        found = self.members.card[self.members.node == node_id]
        return int(found[0]) if len(found) else None

    def card_of_tensor(self, tensor: str) -> int | None:
        """The card that it leaves, or else the first that names it."""
        if (wire := self.wire_of(tensor)) is not None:
            return int(self.wire_card[wire])
        having = (
            index
            for index, card in enumerate(self.cards)
            if card.tensor == tensor
            or tensor in card.bundled
            or any(row.tensor == tensor for row in card.rows)
        )
        return next(having, None)

    def nodes_of(self, cards: Iterable[int]) -> tuple[int, ...]:
        chosen = np.isin(self.own.card, np.fromiter(cards, np.int64))
        return tuple(dict.fromkeys(self.own.node[chosen].tolist()))

    def node(self, card: int, node_id: int | None = None) -> Node | None:
        """The card's own node, or another of its card graph."""
        nodes = self.groups[self.card_graph_index[card]].graph.nodes
        return nodes.get(self.cards[card].node if node_id is None else node_id)


@dataclass(frozen=True, eq=False)
class Scene:
    """Boxes are left, top, right and bottom. All else is across and along, as in placement."""

    diagram: Diagram
    boxes: Array  # (4, cards)
    graph_boxes: Array  # (4, graphs), from the corner of the frame that each is in
    wire_across: Array  # from the near side of its card
    edge_across: Array
    label_room: Array  # (2, wires), from where the wire leaves
    pieces: Array  # (5, pieces)
    piece_wire: Array
    piece_edge: Array
    piece_leaves: Array  # whether it starts at the wire's card
    regions: Regions

    @property
    def horizontal(self) -> bool:
        return self.diagram.arrangement.horizontal

    def point(self, across: float, along: float) -> QPointF:
        return QPointF(along, across) if self.horizontal else QPointF(across, along)

    @cached_property
    def flow_boxes(self) -> Array:
        """The boxes as near side, start, far side and end."""
        return self.boxes[[1, 0, 3, 2]] if self.horizontal else self.boxes

    @cached_property
    def piece_boxes(self) -> Array:
        across, along = self.pieces[_ACROSS], self.pieces[_ALONG]
        x, y = (along, across) if self.horizontal else (across, along)
        return np.stack((x.min(axis=0), y.min(axis=0), x.max(axis=0), y.max(axis=0)))

    @cached_property
    def bounds(self) -> QRectF:
        return bounds_of(np.concatenate((self.boxes, self.piece_boxes), axis=1))

    def rect(self, card: int) -> QRectF:
        left, top, right, bottom = self.boxes[:, card].tolist()
        return QRectF(left, top, right - left, bottom - top)

    def body_rect(self, card_graph: int) -> QRectF:
        corner = self.rect(self.diagram.graph_frame[card_graph]).topLeft()
        return bounds_of(self.graph_boxes[:, card_graph, None]).translated(corner)

    def header(self, card: int) -> QRectF:
        rect = self.rect(card)
        rect.setHeight(theme.HEADER_HEIGHT)
        return rect

    def row_rect(self, card: int, index: int) -> QRectF:
        rect = self.rect(card)
        top = rect.top() + theme.HEADER_HEIGHT + 3 + index * theme.ROW_HEIGHT
        return QRectF(rect.left(), top, rect.width(), theme.ROW_HEIGHT)

    def row_port(self, card: int, index: int) -> QPointF:
        rect = self.row_rect(card, index)
        return QPointF(rect.left(), rect.center().y())

    def wire_point(self, wire: int) -> QPointF:
        near, _, _, end = self.flow_boxes[:, self.diagram.wire_card[wire]]
        return self.point(near + self.wire_across[wire], end)

    def edge_point(self, edge: int) -> QPointF:
        near, start, _, _ = self.flow_boxes[:, self.diagram.edge_card[edge]]
        return self.point(near + self.edge_across[edge], start)

    def cards_in(self, area: QRectF) -> Array:
        return self._card_finder.touching(area)

    def pieces_in(self, area: QRectF) -> Array:
        return self._piece_finder.touching(area)

    @cached_property
    def _card_finder(self) -> _Finder:
        return _Finder(self.boxes)

    @cached_property
    def _piece_finder(self) -> _Finder:
        return _Finder(self.piece_boxes)

    def card_at(self, point: QPointF, reach: float = 0.0) -> int | None:
        """A frame is hit only by its header and its rows."""
        for card in self.cards_in(_around(point, reach))[::-1].tolist():
            drawn = self.diagram.cards[card]
            foot = self.row_rect(card, len(drawn.rows)).top()
            if drawn.kind is not Kind.FRAME or point.y() <= foot:
                return card
        return None

    def row_at(self, card: int, point: QPointF) -> Row | None:
        rows = enumerate(self.diagram.cards[card].rows)
        return next((row for i, row in rows if self.row_rect(card, i).contains(point)), None)

    def piece_at(self, point: QPointF, reach: float) -> int | None:
        near = self.pieces_in(_around(point, reach))
        across, along = (point.y(), point.x()) if self.horizontal else (point.x(), point.y())
        a0, l0, track, a1, l1 = self.pieces[:, near]
        distance = np.minimum.reduce(
            [
                np.hypot(across - a0, _beyond(along, l0, track)),
                np.hypot(_beyond(across, a0, a1), along - track),
                np.hypot(across - a1, _beyond(along, track, l1)),
            ]
        )
        return int(near[distance.argmin()]) if len(near) and distance.min() <= reach else None

    def moved(self, offsets: Offsets) -> Scene:
        """With the cards of these keys moved. A frame takes along what is inside it."""
        if not offsets:
            return self
        diagram, shift = self.diagram, np.zeros((2, len(self.diagram.cards)))
        for key, offset in offsets.items():
            if key in diagram.by_key:
                shift[:, diagram.by_key[key]] = offset
        for card_graph, frame in enumerate(diagram.graph_frame.tolist()):
            if frame >= 0 and shift[:, frame].any():
                shift[:, diagram.card_graph_index == card_graph] += shift[:, frame, None]
        return self.shifted(shift)

    def shifted(self, shift: Array, lanes_follow: bool = False) -> Scene:
        """Wires stretch. One whose cards have all moved goes with them, or else runs direct."""
        diagram, wires = self.diagram, len(self.diagram.wire_card)
        flow, wire, edge = (
            shift[::-1] if self.horizontal else shift,
            self.piece_wire,
            self.piece_edge,
        )
        source, target = flow[:, diagram.wire_card], flow[:, diagram.edge_card]
        torn = (source[:, diagram.edge_wire] != target).any(axis=0)
        whole = lanes_follow | (np.bincount(diagram.edge_wire, torn, wires) == 0)
        anchored = np.bincount(diagram.edge_wire, ~target.any(axis=0), wires) > 0
        direct = (~whole & ~anchored & source.any(axis=0))[wire]
        ends, lane = edge >= 0, np.where(whole, source, 0)[:, wire]
        start, end = np.where(self.piece_leaves, source[:, wire], lane), lane.copy()
        end[:, ends] = target[:, edge[ends]]
        pieces = self.pieces + np.stack((*start, lane[1], *end))
        boxes = self.boxes + np.tile(shift, (2, 1))
        near, _, _, foot = (boxes[[1, 0, 3, 2]] if self.horizontal else boxes)[
            :, diagram.wire_card[wire[direct]]
        ]
        pieces[START_ACROSS, direct] = near + self.wire_across[wire[direct]]
        pieces[START_ALONG, direct] = foot
        first, track, last = pieces[_ALONG]
        stretched = (start != end).any(axis=0) | (start != lane).any(axis=0) | direct
        astray = stretched & (direct | (track < first + 8) | (track > last - 8))
        pieces[TRACK, astray] = (first + last)[astray] / 2
        kept = ends | ~direct
        return replace(
            self,
            boxes=boxes,
            pieces=np.ascontiguousarray(pieces[:, kept]),
            regions=self.regions if shift.any(axis=0).mean() < 0.1 else NO_REGIONS,
            piece_wire=wire[kept],
            piece_edge=edge[kept],
            piece_leaves=(self.piece_leaves | direct)[kept],
        )


def bounds_of(boxes: Array) -> QRectF:
    if not boxes.size:
        return QRectF()
    return QRectF(QPointF(*boxes[:2].min(axis=1)), QPointF(*boxes[2:].max(axis=1)))


def _around(point: QPointF, reach: float) -> QRectF:
    return QRectF(point.x() - reach, point.y() - reach, 2 * reach, 2 * reach)


class _Finder:
    """Remembers what lies around the last area, since the next frame looks at much the same."""

    def __init__(self, boxes: Array) -> None:
        self._boxes = boxes
        self._near: tuple[QRectF, Array, Array] | None = None

    def touching(self, area: QRectF) -> Array:
        reach = 1.5 * max(area.width(), area.height(), _NEAR / 16)
        if self._boxes.shape[1] < _FEW_BOXES or reach > 2 * _NEAR:
            return _touching(self._boxes, area)
        near = self._near  # read once: an export may be asking too
        if near is None or not near[0].contains(area.adjusted(-1, -1, 1, 1)):
            around = _around(area.center(), reach)
            found = _touching(self._boxes, around)
            near = self._near = around, found, self._boxes[:, found]
        return near[1][_touching(near[2], area)]


def _touching(boxes: Array, area: QRectF) -> Array:
    left, top, right, bottom = boxes
    tests = [(left, right, area.left(), area.right()), (top, bottom, area.top(), area.bottom())]
    # The area's shorter side rules out more.
    (start, end, low, high), second = tests if area.width() < area.height() else tests[::-1]
    inside = (start <= high) & (end >= low)
    start, end, low, high = second
    if np.count_nonzero(inside) > len(inside) // 8:
        return np.flatnonzero(inside & (start <= high) & (end >= low))
    found = np.flatnonzero(inside)
    return found[(start[found] <= high) & (end[found] >= low)]


def _beyond(value: float, a: Array, b: Array) -> Array:
    return value - np.clip(value, np.minimum(a, b), np.maximum(a, b))
