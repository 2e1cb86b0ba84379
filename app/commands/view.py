"""The View menu: zoom, placement, folding and the wave's replay; and pictures of the graph."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog

from opscope.app.canvas.interact.navigator import Viewpoint
from opscope.app.canvas.model.appearance import Appearance, Findings
from opscope.app.canvas.model.relatives import relatives
from opscope.app.canvas.model.scene import Offsets
from opscope.app.document import Message, Remembered
from opscope.app.editing.saving import proposed_path
from opscope.app.settings import settings
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window
from opscope.app.theme import theme

if TYPE_CHECKING:
    from opscope.app.canvas.interact.live_scene import LiveScene

_ZOOM_STEP = 1.25
_MOST_FREELY_PLACED = 400
_FREE_PLACEMENTS = {
    "spring": "Spring",
    "forceatlas2": "ForceAtlas2",
    "bfs": "Breadth-first",
    "spectral": "Spectral",
    "circular": "Circular",
    "spiral": "Spiral",
}
_SWITCHES = ("horizontal", "fold_shapes", "fold_quantisation")
_DIRECTIONS = {"top_down": False, "left_right": True}
_PICTURE_FILTERS = {"SVG drawing (*.svg)": ".svg", "PNG image (*.png)": ".png"}


def _free_cards(window: Window) -> list[int]:
    """The selected cards of one graph or, with fewer than two, all of the outermost one."""
    scene, cards = window.canvas.live_scene.scene, window.canvas.navigator.selected_cards()
    if scene is None:
        return []
    graphs = scene.diagram.card_graph_index
    chosen = (
        cards[graphs[cards] == graphs[cards[0]]] if len(cards) > 1 else np.flatnonzero(graphs == 0)
    )
    return chosen.tolist()


def _place_freely(window: Window, method: str) -> None:
    canvas, live_scene, cards = window.canvas, window.canvas.live_scene, _free_cards(window)
    scene, offsets = live_scene.scene, dict(live_scene.offsets)
    if scene is None or not cards:
        return
    if len(cards) > _MOST_FREELY_PLACED:
        text = f"This places up to {_MOST_FREELY_PLACED} cards. Select fewer, or close some groups."
        window.document.message.emit(Message("info", text))
        return

    def work(_: object) -> Offsets:
        # Imported late: it loads networkx, which would delay the start.
        from opscope.app.placement.free import rearrange

        diagram = scene.diagram
        links = zip(
            diagram.wire_card[diagram.edge_wire].tolist(), diagram.edge_card.tolist(), strict=True
        )
        for card, by in zip(
            cards, rearrange(method, scene.boxes, cards, links).tolist(), strict=True
        ):
            x, y = offsets.get(diagram.cards[card].key, (0, 0))
            offsets[diagram.cards[card].key] = x + by[0], y + by[1]
        return offsets

    def done(moved: Offsets) -> None:
        if live_scene.scene is scene:
            live_scene.move_cards(moved, glide=True)
            canvas.navigator.fit_cards(np.array(cards))

    window.document.view_worker.submit(work, done, title="Placing cards", key="free")


def _choose_picture(window: Window, selection_only: bool) -> None:
    proposal = proposed_path(window.document.snapshot, "")
    proposal = proposal.with_name(
        proposal.name.replace(".", "_")
    )  # or it would seem to have a suffix
    dialog = QFileDialog(window, "Export a picture", str(proposal), ";;".join(_PICTURE_FILTERS))
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    # The dialog adds the suffix, so that it asks before that file is replaced.
    dialog.setDefaultSuffix(".svg")
    dialog.filterSelected.connect(lambda kind: dialog.setDefaultSuffix(_PICTURE_FILTERS[kind]))
    dialog.fileSelected.connect(lambda name: _export(window, Path(name), selection_only))
    dialog.open()


def _export(window: Window, path: Path, selection_only: bool) -> None:
    document, live_scene = window.document, window.canvas.live_scene
    scene, appearance = live_scene.scene, live_scene.appearance
    if scene is None or appearance is None:
        return
    analysis, arrangement = appearance.findings.analysis, live_scene.arrangement
    if selection_only:
        chosen = relatives(scene.diagram.tree, document.selection, "selection")
        arrangement = arrangement._replace(isolated=chosen)
    colours, marks, is_dragged = theme.colours, document.marks, bool(live_scene.offsets)

    def work(_: object) -> None:
        # Imported late: it loads numba, which would delay the start.
        from opscope.app.canvas.paint import export

        drawn = scene
        if selection_only or not (is_dragged or export.zoom_in(path, scene) >= 1):
            drawn = export.compose_for(path, analysis, arrangement)
        export.write_picture(
            path, drawn, Appearance(Findings(drawn.diagram, analysis), colours, marks)
        )

    def done(_: None) -> None:
        document.message.emit(Message("info", f"Wrote {path}."))

    document.view_worker.submit(work, done, title=f"Drawing {path.name}")


def _remember(window: Window, live_scene: LiveScene) -> None:
    navigator = window.canvas.navigator

    def save_view() -> dict[str, Any]:
        arrangement, viewpoint = live_scene.arrangement, navigator.viewpoint()
        return {name: getattr(arrangement, name) for name in _SWITCHES} | {
            "stack_layers": arrangement.stack_layers,
            "flipped": sorted(map(list, arrangement.flipped)),
            "root": list(arrangement.root),
            "aspect": arrangement.aspect,
            "viewpoint": viewpoint and viewpoint._asdict(),
        }

    def restore_view(data: Any) -> None:
        live_scene.arrange(
            flipped=frozenset(map(tuple, data["flipped"])),
            stack_layers=bool(data.get("stack_layers", True)),
            root=tuple(map(str, data["root"])),
            aspect=min(max(0.0, float(data["aspect"])), 100.0),
            **{name: bool(data[name]) for name in _SWITCHES},
        )
        if at := data["viewpoint"]:
            viewpoint = Viewpoint(str(at["card"]), int(at["x"]), int(at["y"]), float(at["zoom"]))
            live_scene.when_ready(lambda: navigator.return_to(viewpoint))
        window.commands.refresh()

    def save_cards() -> dict[str, Any]:
        return {name: dict(live_scene.dragged[sideways]) for name, sideways in _DIRECTIONS.items()}

    def restore_cards(data: Any) -> None:
        for name, sideways in _DIRECTIONS.items():
            live_scene.dragged[sideways] = {k: (int(x), int(y)) for k, (x, y) in data[name].items()}
        if live_scene.offsets:
            live_scene.move_cards(live_scene.offsets, glide=True)

    # The cards come first, since the viewpoint is measured from one of them.
    window.document.remembered["cards"] = Remembered(save_cards, restore_cards)
    window.document.remembered["view"] = Remembered(save_view, restore_view)


def install(window: Window) -> None:
    canvas, document = window.canvas, window.document
    live_scene, camera, navigator, replay = (
        canvas.live_scene,
        canvas.camera,
        canvas.navigator,
        canvas.live_scene.replay,
    )
    _remember(window, live_scene)
    live_scene.replaced.connect(window.commands.refresh)

    def is_open() -> bool:
        return document.shown is not None

    def has_nodes() -> bool:
        return bool(document.selection.nodes)

    def switch(name: str, title: str, menu: str, order: int) -> Command:
        def is_on() -> bool:
            return getattr(live_scene.arrangement, name)

        def flip() -> None:
            live_scene.arrange(**{name: not is_on()})

        return Command(f"view.{name}", title, flip, menu, order, enabled=is_open, checked=is_on)

    def preference(
        key: str, owner: object, name: str, title: str, menu: str, order: int
    ) -> Command:
        """Something that is on until the user turns it off, for all models."""

        def flip() -> None:
            setattr(owner, name, not getattr(owner, name))
            settings().setValue(f"canvas/{key}", getattr(owner, name))
            canvas.refresh()

        setattr(owner, name, settings().value(f"canvas/{key}", True, bool))
        return Command(
            f"view.{key}", title, flip, menu, order, checked=lambda: getattr(owner, name)
        )

    def play_or_pause() -> None:
        replay.pause() if replay.is_playing else replay.play()

    def layer() -> None:
        live_scene.move_cards({}, glide=True)

    action = partial(Command, enabled=is_open)
    place, wave = "View/Placement", "View/Wave"
    window.commands.add(
        action(
            "view.fit", "Fit the graph", navigator.fit, "View", 0, "F", "fit-to-screen-outline", 50
        ),
        Command(
            "view.fit_selection",
            "Fit the selection",
            navigator.fit_selection,
            "View",
            1,
            "Shift+F",
            enabled=has_nodes,
        ),
        action("view.actual_size", "Zoom to 100 %", navigator.actual_size, "View", 2, "Ctrl+0"),
        action(
            "view.zoom_in",
            "Zoom in",
            lambda: camera.zoom_by(_ZOOM_STEP),
            "View",
            3,
            "Ctrl++; Ctrl+=",
        ),
        action(
            "view.zoom_out", "Zoom out", lambda: camera.zoom_by(1 / _ZOOM_STEP), "View", 4, "Ctrl+-"
        ),
        preference("minimap", canvas, "shows_minimap", "Minimap", "View", 5),
        switch("fold_shapes", "Fold shape arithmetic", "View", 30),
        switch("fold_quantisation", "Fold quantisation", "View", 31),
        switch("stack_layers", "Stack repeated layers", "View/Groups", 24),
        switch("horizontal", "Left to right", place, 32),
        preference("wrap", navigator, "wraps_to_fit", "Wrap into columns to fit", place, 33),
        action("view.place_layered", "Layered (undo all dragging)", layer, place, 40),
        *(
            action(f"view.place_{method}", title, partial(_place_freely, window, method), place, 41)
            for method, title in _FREE_PLACEMENTS.items()
        ),
        action("wave.play", "Play or pause the wave", play_or_pause, wave, 34, "W"),
        action("wave.replay", "Replay the wave", replay.replay, wave, 35, "Shift+W"),
        action("wave.step", "Step the wave", partial(replay.advance, 1), wave, 36, "."),
        action("wave.back", "Step the wave back", partial(replay.advance, -1), wave, 37, ","),
        action("wave.clear", "Clear the wave", partial(replay.show, None), wave, 38),
        preference("animate_wave", replay, "animated", "Animate the wave", wave, 40),
        action(
            "file.export_picture",
            "Export the graph as a picture…",
            partial(_choose_picture, window, False),
            "File",
            40,
            "Ctrl+Shift+E",
        ),
        Command(
            "file.export_selection",
            "Export the selection as a picture…",
            partial(_choose_picture, window, True),
            "File",
            41,
            enabled=has_nodes,
        ),
    )
