"""The Outline panel: the tree of groups and nodes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from os.path import commonprefix
from typing import TYPE_CHECKING, Any, TypeAlias

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QSignalBlocker, Qt
from PySide6.QtGui import QColor, QContextMenuEvent, QIcon, QKeyEvent, QPainter
from PySide6.QtWidgets import QHeaderView, QMenu, QStyledItemDelegate, QTreeWidget, QTreeWidgetItem

from opscope.app.canvas.model.groups import Group, GroupKind
from opscope.app.canvas.model.stacks import stack_title, stacks_among
from opscope.app.canvas.view import GraphView
from opscope.app.marks import Selection
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.theme import theme
from opscope.app.widgets.basic import tooltip
from opscope.engine.graph.shortening import Shortener
from opscope.engine.provenance.modules import caption, modules_of

if TYPE_CHECKING:
    from opscope.engine.graph.node import Node

_Entry: TypeAlias = "Group | Node | _Gathered"
_PAGE = 300  # more entries than this are split into ranges, so that no click builds them all
_TITLE, _DETAIL, _SWITCH = range(3)
_Index = QModelIndex | QPersistentModelIndex
_OPERATOR = Qt.ItemDataRole.UserRole
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_MARGINS = 8
_GIVING_WEIGHTS = ("constant", "cast", "dequantise")


class _Gathered(list[_Entry]):
    """Entries under one title."""

    def __init__(self, title: str, detail: str, entries: list[_Entry]) -> None:
        super().__init__(entries)
        self.title, self.detail = title, detail


class _Names(QStyledItemDelegate):
    """Shortens a title by what its siblings share, and adds the operator if there is room."""

    def paint(self, painter: QPainter, option: Any, index: _Index) -> None:
        super().paint(painter, option, index)
        kind, area = index.data(_OPERATOR), option.rect.adjusted(0, 0, -_MARGINS // 2, 0)
        if (
            kind
            and option.fontMetrics.horizontalAdvance(f"{index.data()}    {kind}") < area.width()
        ):
            painter.setPen(QColor(theme.colours.muted))
            painter.drawText(area, _RIGHT, kind)

    def initStyleOption(self, option: Any, index: _Index) -> None:
        super().initStyleOption(option, index)
        rows = range(index.model().rowCount(index.parent()))
        names = Shortener(index.sibling(row, _TITLE).data().partition(" · ")[0] for row in rows)
        room, width_of = option.rect.width() - _MARGINS, option.fontMetrics.horizontalAdvance
        if 0 < room < width_of(option.text):
            title = option.text.partition(" · ")[0]  # the rest is in the tooltip
            option.text = names.fit(title, lambda text: width_of(text) <= room)


class _Item(QTreeWidgetItem):
    """A node, a group, or a range of entries. Its children are made when it is first expanded."""

    def __init__(self, entry: _Entry | list[_Entry], title: str, detail: str = "") -> None:
        super().__init__([title, detail])
        self.entry = entry
        self.setToolTip(_TITLE, tooltip(title))
        self.setForeground(_DETAIL, QColor(theme.colours.muted))
        self.setTextAlignment(_DETAIL, _RIGHT)
        if isinstance(entry, Group | list):
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)


class Outline(QTreeWidget):
    """A click selects, a double click enters a group, and Space opens or closes it."""

    def __init__(self, canvas: GraphView) -> None:
        super().__init__()
        self._live_scene, self._navigator, self._document = (
            canvas.live_scene,
            canvas.navigator,
            canvas.document,
        )
        self._tree: Group | None = None
        self._is_in_sight = False
        self._icons: dict[bool, QIcon] = {}
        self.setAccessibleName("Outline")
        self.setColumnCount(3)
        self.setHeaderHidden(True)
        self.setIndentation(12)
        self.setUniformRowHeights(True)
        self.setExpandsOnDoubleClick(False)
        self.setItemDelegateForColumn(_TITLE, _Names(self))
        self.header().setStretchLastSection(False)
        self.header().setMinimumSectionSize(20)
        self.header().setSectionResizeMode(_TITLE, QHeaderView.ResizeMode.Stretch)
        self.header().resizeSection(_DETAIL, 50)
        self.header().resizeSection(_SWITCH, 22)
        self.itemExpanded.connect(self._fill)
        self.currentItemChanged.connect(self._choose)
        self.itemClicked.connect(lambda item, at: self._toggle(item if at == _SWITCH else None))
        self.itemActivated.connect(lambda item, at: self._enter(None if at == _SWITCH else item))
        self._live_scene.replaced.connect(self._refresh)
        self._document.selection_changed.connect(self._follow_selection)
        theme.changed.connect(self._recolour)

    def items_shown(self, parent: QTreeWidgetItem | None = None) -> Iterator[_Item]:
        """Those that have been made, from the top down."""
        for item in _children(parent or self.invisibleRootItem()):
            yield item
            yield from self.items_shown(item)

    def set_in_sight(self, in_sight: bool) -> None:
        self._is_in_sight = in_sight
        self._refresh()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Space:
            self._toggle(self.currentItem())
        else:
            super().keyPressEvent(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if group := _group_of(item := self.currentItem()):
            menu = QMenu(self)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.addAction("Show only this group", lambda: self._enter(item))
            if group.kind is not GroupKind.GRAPH:
                is_closed = self._live_scene.arrangement.is_closed(group)
                menu.addAction("Open" if is_closed else "Close", lambda: self._toggle(item))
            menu.popup(event.globalPos())

    def _recolour(self) -> None:
        self._icons, self._tree = {}, None
        self._refresh()

    def _refresh(self) -> None:
        tree = self._live_scene.tree
        if tree is not self._tree and (self._is_in_sight or tree is None):
            expanded = {_place_of(item) for item in self.items_shown() if item.isExpanded()}
            self._tree, scrolled = tree, self.verticalScrollBar().value()
            with QSignalBlocker(self):
                self.clear()
            if tree:
                self._add_group(self.invisibleRootItem(), tree)
            for item in self.items_shown():
                if _place_of(item) in expanded:
                    item.setExpanded(True)
            self.doItemsLayout()
            self.verticalScrollBar().setValue(scrolled)
        for item in self.items_shown():
            self._show_switch(item)
        self._follow_selection()

    def _show_switch(self, item: _Item) -> None:
        if (group := _group_of(item)) and group.kind is not GroupKind.GRAPH:
            closed = self._live_scene.arrangement.is_closed(group)
            if closed not in self._icons:
                name, shade = ("folder", "accent") if closed else ("folder-open-outline", "muted")
                self._icons[closed] = theme.icon(name, shade)
            item.setIcon(_SWITCH, self._icons[closed])
            item.setToolTip(_SWITCH, f"{'Open' if closed else 'Close'} it on the canvas (Space)")

    def _fill(self, item: _Item) -> None:
        if item.childCount():
            return
        if isinstance(item.entry, list):
            self._add(item, item.entry)
        elif isinstance(item.entry, Group):
            self._add_group(item, item.entry)

    def _add_group(self, parent: QTreeWidgetItem, group: Group) -> None:
        """Repeated layers go under one item, and so do the constants, which come last."""
        entries = _entries(group)
        constants = [entry for entry in entries if self._only_gives_weights(entry, group)]
        if len(constants) == len(entries):
            constants = []
        stacks = stacks_among(group.children.values())
        gathered = set(map(id, chain(constants, *stacks)))
        firsts = {id(stack[0]): stack for stack in stacks}
        parts: list[_Entry] = []
        for entry in entries:
            if stack := firsts.get(id(entry)):
                title = f"{stack_title(stack)} · {stack[0].class_name}".removesuffix(" · ")
                parts.append(_Gathered(title, f"×{len(stack)}", [*stack]))
            elif id(entry) not in gathered:
                parts.append(entry)
        if constants:
            parts.append(_Gathered("Constants", f"{len(constants):,}", constants))
        self._add(parent, parts)

    def _only_gives_weights(self, entry: _Entry, group: Group) -> bool:
        if isinstance(entry, Group):
            parts: list[_Entry] = [*entry.nodes, *entry.children.values()]
            is_scope = entry.kind is GroupKind.SCOPE
            return is_scope and all(self._only_gives_weights(part, entry) for part in parts)
        shown = self._document.shown
        return (
            not isinstance(entry, list)
            and shown is not None
            and all(name in group.graph.constants for name in entry.inputs)
            and shown.analysis.binder.kind_of(entry) in _GIVING_WEIGHTS
        )

    def _add(self, parent: QTreeWidgetItem, entries: list[_Entry]) -> None:
        if len(entries) > _PAGE:
            step = max(_PAGE, -(-len(entries) // _PAGE))
            ranges = [
                (first, entries[first : first + step]) for first in range(0, len(entries), step)
            ]
            parent.addChildren(
                [_Item(r, f"{first + 1:,} to {first + len(r):,}") for first, r in ranges]
            )
            return
        titles = _titles([e.label for e in entries if not isinstance(e, Group | list)])
        for entry in entries:
            if isinstance(entry, Group):
                title = f"{entry.title} · {entry.class_name}".removesuffix(" · ")
                item = _Item(entry, title, f"{len(entry.node_ids):,}")
                item.setToolTip(_TITLE, tooltip(entry.caption))
            elif isinstance(entry, _Gathered):
                item = _Item(entry, entry.title, entry.detail)
            else:
                item = self._node_item(entry, titles[entry.label])
            parent.addChild(item)
            item.setFirstColumnSpanned(not isinstance(entry, Group | list))
            self._show_switch(item)

    def _node_item(self, node: Node, title: str) -> _Item:
        holder = self._tree.holder_of(node.id) if self._tree else None
        lineage = modules_of(holder.graph).own.get(node.id, ()) if holder else ()
        module = lineage[-1] if lineage else None
        if holder and module and module.name and module != holder.scope and module.is_pytorch:
            # A module of one node is no group.
            title = f"{module.title} · {title.rpartition('/')[2]}"
        item = _Item(node, title)
        if node.type.lower() not in title.lower():
            item.setData(_TITLE, _OPERATOR, node.type)
        tip = f"{node.label}\n{node.type}\n{caption(module) if module else ''}"
        item.setToolTip(_TITLE, tooltip(tip.strip()))
        return item

    def _choose(self, item: _Item | None) -> None:
        entry = item.entry if item else []
        if isinstance(entry, Group):
            ids = (entry.owner.id,) if entry.owner else tuple(entry.node_ids)
            self._document.select(Selection(ids), reveal=True)
        elif not isinstance(entry, list):
            self._document.select(Selection((entry.id,)), reveal=True)

    def _toggle(self, item: QTreeWidgetItem | None) -> None:
        if group := _group_of(item):
            self._navigator.set_closed([group], not self._live_scene.arrangement.is_closed(group))

    def _enter(self, item: QTreeWidgetItem | None) -> None:
        if group := _group_of(item):
            self._document.select(Selection())
            self._navigator.enter(group.path)

    def _follow_selection(self) -> None:
        nodes = self._document.selection.nodes
        holder = self._tree.holder_of(nodes[0]) if self._tree and len(nodes) == 1 else None
        if holder is None or not self._is_in_sight or self.hasFocus():
            return
        way = set(holder.lineage)

        def leads_there(entry: _Entry | list[_Entry]) -> bool:
            if isinstance(entry, list):
                return any(map(leads_there, entry))
            if isinstance(entry, Group):
                return entry in way or bool(entry.owner and entry.owner.id == nodes[0])
            return entry.id == nodes[0]

        item = self.invisibleRootItem()
        while child := next((c for c in _children(item) if leads_there(c.entry)), None):
            self._fill(item := child)
        if parent := item.parent():
            parent.setExpanded(True)
        with QSignalBlocker(self):
            self.setCurrentItem(item)


def _children(item: QTreeWidgetItem) -> list[_Item]:
    return [c for c in map(item.child, range(item.childCount())) if isinstance(c, _Item)]


def _titles(labels: list[str]) -> dict[str, str]:
    """Their last parts if those differ, and otherwise all but the start that they share."""
    ends = {label: label.rpartition("/")[2] or label for label in labels}
    if len(set(ends.values())) == len(ends):
        return ends
    shared = commonprefix(labels).rfind("/") + 1
    return {label: label[shared:] or label for label in labels}


def _place_of(item: QTreeWidgetItem) -> tuple[str, ...]:
    """The same after an edit, which makes all items anew."""
    parent = item.parent()
    return (*(_place_of(parent) if parent else ()), item.text(_TITLE))


def _group_of(item: QTreeWidgetItem | None) -> Group | None:
    return item.entry if isinstance(item, _Item) and isinstance(item.entry, Group) else None


def _entries(group: Group) -> list[_Entry]:
    """Its groups and nodes, in the order in which they start to run."""
    if group.owner:
        return list(group.children.values())
    rank = group.graph.topology.rank

    def start(entry: _Entry) -> int:
        assert not isinstance(entry, list)
        if not isinstance(entry, Group):
            return rank[entry.id]
        if entry.owner:
            return rank[entry.owner.id]
        firsts: list[_Entry] = [*entry.nodes[:1], *list(entry.children.values())[:1]]
        return min(map(start, firsts))

    return sorted([*group.children.values(), *group.nodes], key=start)


PANEL = PanelRecord(
    "Outline", Place.LEFT, 20, lambda window: Outline(window.canvas), Outline.set_in_sight
)
