"""Repairs as edits. One that frees a size is checked by running, and refused if results change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opscope.engine.analysis.diagnostics import find_problems, recorded_repair
from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.invalidate import invalidate
from opscope.engine.analysis.pinned.problems import batch_claim
from opscope.engine.analysis.problem import Claim, Problem, Repair
from opscope.engine.editing.base import Call, Edit, Recorded
from opscope.engine.errors import EditError, InternalError, NotFoundError, OpscopeError, RunError
from opscope.engine.feeds.conform import conform_feeds
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.graph.model import Model
from opscope.engine.runtime.machine import Machine, RunOptions
from opscope.engine.runtime.mutable_buffers import MutableBuffers
from opscope.engine.runtime.store import Store

_TOLERANCE, _NARROW_TOLERANCE, _QUANTISED_TOLERANCE = 1e-3, 2e-2, 5e-2


class _DisprovedError(OpscopeError):
    """A run has shown a claim to be false."""


@dataclass
class Report:
    """What applying an edit did. `unchecked` says why a repair's results could not be checked."""

    titles: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        return [*self.checked, *self.unchecked, *self.refused]


@dataclass(frozen=True)
class ApplyRepair(Edit):
    repair: Repair
    report: Report = field(default_factory=Report, compare=False)

    @property
    def title(self) -> str:
        return self.repair.title

    def apply(self, model: Model) -> Model:
        if claim := self.repair.claim:
            try:
                self.report.checked.append(f"{self.title}: {_check(claim)}.")
            except _DisprovedError as error:
                raise EditError(f"the repair was not made, because with it {error}") from error
            except InternalError:
                raise
            except OpscopeError as error:
                self.report.unchecked.append(f"{self.title}: not checked by running, as {error}.")
        self.report.titles.append(self.title)
        return self.repair.change(model)

    def call(self) -> Call:
        return Call("repair", (self.repair.title,))


@dataclass(frozen=True)
class RepairAll(Edit):
    """Every repair on offer, and those that each uncovers. `opened` is the revision as opened."""

    opened: Model
    report: Report = field(default_factory=Report, compare=False)

    recorded_as = Recorded("repair_all")

    @property
    def title(self) -> str:
        return "Repair all"

    def apply(self, model: Model) -> Model:
        analysis = Analysis(model).settled()[0]
        analysis.opened, tried = self.opened, list[str]()
        while repair := _next_repair(find_problems(analysis), tried):
            tried.append(repair.title)
            try:
                repaired = ApplyRepair(repair, self.report).apply(analysis.model)
            except EditError as refusal:
                self.report.refused.append(f"{repair.title}: {refusal}.")
            else:
                analysis, _ = invalidate(analysis, repaired)
        if analysis.model is model and self.report.refused:
            raise EditError(" ".join(self.report.refused))
        return analysis.model


def _next_repair(problems: Sequence[Problem], tried: Sequence[str]) -> Repair | None:
    """Sizes come first, since freeing them changes which stored shapes are stale."""
    offers = [p.repair for p in problems if p.repair and p.repair.title not in tried]
    return min(offers, key=lambda repair: repair.claim is None, default=None)


def repair_titled(analysis: Analysis, problems: Sequence[Problem], title: str) -> Repair:
    offers = (p.repair for p in problems if p.repair and p.repair.title == title)
    if repair := next(offers, None) or recorded_repair(analysis, title):
        return repair
    raise NotFoundError(f"no problem offers the repair '{title}'")


def check_batch(analysis: Analysis) -> Report:
    """Runs a model that took a batch with no repair, since indices can mix items unseen."""
    report = Report()
    if claim := batch_claim(analysis):
        try:
            report.checked.append(f"The batch needs no repair: {_check(claim)}.")
        except _DisprovedError as error:
            report.refused.append(f"The batch does not work: {error}.")
        except InternalError:
            raise
        except OpscopeError as error:
            report.unchecked.append(f"The batch was not checked by running, as {error}.")
    return report


