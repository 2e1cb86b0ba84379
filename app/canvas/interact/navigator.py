"""Moves about the graph: revealing, fitting, groups, arrow keys and the trail of selections."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QObject, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QKeyEvent

from opscope.app.canvas.interact.camera import Camera, Glide
from opscope.app.canvas.interact.live_scene import LiveScene
from opscope.app.canvas.interact.pointing import Hit, selection_of
from opscope.app.canvas.model import status
from opscope.app.canvas.model.cards import Kind
from opscope.app.canvas.model.groups import Group, GroupKind, GroupPath
from opscope.app.canvas.model.scene import Scene, bounds_of
from opscope.app.canvas.paint.drawing import READABLE_ZOOM
from opscope.app.canvas.paint.wires import label_bounds
from opscope.app.marks import Selection
from opscope.app.placement.network import Array

_MOST_GLIDING = 20_000  # cards
_MARGIN_PIXELS = 48.0
_LONGEST_TRAIL = 200
_Key = Qt.Key
# Across and along, for a flow from the top down.
_ARROWS = {
    _Key.Key_Left: (-1, 0),
    _Key.Key_Right: (1, 0),
    _Key.Key_Up: (0, -1),
    _Key.Key_Down: (0, 1),
}


class Viewpoint(NamedTuple):
    """The middle of the view, from a card's corner, which outlasts a new placement."""

    card: str
    x: float
    y: float
    zoom: float


