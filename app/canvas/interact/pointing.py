"""What lies under the pointer, and what to say about it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QLineF, QPointF

from opscope.app.canvas.model import status
from opscope.app.canvas.model.appearance import Appearance
from opscope.app.canvas.model.cards import Kind, Row, fact_text
from opscope.app.canvas.model.scalings import scaling_of
from opscope.app.canvas.model.scene import Scene
from opscope.app.marks import Selection
from opscope.engine.graph.dims import format_shape

OUTPUT_OF_GRAPH = -1  # in place of a reading node; the slot is the output's position
_REACH_PIXELS = 6.0
_STATE_WORDS = {
    status.INVALID: "layout is invalid",
    status.CHANGED: "layout changed",
    status.BLOCKED: "blocked by an error upstream",
    status.CURRENT: "runs next",
    status.BREAKPOINT: "breakpoint",
    status.STALE: "result is stale",
    status.NONFINITE: "holds NaN or Inf",
    status.FALLBACK: "runs on the reference fallback",
}


class Hit(NamedTuple):
    """A card, with the row if there is one; or else a wire, with the edge if it is just one."""

    card: int | None = None
    row: Row | None = None
    wire: int | None = None
    edge: int | None = None


class Port(NamedTuple):
    """An input of a node. `point` is where it is drawn."""

    node: int
    slot: int
    name: str
    point: QPointF


def hit_at(scene: Scene, point: QPointF, zoom: float) -> Hit:
    if (card := scene.card_at(point)) is not None:
        return Hit(card, scene.row_at(card, point))
    if (piece := scene.piece_at(point, _REACH_PIXELS / zoom)) is not None:
        wire, edge = int(scene.piece_wire[piece]), int(scene.piece_edge[piece])
        readers = np.flatnonzero(scene.diagram.edge_wire == wire)
        if edge < 0:  # a lane, which leads to the last reader
            edge = int(readers[scene.flow_boxes[1, scene.diagram.edge_card[readers]].argmax()])
        return Hit(wire=wire, edge=edge)
    if (labelled := output_at(scene, point, 18.0)) is not None:
        return Hit(wire=labelled)
    return Hit(scene.card_at(point, _REACH_PIXELS / 2 / zoom))


def output_at(scene: Scene, point: QPointF, reach: float = _REACH_PIXELS) -> int | None:
    """The wire that leaves its card here."""
    card = scene.card_at(point, reach)
    wires = scene.diagram.wires_from(card)
    distances = {wire: QLineF(scene.wire_point(wire), point).length() for wire in wires}
    return min((w for w in wires if distances[w] <= reach), key=distances.__getitem__, default=None)


def ports_of(scene: Scene, appearance: Appearance, card: int) -> list[Port]:
    """Its edges' and its rows', and on the header the first input that it could take and lacks."""
    # Imported late: it loads numba, which would delay the start.
    from opscope.app.canvas.model.operators import Operators

    diagram, node = scene.diagram, scene.diagram.node(card)
    if node is None:
        outputs, drawn = diagram.tree.graph.outputs, diagram.cards[card]
        if drawn.kind is not Kind.OUTPUT or drawn.tensor not in outputs:
            return []
        near, start, far, _ = scene.flow_boxes[:, card]
        point = scene.point((near + far) / 2, start)
        return [Port(OUTPUT_OF_GRAPH, outputs.index(drawn.tensor), "output", point)]
    operator = Operators(appearance.findings.analysis).of(node)
    points = {
        int(diagram.edge_slot[edge]): scene.edge_point(edge)
        for edge in np.flatnonzero(diagram.edge_card == card).tolist()
    }
    points |= {row.slot: scene.row_port(card, i) for i, row in enumerate(diagram.cards[card].rows)}
    inputs = node.inputs + ("",) * (len(points) + 1)
    spare = next(slot for slot, name in enumerate(inputs) if not name and slot not in points)
    if operator.takes(spare):
        header = scene.header(card)
        points[spare] = QPointF(header.right(), header.center().y())
    return [Port(node.id, s, operator.port_name(s), p) for s, p in points.items() if s >= 0]


def port_at(scene: Scene, appearance: Appearance, point: QPointF) -> Port | None:
    """The input that a wire dropped here would enter."""
    card = scene.card_at(point, 2 * _REACH_PIXELS)
    if card is None:
        return None
    ports, row = ports_of(scene, appearance, card), scene.row_at(card, point)
    nearest = min(ports, key=lambda port: QLineF(port.point, point).length(), default=None)
    if nearest and QLineF(nearest.point, point).length() > 2 * _REACH_PIXELS:
        meant = [row] if row else [r for r in scene.diagram.cards[card].rows if r.is_missing][:1]
        return next((port for port in ports for r in meant if port.slot == r.slot), nearest)
    return nearest


def edge_under(scene: Scene, hit: Hit) -> tuple[str, int, int] | None:
    """The tensor, its reader and the slot."""
    diagram, outputs = scene.diagram, scene.diagram.tree.graph.outputs
    readers = np.flatnonzero(diagram.edge_wire == (-1 if hit.wire is None else hit.wire))
    if not len(readers):
        return None
    edge = readers[0] if hit.edge is None else hit.edge
    card, slot = diagram.edge_card[edge], int(diagram.edge_slot[edge])
    if slot >= 0 and (reader := diagram.node(card, int(diagram.edge_node[edge]))):
        return reader.inputs[slot], reader.id, slot
    tensor = diagram.cards[card].tensor
    return (tensor, OUTPUT_OF_GRAPH, outputs.index(tensor)) if tensor in outputs else None


def selection_of(scene: Scene, hit: Hit) -> Selection:
    diagram = scene.diagram
    if hit.row and hit.row.tensor:
        return Selection(tensor=hit.row.tensor)
    if hit.card is not None:
        card = diagram.cards[hit.card]
        if card.kind in (Kind.INPUT, Kind.OUTPUT):
            return Selection(tensor=card.tensor)
        return Selection(diagram.nodes_of([hit.card]))
    return Selection() if hit.wire is None else Selection(tensor=diagram.wire_names[hit.wire])


def describe(scene: Scene, appearance: Appearance, hit: Hit) -> str:
    diagram = scene.diagram
    if hit.wire is not None:
        layout, replaced = appearance.label(hit.wire)
        change = f"{replaced} → {layout}" if replaced else str(layout or "")
        if (size := appearance.size_in_run(hit.wire)) is not None:
            change += f"\n{format_shape(size)} in this run"
        name, source = diagram.wire_names[hit.wire], diagram.wire_card[hit.wire]
        return f"{name}\n{change}\n{scaling_of(appearance.findings, source, name) or ''}".strip()
    if hit.card is None:
        return ""
    card = diagram.cards[hit.card]
    if names := card.bundled:
        return f"{len(names)} tensors, from {names[0]} to {names[-1]}\nA click selects the first"
    if tensor := (hit.row and hit.row.tensor) or card.tensor:
        text = fact_text(appearance.findings.fact(hit.card, tensor))
        scaling = scaling_of(appearance.findings, hit.card, tensor)
        return f"{tensor}\n{text}\n{scaling or ''}".strip()
    node, members = diagram.node(hit.card), diagram.members
    lines = [f"{node.label}\n{node.type}" if node else "/".join(card.group or ())]
    lines += [words for flag, words in _STATE_WORDS.items() if appearance.flags[hit.card] & flag]
    notes = map(appearance.findings.notes.get, members.node[members.card == hit.card].tolist())
    lines += [note for note in notes if note][:3]
    if card.layers > 1:
        lines[0] = f"{card.title}: {card.layers} layers that are made alike"
        lines.append("Double-click to open the first")
    elif card.group is not None:
        lines.append(f"Double-click to {'close' if card.kind is Kind.FRAME else 'open'} it")
    return "\n".join(lines)