def _check(claim: Claim) -> str:
    """Says what was shown. Raises `_DisprovedError`, or another error if it cannot tell."""
    old, new = (Analysis(model).settled()[0] for model in (claim.before, claim.after))
    if not all(map(_is_repeatable, new.nested())):
        raise OpscopeError("the model is random or keeps a state")
    ops = [b.op for _, node in new.model.walk() if (b := new.binder.try_bind(node))]
    types = {fact.layout.type_name for fact in new.facts.values()}
    tolerance = _NARROW_TOLERANCE if types & {"float16", "bfloat16"} else _TOLERANCE
    tolerance = _QUANTISED_TOLERANCE if any(op.is_quantised for op in ops) else tolerance
    feeds = [complete_feeds(claim.after, {}, seed)[0] for seed in (1, 2)]
    feeds[1] = {n: _unlike(feeds[1][n]) if n in claim.axes else x for n, x in feeds[0].items()}
    store = Store()
    singles = [_run(new, feed, store) for feed in feeds[: 2 if claim.axes else 1]]
    if not old.faults and claim.before is not claim.after:
        for name, expected in _run(old, feeds[0], store).items():
            if not _agree(singles[0][name], expected, tolerance):
                raise _DisprovedError(f"the output '{name}' changes")
    larger = Analysis(claim.larger).settled()[0]
    if claim.axes:
        pairs = {n: np.concatenate([f[n] for f in feeds], axis) for n, axis in claim.axes.items()}
        both = {**feeds[0], **pairs}
    else:
        both = complete_feeds(claim.larger, {})[0]
    try:
        outputs = _run(larger, both, store)
    except RunError as error:
        if not error.is_finding:
            raise
        raise _DisprovedError(f"a run at twice the size fails: {error}") from error
    if not claim.axes:
        return "a run gives the same results as before, and twice the size runs too"
    for name, got in outputs.items():
        first, second = (single[name] for single in singles)
        if not isinstance(got, np.ndarray):
            raise OpscopeError(f"the output '{name}' is not a tensor")
        if not _holds_both(got, first, second, tolerance):
            sizes = (larger.layout(name) or new.facts[name].layout).shape
            if sizes is None or "?" in map(str, sizes):
                raise OpscopeError(f"only a run can tell which rows of '{name}' are an item's")
            raise _DisprovedError(f"a run mixes the items in '{name}'")
    if all(_agree(x, singles[1][name], tolerance) for name, x in singles[0].items()):
        raise OpscopeError("the sample items give results too alike to tell apart")
    return "in a run, two batches joined give the same results as each alone"


def _is_repeatable(analysis: Analysis) -> bool:
    bindings = filter(None, map(analysis.binder.try_bind, analysis.graph.nodes.values()))
    return all(
        each.op.family == "control" or each.op.is_repeatable(analysis.operand_facts(each))
        for each in bindings
    )


def _unlike(sample: Any) -> Any:
    """One noise gives much the same result as another, so the second item is also fainter."""
    is_real = isinstance(sample, np.ndarray) and sample.dtype.kind == "f"
    return sample / 4 if is_real else sample


def _run(analysis: Analysis, feeds: Mapping[str, Any], store: Store) -> dict[str, Any]:
    model, options = analysis.model, replace(RunOptions(), faults=analysis.faults)
    given = conform_feeds(model.graph, feeds)
    machine = Machine(model, analysis.binder, store, MutableBuffers(), given, options)
    machine.finish()
    outputs = machine.outputs().items()
    return {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in outputs}


def _holds_both(got: Any, first: Any, second: Any, tolerance: float) -> bool:
    if first.shape != second.shape:
        return False
    if got.shape == first.shape:  # it does not depend on the batch
        return _agree(got, first, tolerance) and _agree(got, second, tolerance)
    joined = (np.concatenate([first, second], axis) for axis in range(first.ndim))
    return any(_agree(got, x, tolerance) for x in (*joined, np.stack([first, second])))


def _agree(got: Any, expected: Any, tolerance: float) -> bool:
    if not isinstance(expected, np.ndarray):
        return True
    if got.shape != expected.shape or expected.dtype.kind in "biuO":
        is_coded = expected.dtype.itemsize == 1 and tolerance == _QUANTISED_TOLERANCE
        if got.shape != expected.shape or not is_coded:
            return np.array_equal(got, expected)
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(got, expected, 0, tolerance * scale, equal_nan=True)
