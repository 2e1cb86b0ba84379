"""Compares a run with a reference, tensor by tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.compare.cause import Inquiry
from opscope.engine.compare.confirming import confirm_pairs, part_rewritten
from opscope.engine.compare.difference import Difference
from opscope.engine.compare.dump_matching import BY_MODULE
from opscope.engine.compare.metrics import Errors, holds, logical, measure, subtracted
from opscope.engine.compare.node_matching import pair_names
from opscope.engine.compare.outputs import OutputCheck, check_output
from opscope.engine.compare.own_error import Span, own_errors, span_of, stands_out
from opscope.engine.compare.pairs import Pairs
from opscope.engine.compare.randomness import share_draws
from opscope.engine.compare.references import Reference
from opscope.engine.compare.sides import Run
from opscope.engine.compare.tensor_matching import Twin
from opscope.engine.compare.tolerance import EXACT, Tolerance, coarsest
from opscope.engine.compare.verdict import Finding, Verdict
from opscope.engine.errors import InternalError, RunError
from opscope.engine.provenance.modules import lineages_in


class Comparison:
    """It stays with the thread that owns the run's store. Its lists and verdicts suit any thread.

    If either side fails at a node, `stopped` says so, and what came before is kept.
    """

    def __init__(
        self, run: Run, reference: Reference, by_hand: Mapping[str, str] | None = None
    ) -> None:
        self.run, self.reference = run, reference
        self._pairs = Pairs(run, reference, by_hand or {})
        self.twins = self._pairs.twins
        self.differences: list[Difference] = []
        self.outputs: list[OutputCheck] = []
        self.unmatched: list[str] = []
        self.unmatched_in_reference: list[str] = []
        self.stopped = ""
        self.failure: InternalError | None = None  # if that is why it stopped
        self._rows: dict[str, Difference] = {}
        self._depths: dict[str, int] = {}
        self._located = Finding()
        self._notes: list[str] = []
        self._done = 0.0
        self._lineages = lineages_in(run.analysis.model)
        self._mirrored: dict[str, Difference] = {}
        self._inquiry: Inquiry | None = None
        self._mirror = self._make_mirror(by_hand or {})

    def measure(self, report: Callable[[float], None] = lambda _: None) -> None:
        """`report` gets the share that is done, and may raise to cancel."""
        if self._mirror:
            self._mirror.measure(report)
            self._take_over_pairs(self._mirror)
        runs = [side for side in (self.run, self.reference.side) if isinstance(side, Run)]
        for run in runs:
            run.on_step = lambda: report(self._done)
        try:
            with np.errstate(all="ignore"):
                for stage in (self._measure_tensors, self._check_outputs, self._find_cause):
                    self._attempt(stage)
        finally:
            for run in runs:
                run.on_step = lambda: None
        self.differences = list(self._rows.values())
        used = {twin.name for twin in self.twins.values()}.union(self.reference.covered)
        self.unmatched = [name for name in self._pairs.names if name not in self.twins]
        self.unmatched_in_reference = [name for name in self.reference.names if name not in used]

    def verdict(self, tolerance: Tolerance) -> Verdict:
        reference = self.reference
        return Verdict(
            reference.title, tolerance, self.outputs, list(reference.interface), self._located,
            self.differences, reference.findings, [*self._notes, *reference.notes], self.unmatched,
            self.unmatched_in_reference, reference.changes, self.stopped,
            lineages=self._lineages, arrays=reference.arrays,
        )  # fmt: skip

    def values(self, name: str) -> tuple[Any, Any]:
        """The real values of a matched tensor and of its twin, with their axes in one order."""
        return self._pairs.values(name)

    def sides(self, name: str) -> tuple[Any, Any, Any]:
        """A tensor, its twin, and their difference if they have one."""
        ours, theirs = map(logical, self.values(name))
        return ours, theirs, subtracted(ours, theirs)

    def divergence(self, outputs: Mapping[str, Any], tolerance: Tolerance) -> str:
        """Why these tensors of another run of the model are over tolerance; empty if none is."""
        for name, value in outputs.items():
            found = self._rows.get(name)
            if found is None or name in self.run.graph_index.by_chance:
                continue
            if self.run.graph_index.graph.topology.producer[name] in self.run.loops:
                continue  # its twin is that of the last iteration only
            ours = self.run.real(name, value)
            errors = measure(ours, self._pairs.theirs(found.twin.name, ours))
            if tolerance.exceeded(errors, found.precision):
                how = "in its NaN or Inf" if errors.nonfinite else f"by {errors.relative:.2%}"
                return f"'{name}' differs from {self.reference.title} {errors.mismatch or how}"
        return ""

    def _make_mirror(self, by_hand: Mapping[str, str]) -> Comparison | None:
        """The same comparison from the other side, if that has the coarser numbers.

        Own errors depend on whose inputs a node is given. Always giving the finer ones to the
        coarser model makes the answer the same whichever model is opened first.
        """
        run, reference, other = self.run, self.reference, self.reference.side
        if reference.neighbours is None or not isinstance(other, Run):
            return None
        if other.graph_index.coarseness <= run.graph_index.coarseness:
            return None
        neighbours, twins = reference.neighbours.from_the_other_side()
        inputs = {theirs: ours for ours, theirs in reference.inputs.items()}
        ours = Reference(
            "the model", run, self._pairs.names, twins, run.graph_index, inputs=inputs,
            neighbours=neighbours,
        )  # fmt: skip
        return Comparison(other, ours, {theirs: name for name, theirs in by_hand.items()})

    def _take_over_pairs(self, mirror: Comparison) -> None:
        if mirror.stopped:  # this side meets the same, and tells it in its own terms
            self._mirror = None
            return
        self.twins.clear()
        for found in mirror.differences:
            name = found.twin.name
            if name not in self.twins or self.twins[name].matched_by != "hand":
                self.twins[name] = Twin(found.tensor, found.twin.matched_by)
            self._mirrored[name] = max(self._mirrored.get(name, found), found, key=_severity)

    def _attempt(self, stage: Callable[[], None]) -> None:
        try:
            stage()
        except RunError as error:
            self.stopped = self.stopped or str(error)
            self.failure = self.failure or (error if isinstance(error, InternalError) else None)

    def _measure_tensors(self) -> None:
        pairs, nodes, depths = self._pairs, self.run.graph_index.nodes, self._depths
        self._notes += share_draws(pairs)
        if self.run.conditions:
            self._notes.append("Branches that these inputs do not take were not run.")
        pairs.tainted.update(n for n in self.reference.inputs if not pairs.errors(n).is_zero)
        for position, node in enumerate(nodes):
            self._done = position / len(nodes)
            depth = 1 + max((depths.get(name, 0) for name in node.reads), default=0)
            depths.update(dict.fromkeys(node.outputs, depth))
            inherits = not pairs.tainted.isdisjoint(node.reads)
            for name in node.outputs:
                if name in self.twins:
                    self._measure(name)
                elif inherits:
                    pairs.tainted.add(name)

    def _measure(self, name: str) -> None:
        pairs = self._pairs
        if name not in self.twins:
            self._rows.pop(name, None)
            return
        values = pairs.values(name)
        accumulated, precision = measure(*values), pairs.precision(name, values)
        node = self.run.source(self.run.graph_index.graph.producer(name))
        twin, depth = self.twins[name], self._depths[name]
        found = Difference(name, twin, node, depth, precision, accumulated, accumulated)
        if accumulated.is_zero:
            pairs.tainted.discard(name)
        elif mirrored := self._mirrored.get(name):
            pairs.tainted.add(name)
            found = replace(found, own=mirrored.own, stands_out=mirrored.stands_out)
        else:
            pairs.tainted.add(name)
            span = span_of(pairs, name)
            own = self._own_errors(found, span)
            found = replace(found, own=own, stands_out=stands_out(pairs, name, span, own))
        self._rows[name] = found

    def _own_errors(self, found: Difference, span: Span) -> Errors | None:
        is_drawn = found.tensor in self.run.graph_index.draws  # it would only be drawn anew
        if is_drawn or self._pairs.tainted.isdisjoint(span.sources):
            return found.accumulated
        for source in filter(None, map(self._rows.get, span.sources)):
            if (source.twin.name, source.accumulated) == (found.twin.name, found.accumulated):
                return Errors()  # the same values in another form, such as decoded
        return own_errors(self._pairs, found.tensor, span)

    def _check_outputs(self) -> None:
        index = self.run.graph_index
        for name in dict.fromkeys(index.graph.outputs):
            if (found := self._rows.get(name)) is None:
                self._check_uncomputed(name)
                continue
            ours, theirs = self.values(name)
            self.outputs.append(check := check_output(name, ours, theirs, found.precision))
            self._rows[name] = replace(found, parts=check.parts)
            self._check_deployed(name, found.precision)
            if not check.errors.nonfinite and holds(ours, np.isnan):
                self._notes.append(f"The output '{name}' holds NaN on both sides.")

    def _check_deployed(self, name: str, precision: str) -> bool:
        """Whether any further run gave this output. Those make draws of their own."""
        runs = {title: x[name] for title, x in self.reference.deployed.items() if name in x}
        if not runs or name in self.run.graph_index.by_chance:
            return False
        ours = self._pairs.ours(name)
        precision = coarsest([precision, self.reference.deployed_precision])
        checks = (check_output(name, ours, x, precision, title) for title, x in runs.items())
        rounding = self.reference.rounded.get(name, "")
        self.outputs += [replace(check, rounding=rounding) for check in checks]
        return True

    def _check_uncomputed(self, name: str) -> None:
        """An output that has no row is a constant or an input, or has no twin."""
        index, theirs = self.run.graph_index, self.reference.graph_index.graph
        other = pair_names(index.graph.outputs, theirs.outputs).get(name)
        if self.stopped or name in index.by_chance:
            return
        if isinstance(self.reference.side, Run) and other is not None:
            ours = self._pairs.ours(name)
            precision = coarsest(
                [index.precision.get(name, EXACT), self.reference.precision(other)]
            )
            self.outputs.append(check_output(name, ours, self.reference.real(other), precision))
        elif not self._check_deployed(name, index.precision.get(name, EXACT)) and other is not None:
            self._notes.append(f"The output '{name}' has no twin, and was not compared.")

    def _find_cause(self) -> None:
        def measure_again(name: str) -> None:
            before = self._rows.get(name)
            self._measure(name)
            if before and before.parts:
                self._rows[name] = replace(self._rows[name], parts=before.parts)

        if self.failure or not self._pairs.tainted:
            return
        mirror = self._mirror._inquiry if self._mirror else None
        if self.reference.neighbours and not self.stopped and not self._mirror:
            confirm_pairs(self._pairs, self.reference.neighbours, self._rows, measure_again)
        elif not self.stopped and any(x.matched_by == BY_MODULE for x in self.twins.values()):
            part_rewritten(self._pairs, self._rows, measure_again)
        self._rows = {name: self._rows[name] for name in self._pairs.names if name in self._rows}
        self._inquiry = inquiry = Inquiry(self._pairs, self._rows, mirror)
        self._located = inquiry.finding
        self._notes += inquiry.notes
        for name, effect in inquiry.effects.items():
            self._rows[name] = replace(self._rows[name], effect=effect.moved)


def _severity(found: Difference) -> tuple[bool, float]:
    return found.stands_out, found.own.overall if found.own else 0.0
