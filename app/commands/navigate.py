"""Finding one's way: search, groups and relatives."""

from __future__ import annotations

from functools import partial

from PySide6.QtWidgets import QMenu

from opscope.app.canvas.interact.search_bar import SearchBar
from opscope.app.canvas.model.groups import Group, GroupKind
from opscope.app.canvas.model.relatives import Relation, relatives
from opscope.app.document import Message
from opscope.app.marks import Selection
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window

_RELATIONS: dict[Relation, tuple[str, str]] = {
    "ancestors": ("ancestors", "A"),
    "descendants": ("descendants", "D"),
    "paths": ("paths between the selected nodes", "P"),
    "selection": ("selection", "S"),
}


class _Finder:
    def __init__(self, window: Window) -> None:
        self._document = window.document
        self._live_scene, self._navigator = window.canvas.live_scene, window.canvas.navigator

    def can_relate(self, relation: Relation) -> bool:
        selection = self._document.selection
        return len(selection.nodes) > 1 if relation == "paths" else selection != Selection()

    def relate(self, relation: Relation, isolate: bool) -> None:
        document, tree = self._document, self._live_scene.tree
        found = relatives(tree, document.selection, relation) if tree else frozenset()
        if not found:
            document.message.emit(Message("info", f"There are no nodes among its {relation}."))
        elif isolate:
            self._live_scene.arrange(isolated=found, aspect=0.0)
        else:
            document.mark(highlighted=found)

    def show_all(self) -> None:
        self._live_scene.arrange(isolated=None)
        self._document.mark(highlighted=frozenset())

    def group(self) -> Group | None:
        """That of the selected card, or else the one around it."""
        scene, cards = self._live_scene.scene, self._navigator.selected_cards()
        if scene is None or not len(cards) or not self._document.selection.nodes:
            return None
        tree, card = scene.diagram.tree, scene.diagram.cards[cards[0]]
        return tree.holder_of(card.node) if card.group is None else tree.find(card.group)

    def close(self) -> None:
        if group := self.group():
            arrangement = self._live_scene.arrangement
            inside = group.lineage[len(arrangement.root) + 1 :]
            around = [
                g for g in inside if g.kind is not GroupKind.GRAPH and not arrangement.is_closed(g)
            ]
            self._navigator.set_closed(around[-1:], True)

    def open(self) -> None:
        if group := self.group():
            self._navigator.set_closed([group], False)

    def enter(self) -> None:
        if group := self.group():
            self._document.select(Selection())
            self._navigator.enter(group.path)

    def set_all_closed(self, closed: bool) -> None:
        if scene := self._live_scene.scene:
            self._navigator.set_closed(list(scene.diagram.groups[0].walk())[1:], closed)


def install(window: Window) -> None:
    canvas, commands, finder = window.canvas, window.commands, _Finder(window)
    navigator, bar = canvas.navigator, SearchBar(canvas)
    commands.add_tool(bar, 51)
    action = partial(Command, enabled=lambda: window.document.shown is not None)
    on_nodes = partial(Command, enabled=lambda: bool(window.document.selection.nodes))
    groups = "View/Groups"
    commands.add(
        action("view.search", "Search", bar.begin, "View", 10, "Ctrl+F"),
        action("view.next_match", "Next match", partial(bar.step, 1), "View", 11, "F3"),
        action(
            "view.previous_match", "Previous match", partial(bar.step, -1), "View", 12, "Shift+F3"
        ),
        on_nodes("group.close", "Close the group", finder.close, groups, 20, "["),
        on_nodes("group.open", "Open the group", finder.open, groups, 21, "]"),
        action(
            "group.close_all",
            "Close all groups",
            partial(finder.set_all_closed, True),
            groups,
            22,
            "Ctrl+[",
        ),
        action(
            "group.open_all",
            "Open all groups",
            partial(finder.set_all_closed, False),
            groups,
            23,
            "Ctrl+]",
        ),
        on_nodes("group.enter", "Show only this group", finder.enter, groups, 30, "Alt+Down"),
        action("group.leave", "Go up a group", navigator.leave, groups, 31, "Alt+Up"),
    )
    for name, step, keys in (("Back", -1, "Alt+Left"), ("Forward", 1, "Alt+Right")):
        go, can_go = partial(navigator.retrace, step), partial(navigator.can_retrace, step)
        commands.add(Command(f"view.{name.lower()}", name, go, "View", 13, keys, enabled=can_go))
    for verb, modifier in (("Highlight", ""), ("Isolate", "Shift+")):
        for relation, (title, key) in _RELATIONS.items():
            commands.add(
                Command(
                    f"{verb.lower()}.{relation}",
                    f"{verb} the {title}",
                    partial(finder.relate, relation, verb == "Isolate"),
                    f"View/{verb}",
                    21,
                    modifier + key,
                    enabled=partial(finder.can_relate, relation),
                )
            )
    commands.add(
        action("view.show_all", "Show all nodes", finder.show_all, "View", 22, "Shift+Esc")
    )

    def extend(menu: QMenu) -> None:
        commands.refresh()
        menu.addSeparator()
        if window.document.selection == Selection():
            keys = ["view.fit", "view.show_all", "group.close_all", "group.open_all"]
        else:
            menu.addMenu(commands.menu("View/Highlight"))
            menu.addMenu(commands.menu("View/Isolate"))
            group = finder.group()
            keys = ["group.close", "group.open", "group.enter"] if group and group.parent else []
        menu.addActions([commands.actions[key] for key in keys])

    canvas.menu_requested.connect(extend)
