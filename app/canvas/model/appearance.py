"""The state of every card and wire, gathered from the analysis, the marks and the wave."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from PySide6.QtGui import QColor

from opscope.app.canvas.model import status
from opscope.app.canvas.model.cards import Kind, fact_text
from opscope.app.canvas.model.groups import GroupKind
from opscope.app.canvas.model.scene import Diagram, Members
from opscope.app.canvas.model.symbols import Abbreviations
from opscope.app.canvas.model.wave import Wave
from opscope.app.marks import Marks, Selection
from opscope.app.placement.network import Array
from opscope.app.theme import FAMILY_COLOURS, HEAT_RAMP, Colours

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.analysis.problem import Problem
    from opscope.engine.graph.fact import Fact
    from opscope.engine.graph.layout import Layout

WIRE_COLOURS = ("edge", "border", "changed", "invalid", "accent")
_PLAIN, _FAINT, _CHANGED, _INVALID, LIT = range(5)
_FAR_BRIGHTNESS = 1.25
_CREST_SHARE = 0.04  # of a wave's steps, for which a card glows


class Findings:
    """What one analysis says about one diagram."""

    def __init__(
        self, diagram: Diagram, analysis: Analysis, problems: Iterable[Problem] = ()
    ) -> None:
        """`problems` adds the errors that no shape rule found, such as a forbidden type."""
        self.diagram, self.analysis = diagram, analysis
        self._inner: dict[int, Analysis | None] = {}
        self.is_opening = not analysis.states  # nothing is invalid before the first analysis
        unusual = [
            (node_id, state)
            for inner in analysis.nested()
            for node_id, state in inner.states.items()
            if state.error or state.blocked_by or state.unsupported or state.failure
        ]
        self.notes = {
            i: str(s.error or s.failure or s.unsupported) for i, s in unusual if not s.blocked_by
        }
        errors = {p.node: p.message for p in problems if p.severity == "error"}
        nodes = (node for _, node in analysis.model.walk()) if errors else ()
        refused = {node.id: errors[node.label] for node in nodes if node.label in errors}
        self.notes = refused | self.notes
        self.abbreviate = Abbreviations.of(analysis.graph)
        self.flags = np.zeros(len(diagram.cards), np.int32)
        for flag, ids in (
            (status.ERROR, [*refused, *(i for i, state in unusual if state.error)]),
            (status.BLOCKED, [i for i, state in unusual if state.blocked_by]),
            (status.UNSUPPORTED, [i for i, state in unusual if state.unsupported or state.failure]),
        ):
            _set(self.flags, flag, diagram.members, [i for i in ids if i not in analysis.invalid])
        _set(
            self.flags, status.INVALID, diagram.members, () if self.is_opening else analysis.invalid
        )

    def analysis_of(self, card: int) -> Analysis | None:
        """Of the graph that the card is in, if the analysis looked into that."""
        card_graph = int(self.diagram.card_graph_index[card])
        if card_graph not in self._inner:
            self._inner[card_graph] = self.diagram.groups[card_graph].analysis_in(self.analysis)
        return self._inner[card_graph]

    def fact(self, card: int, tensor: str) -> Fact | None:
        analysis = self.analysis_of(card)
        return analysis.fact(tensor) if analysis else None

    def layout(self, wire: int) -> Layout | None:
        card, name = self.diagram.wire_card[wire], self.diagram.wire_names[wire]
        if fact := self.fact(card, name):
            return fact.layout
        graph = self.diagram.groups[self.diagram.card_graph_index[card]].graph
        stored = graph.inputs.get(name) or graph.declared.get(name)
        return None if self.is_opening else stored or self.analysis.layout(name)


class Appearance:
    """Everything that decides how a scene is drawn, apart from where things are."""

    def __init__(
        self,
        findings: Findings,
        colours: Colours,
        marks: Marks | None = None,
        selection: Selection | None = None,
        found: Collection[int] = (),
    ) -> None:
        self.findings, self.diagram, self.colours = findings, findings.diagram, colours
        self.marks, self.selection = marks or Marks(), selection or Selection()
        self.wave: Wave | None = None
        self.step = 0
        self.labels: dict[int, Any] = {}  # what the painter has worked out for each wire
        self.flags = self._steady = self._mark(findings.flags.copy(), found)

    def show_wave(self, wave: Wave | None, step: int) -> None:
        if (wave, step) == (self.wave, self.step):
            return
        self.wave, self.step, self.flags = wave, step, self._steady
        self.labels = {}
        for derived in ("fills", "wire_styles", "wire_fills", "faint_wire_fills"):
            self.__dict__.pop(derived, None)
        if wave:
            timing = wave.timing(self.diagram)
            flags = self._steady | (timing.changed <= step) * status.CHANGED
            if step < wave.last:
                flags[(timing.stopped > step) & (timing.stopped <= wave.last)] &= ~(
                    status.ERROR | status.BLOCKED
                )
                flags[(timing.reached > step) & (timing.reached <= wave.last)] &= ~status.INVALID
                flags |= ((timing.reached <= step) & (step < timing.settled)) * status.INVALID
                latest, count = (
                    (timing.reached, wave.hops)
                    if step <= wave.hops
                    else (timing.settled, wave.last)
                )
                flags |= ((latest <= step) & (latest >= step - count * _CREST_SHARE)) * status.CREST
            self.flags = flags

    def _mark(self, flags: Array, found: Collection[int]) -> Array:
        diagram, marks = self.diagram, self.marks
        for flag, members, ids in (
            (status.EXECUTED, diagram.own, marks.executed),
            (status.STALE, diagram.own, marks.stale),
            (status.CURRENT, diagram.members, _maybe(marks.current)),
            (status.ERROR, diagram.members, _maybe(marks.failed)),
            (status.BREAKPOINT, diagram.members, marks.breakpoints),
            (status.NONFINITE, diagram.members, marks.nonfinite),
            (status.FALLBACK, diagram.members, marks.fallback),
            (status.TAGGED, diagram.members, marks.tags),
            (status.SELECTED, diagram.members, self.selection.nodes),
            (status.FOUND, diagram.members, found),
        ):
            _set(flags, flag, members, ids)
        if marks.highlighted:
            lit = np.zeros(len(flags), bool)
            lit[diagram.members.card[diagram.members.among(marks.highlighted)]] = True
            source, target = diagram.wire_card[diagram.edge_wire], diagram.edge_card
            lit[source[lit[target] & (diagram.kinds[source] == Kind.INPUT)]] = True
            lit[target[lit[source] & (diagram.kinds[target] == Kind.OUTPUT)]] = True
            flags[~lit] |= status.DIMMED
        if self.selection.tensor is not None:
            for card in np.flatnonzero(np.isin(diagram.kinds, (Kind.INPUT, Kind.OUTPUT))):
                names = diagram.cards[card].bundled or (diagram.cards[card].tensor,)
                flags[card] |= status.SELECTED * (self.selection.tensor in names)
        return flags

    @cached_property
    def headers(self) -> Array:
        """The colour of each card's header, as ARGB: its family's, or its place on the ramp."""
        diagram, colouring = self.diagram, self.marks.colouring
        headers = argb(FAMILY_COLOURS.values())[diagram.families]
        if colouring:
            values = np.array([colouring.values.get(i, np.nan) for i in diagram.own.node.tolist()])
            heat = np.full(len(headers), np.nan)
            np.fmax.at(heat, diagram.own.card, values)  # a closed group shows its highest
            headers = np.where(np.isnan(heat), argb([self.colours.card_border]), ramp(heat))
        terminal = (diagram.kinds == Kind.INPUT) | (diagram.kinds == Kind.OUTPUT)
        return np.where(terminal, argb([self.colours.edge]), headers)

    @cached_property
    def fills(self) -> Array:
        """The one colour of each card when it is seen from afar."""
        fills, present = self.headers.copy(), int(np.bitwise_or.reduce(self.flags, initial=0))
        if self.colours.dark and not self.marks.colouring:  # or small blocks fade into the canvas
            channels = fills.view(np.uint8)
            channels[:] = np.minimum(channels * _FAR_BRIGHTNESS, 255)
        for flag, name in status.COLOURS.items():
            if present & flag:
                fills[self.flags & flag > 0] = argb([getattr(self.colours, name)])
        if present & (status.DIMMED | status.BLOCKED):
            faint = (self.flags & (status.DIMMED | status.BLOCKED) > 0) & (
                self.flags & (status.SELECTED | status.INVALID) == 0
            )
            fills[faint] = argb([self.colours.border])
        return fills

    @cached_property
    def wire_styles(self) -> Array:
        """Indices into `WIRE_COLOURS`."""
        flags = self.flags[self.diagram.wire_card]
        styles = np.select(
            [flags & status.DIMMED > 0, flags & status.INVALID > 0, flags & status.CHANGED > 0],
            [_FAINT, _INVALID, _CHANGED],
            _PLAIN,
        )
        if (wire := self.diagram.wire_of(self.selection.tensor)) is not None:
            styles[wire] = LIT
        return styles

    @cached_property
    def wire_fills(self) -> Array:
        names = ("card_border", *WIRE_COLOURS[1:])
        return argb(getattr(self.colours, name) for name in names)[self.wire_styles]

    @cached_property
    def faint_wire_fills(self) -> Array:
        plain = argb([self.colours.border])
        return np.where(self.wire_styles == _PLAIN, plain, self.wire_fills)

    def piece_styles(self, wires: Array, edges: Array) -> Array:
        """The edges of a selected card are lit, and those into a dimmed one are faint."""
        diagram, styles = self.diagram, self.wire_styles[wires]
        if len(wires):
            reader = np.where(edges >= 0, self.flags[diagram.edge_card[edges]], 0)
            styles[reader & status.DIMMED > 0] = _FAINT
            styles[(reader | self.flags[diagram.wire_card[wires]]) & status.SELECTED > 0] = LIT
        return styles

    def sizes_on(self, wire: int) -> str:
        """`= [batch, 12, 64]` for a few known integers, which is what shape arithmetic carries."""
        card = self.diagram.wire_card[wire]
        fact = self.findings.fact(card, self.diagram.wire_names[wire])
        is_known = fact and fact.content is not None and fact.content.dtype.kind in "iuO"
        is_settled = not self.flags[card] & status.INVALID and (
            not self.wave or self.step >= self.wave.last
        )
        text = fact_text(fact) if is_known and is_settled else ""
        return text if text.startswith("=") else ""

    def size_in_run(self, wire: int) -> tuple[int, ...] | None:
        """The wire's size in the run, where the analysis gives symbols or unknowns."""
        diagram = self.diagram
        card, name = diagram.wire_card[wire], diagram.wire_names[wire]
        if not self.marks.sizes or self.flags[card] & (status.INVALID | status.STALE):
            return None
        layout, group = self.findings.layout(wire), diagram.groups[diagram.card_graph_index[card]]
        # The calls of a function share its nodes, so the run has the last call's sizes only.
        if any(around.kind is GroupKind.CALL for around in group.lineage):
            return None
        node = int(diagram.wire_node[wire])
        if node < 0:  # it comes from a graph around this one, or is an input
            producers = (around.graph.topology.producer for around in group.lineage)
            node = next((each[name] for each in producers if name in each), -1)
        return self.marks.size_beyond(layout, node, name)

    def label(self, wire: int) -> tuple[Layout | None, Layout | None]:
        """The layout to show now, and the one that the wave has replaced by it, if any."""
        now, wave = self.findings.layout(wire), self.wave
        if wave is None:
            return now, None
        diagram, node_id = self.diagram, int(self.diagram.wire_node[wire])
        name, before = diagram.wire_names[wire], None
        if node_id < 0:
            before = wave.source_before(name)
        elif (change := wave.change_of(node_id)) and (
            node := diagram.node(diagram.wire_card[wire], node_id)
        ):
            before = dict(zip(node.outputs, change[1].before, strict=False)).get(name)
            if self.step < change[0]:
                return before, None
        return now, before if before != now else None


def _maybe(node_id: int | None) -> tuple[int, ...]:
    return () if node_id is None else (node_id,)


def _set(flags: Array, flag: int, members: Members, ids: Collection[int]) -> None:
    if len(ids):
        flags[members.card[members.among(ids)]] |= flag


def argb(colours: Iterable[str]) -> Array:
    return np.array([QColor(colour).rgba() for colour in colours], np.uint32)


def ramp(heat: Array) -> Array:
    """The theme's colour for each value from 0 to 1."""
    stops = argb(HEAT_RAMP).view(np.uint8).reshape(-1, 4)
    at = np.linspace(0, 1, len(stops))
    channels = [np.interp(np.nan_to_num(heat), at, channel) for channel in stops.T]
    return np.stack(channels, axis=1).round().astype(np.uint8).view(np.uint32)[:, 0]