class Navigator(QObject):
    glided = Signal()

    def __init__(self, live_scene: LiveScene, camera: Camera, parent: QObject) -> None:
        super().__init__(parent)
        self._live_scene, self._camera, self._document = live_scene, camera, live_scene.document
        self.wraps_to_fit = True
        self.glide = Glide(self, lambda _: self.glided.emit())
        self._shift: Array = np.zeros((2, 0))  # from where each card is to where it glides from
        self._trail: list[Selection] = []
        self._place = -1  # in the trail
        self._came_from: str | None = None  # the key of the card that an arrow key last left
        self._cursor: str | None = None
        live_scene.replaced.connect(self._keep_view)
        live_scene.replay.stepped.connect(lambda node_id: self.reveal(node_id, opening=False))
        self._document.opened.connect(self._forget_trail)
        self._document.selection_changed.connect(self._extend_trail)
        self._document.reveal_requested.connect(self.reveal_selection)

    def scene_now(self) -> Scene | None:
        """The scene, with its cards as far as they have glided."""
        scene = self._live_scene.scene
        if scene and self.glide.is_running:
            return scene.shifted(self._shift * (1 - self.glide.currentValue()), lanes_follow=True)
        return scene

    def reveal(self, target: int | str, animate: bool = True, opening: bool = True) -> None:
        """With `opening` off, a node in a closed group is shown by that group's card."""

        def look() -> None:
            scene = self._live_scene.scene
            if scene is None:
                return
            diagram = scene.diagram
            card = (
                diagram.card_of_tensor(target)
                if isinstance(target, str)
                else diagram.card_of(target)
            )
            if card is not None:
                self._look_at(scene, card, animate)

        def uncover() -> None:
            if opening and (tree := self._live_scene.tree):
                node_id = (
                    tree.graph.topology.producer.get(target) if isinstance(target, str) else target
                )
                if node_id is not None:
                    self._uncover(tree, node_id)
            self._live_scene.when_ready(look)

        self._live_scene.when_ready(uncover)

    def reveal_selection(self) -> None:
        nodes, tensor = self._document.selection
        if len(nodes) > 1:
            self._live_scene.when_ready(self.fit_selection)
        elif nodes or tensor is not None:
            # A run that steps into a closed group shows on its card, and leaves it closed.
            is_step = nodes == (self._document.marks.current,)
            self.reveal(nodes[0] if nodes else str(tensor), opening=not is_step)

    def selected_cards(self) -> Array:
        appearance = self._live_scene.appearance
        return (
            np.flatnonzero(appearance.flags & status.SELECTED)
            if appearance
            else np.zeros(0, np.int64)
        )

    def fit_selection(self) -> None:
        self.fit_cards(self.selected_cards())

    def fit_cards(self, cards: Array) -> None:
        if (scene := self._live_scene.scene) and len(cards):
            self._camera.fit(bounds_of(scene.boxes[:, cards]), animate=True)

    def fit(self) -> None:
        """A graph that would shrink to a line is first wrapped into columns."""
        scene, camera = self._live_scene.scene, self._camera
        if scene is None:
            return
        if self.wraps_to_fit and camera.zoom_for(scene.bounds) < READABLE_ZOOM:
            self._live_scene.arrange(
                aspect=round(camera.seen.width() / camera.seen.height(), 1) or 0.1
            )
        self._live_scene.when_ready(lambda: camera.fit(self._whole(), animate=True))

    def _whole(self) -> QRectF:
        """With the edges' labels, if they would be drawn."""
        scene, appearance, area = (
            self._live_scene.scene,
            self._live_scene.appearance,
            self._camera.bounds,
        )
        if scene and appearance and self._camera.zoom_for(area) >= READABLE_ZOOM:
            return area | label_bounds(scene, appearance)
        return area

    def actual_size(self) -> None:
        """100 %, unwrapped, on the selected card or else the one nearest to the middle."""
        if (scene := self._live_scene.scene) and (card := self._anchor(scene)) is not None:
            is_far = self._camera.zoom < READABLE_ZOOM
            self._camera.look_at(
                scene.header(card).center() if is_far else self._camera.seen.center(), 1.0
            )
            self._live_scene.arrange(aspect=0.0)

    def go_to_inputs(self) -> None:
        scene, camera = self._live_scene.scene, self._camera
        if scene is None or not scene.diagram.cards:
            return
        if camera.zoom_for(scene.bounds) >= 0.75:
            camera.fit(self._whole())
            return
        near, start, far, _ = scene.flow_boxes
        breadth, length = (camera.seen.size() * camera.zoom).toTuple()[
            :: -1 if scene.horizontal else 1
        ]
        is_input = (scene.diagram.kinds == Kind.INPUT) & (scene.diagram.card_graph_index == 0)
        first = np.lexsort((start, ~is_input))[0]
        top = start.min() if start[first] - start.min() < length / 2 else start[first]
        opening = (start >= top) & (start < top + length)
        own = (near[first] + far[first]) / 2
        opening &= (far - near < breadth) & (np.abs((near + far) / 2 - own) < breadth - 140)
        opening[first] = True
        middle = (near[opening].min() + far[opening].max()) / 2
        slack = max(breadth / 2 - 140, 0)
        across = np.clip(middle, own - slack, own + slack)
        camera.look_at(scene.point(across, top + length / 2 - _MARGIN_PIXELS / 2), 1.0)

    def viewpoint(self) -> Viewpoint | None:
        scene, centre = self._live_scene.scene, self._camera.seen.center()
        if scene is None or (card := self._anchor(scene)) is None:
            return None
        offset = centre - scene.rect(card).topLeft()
        key = scene.diagram.cards[card].key
        return Viewpoint(key, round(offset.x()), round(offset.y()), self._camera.zoom)

    def return_to(self, viewpoint: Viewpoint) -> None:
        """Unless the user has already set off somewhere else, or the card is gone."""
        scene, camera = self._live_scene.scene, self._camera
        if scene is None or camera.was_steered or self._trail:
            return
        if (card := scene.diagram.by_key.get(viewpoint.card)) is not None:
            self.glide.finish()
            centre = scene.rect(card).topLeft() + QPointF(viewpoint.x, viewpoint.y)
            camera.look_at(centre, camera.allowed_zoom(viewpoint.zoom))

    def enter(self, path: GroupPath) -> None:
        """Show nothing but this group."""
        if tree := self._live_scene.tree:
            group = tree.find(path)
            if group.kind is GroupKind.CALL:
                group = next(iter(group.children.values()))
            opened = self._live_scene.arrangement.with_closed([group] if group.owner else [], False)
            self._live_scene.arrange(opened, root=group.path, aspect=0.0)

    def leave(self) -> None:
        if (scene := self._live_scene.scene) and (parent := scene.diagram.groups[0].parent):
            self.enter((parent.parent if parent.owner and parent.parent else parent).path)

    def set_closed(self, groups: list[Group], closed: bool) -> None:
        self._live_scene.arrange(self._live_scene.arrangement.with_closed(groups, closed))

    def toggle(self, card: int) -> bool:
        """Open or close the card's group. False if it has none."""
        scene = self._live_scene.scene
        if scene is None or (path := scene.diagram.cards[card].group) is None:
            return False
        self.set_closed([scene.diagram.tree.find(path)], scene.diagram.kinds[card] == Kind.FRAME)
        return True

    def can_retrace(self, step: int) -> bool:
        return 0 <= self._place + step < len(self._trail)

    def retrace(self, step: int) -> None:
        """Go back to the selection before, or forward again."""
        if self.can_retrace(step):
            self._place += step
            self._document.select(self._trail[self._place], reveal=True)

    def press(self, event: QKeyEvent) -> bool:
        """False if the key means nothing here."""
        key, scene = _Key(event.key()), self._live_scene.scene
        if scene is None or event.modifiers() & ~Qt.KeyboardModifier.KeypadModifier:
            return False
        cards = self.selected_cards()
        if key in _ARROWS:
            self._walk(scene, *_ARROWS[key][:: -1 if scene.horizontal else 1])
        elif key in (_Key.Key_PageUp, _Key.Key_PageDown):
            seen = self._camera.seen
            length = (seen.width() if scene.horizontal else seen.height()) * 0.85
            by = scene.point(0, length if key == _Key.Key_PageDown else -length)
            self._camera.look_at(seen.center() + by, animate=True)
        elif key == _Key.Key_Home:
            self.go_to_inputs()
        elif key == _Key.Key_End and scene.diagram.cards:
            self._look_at(scene, int(scene.flow_boxes[1].argmax()), animate=False)
        elif key in (_Key.Key_Return, _Key.Key_Enter) and len(cards) == 1:
            return self.toggle(int(cards[0]))
        elif key == _Key.Key_Escape and self._document.marks.highlighted:
            self._document.mark(highlighted=frozenset())
        elif key == _Key.Key_Escape:
            self._document.select(Selection())
        else:
            return False
        return True

    def _walk(self, scene: Scene, across: int, along: int) -> None:
        """Along an edge to a neighbour, or sideways to the next card of the layer."""
        diagram, cards = scene.diagram, self.selected_cards()
        near, start, far, _ = scene.flow_boxes
        middle, cursor = (near + far) / 2, diagram.by_key.get(self._cursor or "")
        card = cursor if cursor in cards else cards[0] if len(cards) else None
        if card is None and (wire := diagram.wire_of(self._document.selection.tensor)) is not None:
            card = diagram.wire_card[wire]
        if card is None:
            return self._step_to(scene, self._anchor(scene), None)
        sources, targets = diagram.wire_card[diagram.edge_wire], diagram.edge_card
        origin = diagram.by_key.get(self._came_from or "", -1) if card == cursor else -1
        if along:
            choices = targets[sources == card] if along > 0 else sources[targets == card]
            distance = np.abs(middle[choices] - middle[card]) + np.abs(start[choices] - start[card])
            distance[choices == origin] = -1
            origin = card
        else:
            # The other branches of the fork that it came by, then the rest of the layer.
            is_reader = ((sources == origin) & (targets == card)).any()
            branches = targets[sources == origin] if is_reader else sources[targets == origin]
            order = (middle + start * 1e-6 - middle[card] - start[card] * 1e-6) * across
            choices = branches[order[branches] > 0]
            if not len(choices):
                choices, origin = np.flatnonzero((start == start[card]) & (order > 0)), -1
            distance = order[choices]
        chosen = int(choices[distance.argmin()]) if len(choices) else None
        return self._step_to(scene, chosen, diagram.cards[origin].key if origin >= 0 else None)

    def _step_to(self, scene: Scene, card: int | None, came_from: str | None) -> None:
        if card is not None:
            self._cursor, self._came_from = scene.diagram.cards[card].key, came_from
            self._document.select(selection_of(scene, Hit(card)))
            self._look_at(scene, card, animate=True)

    def _uncover(self, tree: Group, node_id: int) -> None:
        scene, arrangement = self._live_scene.scene, self._live_scene.arrangement
        card = scene.diagram.card_of(node_id) if scene else None
        if scene and card is not None and scene.diagram.cards[card].node == node_id:
            return
        if holder := tree.holder_of(node_id):
            if holder.path[: len(arrangement.root)] != arrangement.root:
                arrangement = arrangement._replace(root=())
            if card is None:
                arrangement = arrangement._replace(isolated=None)
            self._live_scene.arrange(arrangement.with_closed(holder.lineage, False))

    def _look_at(self, scene: Scene, card: int, animate: bool) -> None:
        """Nothing moves if the card is already in plain view."""
        camera = self._camera
        if not animate:
            camera.glide.finish()
            self.glide.finish()
        rect = scene.header(card) if scene.diagram.kinds[card] == Kind.FRAME else scene.rect(card)
        x, y = camera.seen.width() * 0.14, _MARGIN_PIXELS / camera.zoom
        if camera.zoom < READABLE_ZOOM:
            camera.look_at(rect.center(), 1.0, animate)
        elif camera.glide.is_running or not camera.seen.adjusted(x, y, -x, -y).contains(rect):
            camera.look_at(rect.center(), None, animate)

    def _anchor(self, scene: Scene, among: Array | None = None) -> int | None:
        """The card that the user is looking at: a selected one in view, or the most central."""
        seen = self._camera.seen
        x, y = (scene.boxes[0] + scene.boxes[2]) / 2, scene.boxes[1]
        distance = np.hypot(x - seen.center().x(), y - seen.center().y())
        distance[np.intersect1d(self._selected_cards(scene), scene.cards_in(seen))] -= 1e12
        cards = np.arange(len(x)) if among is None else among
        return int(cards[distance[cards].argmin()]) if len(cards) else None

    def _selected_cards(self, scene: Scene) -> Array:
        members = scene.diagram.members
        return members.card[members.among(self._document.selection.nodes)]

    def _is_spreading(self, before: Scene) -> bool:
        return before.diagram.arrangement.thumbnails != self._live_scene.arrangement.thumbnails

    def _worth_holding(self, before: Scene, cards: Array) -> Array:
        """When a run adds thumbnails, cards spread out. Those in view that ran should stay put.

        A frame would not do: its branches could move out of view on both sides of its middle.
        """
        diagram, document = before.diagram, self._document
        cards = np.unique(cards)
        if not self._is_spreading(before):
            return cards
        members = diagram.members
        for preferred in (
            before.cards_in(self._camera.seen),
            np.flatnonzero(diagram.kinds != Kind.FRAME),
            members.card[members.among({*document.marks.executed, *document.selection.nodes})],
        ):
            if len(fewer := np.intersect1d(cards, preferred)):
                cards = fewer
        return cards

    def _keep_view(self, before: Scene | None) -> None:
        """Hold what the user is looking at still, and let the other cards glide."""
        scene, camera = self._live_scene.scene, self._camera
        self.glide.stop()
        camera.bounds = scene.bounds if scene else QRectF()
        if scene is None:
            return
        if before is None or before.diagram.groups[0].path != scene.diagram.groups[0].path:
            self.go_to_inputs()
            if before and len(nodes := self._document.selection.nodes) == 1:
                self.reveal(nodes[0], animate=False, opening=False)
            return
        old = _counterparts(before, scene)
        known = np.flatnonzero(old >= 0)
        held = self._worth_holding(before, old[known])
        if (anchor := self._anchor(before, held)) is None:
            self.go_to_inputs()
            return
        self._shift = np.zeros((2, len(old)))
        self._shift[:, known] = _heads(before)[:, old[known]] - _heads(scene)[:, known]
        if scene.diagram is not before.diagram:
            offset = self._shift[:, np.flatnonzero(old == anchor)[0]].copy()
            if self._is_spreading(before) and anchor not in self._selected_cards(before):
                along = int(not before.diagram.arrangement.horizontal)  # they spread downstream
                first = held[before.boxes[along][held].argmin()]
                offset[along] = self._shift[along, np.flatnonzero(old == first)[0]]
            is_edit = scene.diagram.arrangement == before.diagram.arrangement
            in_view = known[np.isin(old[known], before.cards_in(camera.seen))]
            if is_edit and not self._shift[:, in_view].any(axis=0).all():
                offset[:] = 0  # some cards in view have not moved, so neither does the view
            self._shift[:, known] -= offset[:, None]
            camera.follow(-QPointF(*offset))
            if not len(scene.cards_in(camera.seen)):
                self._look_at(scene, int(np.flatnonzero(old == anchor)[0]), animate=False)
            was, now = (
                one.diagram.arrangement._replace(thumbnails=False, aspect=0.0)
                for one in (before, scene)
            )
            if was != now:
                camera.fill()
        if len(old) <= _MOST_GLIDING and self._shift.any():
            self.glide.start()

    def _forget_trail(self) -> None:
        self._camera.was_steered = False
        self._trail, self._place = [], -1

    def _extend_trail(self) -> None:
        selection = self._document.selection
        if selection != Selection() and self._trail[self._place : self._place + 1 or None] != [
            selection
        ]:
            self._trail = [*self._trail[: self._place + 1], selection][-_LONGEST_TRAIL:]
            self._place = len(self._trail) - 1


def _heads(scene: Scene) -> Array:
    """The middle of each card's top side."""
    return np.stack(((scene.boxes[0] + scene.boxes[2]) / 2, scene.boxes[1]))


def _counterparts(before: Scene, after: Scene) -> Array:
    """For each card, the one that it was or was inside of, or -1."""
    old, new = before.diagram, after.diagram
    found = np.full(len(new.cards), -1)
    _, here, there = np.intersect1d(new.own.node, old.members.node, return_indices=True)
    found[new.own.card[here][::-1]] = old.members.card[there][::-1]
    by_key = np.array([old.by_key.get(card.key, -1) for card in new.cards], np.int64)
    return np.where(by_key >= 0, by_key, found)
