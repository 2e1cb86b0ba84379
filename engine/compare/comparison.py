"""Compares a run with a reference, tensor by tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opscope.engine.compare.difference import Difference
from opscope.engine.compare.metrics import Errors, line_up, logical, measure, subtracted
from opscope.engine.compare.outputs import OutputCheck, check_output
from opscope.engine.compare.own_error import recompute
from opscope.engine.compare.references import Reference
from opscope.engine.compare.sides import Run, as_operand, real_values
from opscope.engine.compare.tensor_matching import Twin, comparable
from opscope.engine.compare.tolerance import EXACT, Tolerance, coarsest, precision_of
from opscope.engine.compare.verdict import Finding, Verdict
from opscope.engine.errors import InternalError, NotFoundError, RunError
from opscope.engine.graph.node import Node


class Comparison:
    """It stays with the thread that owns the run's store. Its lists may be read by any.

    If either side fails at a node, `stopped` says so, and what came before is kept.
    """

    def __init__(
        self, run: Run, reference: Reference, by_hand: Mapping[str, str] | None = None
    ) -> None:
        self.run, self.reference = run, reference
        self.differences: list[Difference] = []
        self.stopped = ""
        self.outputs: list[OutputCheck] = []
        ours, twins = comparable(run.graph_index), dict(reference.twins)
        for name, other in (by_hand or {}).items():
            if name not in ours:
                raise NotFoundError(f"the model computes no tensor '{name}'")
            if other not in reference.names:
                raise NotFoundError(f"{reference.title} has no tensor '{other}'")
            twins[name] = Twin(other, "hand")
        self.twins = {name: twins[name] for name in ours if name in twins}
        used = {twin.name for twin in twins.values()}
        self.unmatched = [name for name in ours if name not in twins]
        self.unmatched_in_reference = [name for name in reference.names if name not in used]
        self.failure: InternalError | None = None  # if that is why it stopped
        self._tainted: set[str] = set()
        self._precisions: dict[str, str] = {}

    def measure(self, report: Callable[[float], None] = lambda _: None) -> None:
        """`report` gets the share that is done, and may raise to cancel."""
        nodes, tainted, done = self.run.graph_index.nodes, self._tainted, 0
        self.run.on_step = lambda: report(done / len(nodes))
        if isinstance(self.reference.side, Run):
            self.reference.side.on_step = self.run.on_step
        depths: dict[str, int] = {}
        try:
            for done, node in enumerate(nodes):  # noqa: B007 (`on_step` reads it)
                depth = 1 + max((depths.get(name, 0) for name in node.reads), default=0)
                depths.update(dict.fromkeys(node.outputs, depth))
                inherits = not tainted.isdisjoint(node.reads)
                for name in node.outputs:
                    if name in self.twins:
                        self.differences.append(self._difference(name, node, depth, inherits))
                        if not self.differences[-1].accumulated.is_zero:
                            tainted.add(name)
                    elif inherits:
                        tainted.add(name)
            self._check_outputs()
        except RunError as error:
            self.stopped = str(error)
            self.failure = error if isinstance(error, InternalError) else None
        finally:
            self.run.on_step = lambda: None
            if isinstance(self.reference.side, Run):
                self.reference.side.on_step = self.run.on_step

    def verdict(self, tolerance: Tolerance) -> Verdict:
        reference = self.reference
        first = next((d for d in self.differences if d.finding(tolerance) == "culprit"), None)
        return Verdict(
            reference.title, tolerance, self.outputs, list(reference.interface),
            Finding("", (first.node,), first.tensor) if first else Finding(),
            self.differences, reference.findings, reference.notes, self.unmatched,
            self.unmatched_in_reference, reference.changes, self.stopped,
        )  # fmt: skip

    def _check_outputs(self) -> None:
        for name in filter(self._precisions.__contains__, self.run.graph_index.graph.outputs):
            ours, theirs = self.values(name)
            self.outputs.append(check_output(name, ours, theirs, self._precisions[name]))
            for title, outputs in self.reference.deployed.items():
                if name in outputs:
                    precision = coarsest(
                        [self._precisions[name], self.reference.deployed_precision]
                    )
                    self.outputs.append(check_output(name, ours, outputs[name], precision, title))

    def values(self, name: str) -> tuple[Any, Any]:
        """The real values of a matched tensor and of its twin, with their axes in one order."""
        ours = real_values(self.run.graph_index, self.run, name, self.run.stored(name))
        return ours, self.twin_of(name, ours)

    def sides(self, name: str) -> tuple[Any, Any, Any]:
        """A tensor, its twin, and their difference if they have one."""
        ours, theirs = map(logical, self.values(name))
        return ours, theirs, subtracted(ours, theirs)

    def divergence(self, outputs: Mapping[str, Any], tolerance: Tolerance) -> str:
        """Why these tensors of another run of the model are over tolerance; empty if none is."""
        for name in filter(self._precisions.__contains__, outputs):
            ours = real_values(self.run.graph_index, self.run, name, outputs[name])
            errors = measure(ours, self.twin_of(name, ours))
            if tolerance.exceeded(errors, self._precisions[name]):
                how = "in its NaN or Inf" if errors.nonfinite else f"by {errors.relative:.2%}"
                return f"'{name}' differs from {self.reference.title} {errors.mismatch or how}"
        return ""

    def twin_of(self, name: str, ours: Any) -> Any:
        try:
            return line_up(ours, self.reference.real(self.twins[name].name))
        except InternalError:
            raise
        except RunError as error:
            raise RunError(error.node, f"in {self.reference.title}, {error.cause}") from error

    def _difference(self, name: str, node: Node, depth: int, inherits: bool) -> Difference:
        ours, theirs = self.values(name)
        accumulated = own = measure(ours, theirs)
        precision = coarsest(precision_of(getattr(x, "dtype", None)) for x in (ours, theirs))
        if precision != EXACT:
            upstream = (
                self.run.graph_index.precision[name],
                self.reference.precision(self.twins[name].name),
            )
            precision = coarsest([precision, *upstream])
        self._precisions[name] = precision
        if inherits and not accumulated.is_zero:
            own = self._own_errors(name, theirs)  # type: ignore[assignment]
        return Difference(name, self.twins[name], node, depth, precision, accumulated, own)

    def _own_errors(self, name: str, theirs: Any) -> Errors | None:
        def reference(read: str) -> Any:
            ours, twin = self.values(read)
            if getattr(ours, "shape", None) != getattr(twin, "shape", None):
                raise RunError(read, "the two sides differ in size")
            stored = self.run.stored(read)
            same_form = getattr(twin, "dtype", None) == getattr(stored, "dtype", None)
            return twin if same_form else as_operand(self.run, read, logical(twin))

        try:
            with np.errstate(all="ignore"):
                redone = recompute(self.run, name, self.twins, self._tainted, reference)
        except InternalError:
            raise
        except RunError:
            return None
        if redone is None:
            return None
        return measure(real_values(self.run.graph_index, self.run, name, redone), theirs)
