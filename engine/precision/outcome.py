"""One choice of what to keep in float, measured, as the window, the command and scripts get it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Set
from functools import cache, cached_property
from typing import Any

from opscope.engine.compare.metrics import subtracted
from opscope.engine.feeds.sources import listed
from opscope.engine.precision import deployed
from opscope.engine.precision.choosing import Bounds, choose, curve
from opscope.engine.precision.edit import SetPrecision, Written
from opscope.engine.precision.ranking import Progress
from opscope.engine.precision.study import ENOUGH_RUNS, Study
from opscope.engine.precision.types import INT8
from opscope.engine.profiling.profile import time_text
from opscope.engine.session import Session

_MOST_LISTED = 10
_LARGE_ERROR = 0.1


class Outcome:
    """`error` is over all runs, and `unseen_error` over those set aside; None if none were."""

    def __init__(
        self,
        study: Study,
        kept: Set[str],
        bounds: Bounds,
        by_hand: Set[str],
        progress: Progress,
    ) -> None:
        self.study, self.kept, self.bounds, self.by_hand = study, frozenset(kept), bounds, by_hand
        self.errors = study.measure(kept, progress)
        self.to, self.share = study.to, study.forecast.share(kept)
        self.error, self.unseen_error = self.errors.error, self.errors.unseen
        self.hazards = study.hazards
        self.check: deployed.Check | None = None

    @cached_property
    def written(self) -> Written:
        return self.study.written(self.kept)

    @property
    def edit(self) -> SetPrecision:
        calibration = self.study.conversion.calibration.record() if self.to == INT8 else None
        return SetPrecision(self.to, tuple(self._in_order(self.kept)), calibration, self.written)

    @property
    def kept_in_float(self) -> list[str]:
        return self._in_order(self.kept | self.study.beyond_reach.keys())

    @property
    def met(self) -> bool:
        return not self.shortfall

    @property
    def shortfall(self) -> str:
        """Why the result is not what was asked for; empty if it is."""
        most, least = self.bounds
        there = self.check and self.check.narrow.errors
        if not math.isfinite(self.errors.worst):
            return "The narrow model gives NaN or infinity, or fails to run."
        if most is not None and (self.errors.worst > most or self.kept >= self.study.harms.keys()):
            both = "" if least is None else f" with a share of {least:g}"
            return f"No choice stays within an error of {most:g}{both}."
        if least is not None and self.share < least:
            return f"A share of {least:g} cannot be reached."
        if self.kept >= self.study.harms.keys():
            return f"No node is left to compute in {self.to}."
        if there and not there.worst <= (1e30 if most is None else most):
            return f"In ONNX Runtime the error is {there.worst:.3g}."
        return ""

    @property
    def nodes(self) -> dict[str, dict[str, Any]]:
        """The most harmful first. Those that cannot be narrow have no harm, and come last."""
        study, nodes = self.study, self.study.conversion.candidates
        return {
            label: {
                "type": nodes[label].type,
                "harm": harm.error if (harm := study.harms.get(label)) else None,
                "tried_among": harm.among if harm else None,
                "share": study.shares[label],
                "kept_in_float": label in self.kept,
                "reason": self.reason(label) or None,
            }
            for label in (*study.harms, *study.obstacles)
        }

    def sides(self, output: str, run: int) -> tuple[Any, Any, Any]:
        """An output in one of the runs: narrow, in float, and their difference if they have one."""
        feeds, expected = self.study.cases[run]
        got = Session(self.written.model).run(feeds, False, True, 0)[output]
        return got, expected[output], subtracted(got, expected[output])

    def reason(self, label: str) -> str:
        by_hand = "kept by hand" * (label in self.by_hand)
        return self.study.obstacles.get(label) or by_hand or self.study.risks.get(label, "")

    @property
    def curve(self) -> list[dict[str, Any]]:
        """From the largest share down. `error` is known only for the points that were run."""
        measured = self.study.measured
        return [
            {"share": share, "forecast": guess, "error": (x := measured.get(kept)) and x.error}
            for kept, share, guess in curve(self.study, self.by_hand)
        ]

    @property
    def headline(self) -> str:
        count = len(self.kept_in_float)
        kept = f"{count:,} node{'s' * (count != 1)} kept in float" if count else "nothing in float"
        return f"Error {self.error:.3g} with {self.share:.1%} of the work in {self.to}, and {kept}."

    @property
    def sentences(self) -> list[str]:
        return list(filter(None, [self.shortfall, self.headline, self._judged, *self._checked]))

    @property
    def notes(self) -> list[str]:
        study, notes = self.study, []
        if study.sampled:
            use = "calibrate" if self.to == INT8 else "judge"
            notes.append(
                f"Warning: sample data was used for {listed(study.sampled)}. It is not calibration "
                f"data, and says little about real inputs, so {use} on those."
            )
        if self.bounds == Bounds() and _LARGE_ERROR < self.error < math.inf:
            notes.append("That error is large. Ask for a smaller one, or for a smaller share.")
        if study.beyond_reach:
            share = sum(study.beyond_reach.values())
            notes.append(
                f"{share:.1%} of the work cannot be converted to {self.to}: that of "
                f"{listed(study.beyond_reach)}."
            )
        notes += [f"'{name}' stays in float: {why}." for name, why in study.obstacles.items()]
        return [*notes, *(f"{x[0].upper()}{x[1:]}." for x in study.remarks)]

    def lines(self, everything: bool = False) -> list[str]:
        most = None if everything else _MOST_LISTED
        hazards = [
            f"  {'constant' if x.is_constant else 'tensor'} '{x.tensor}' {x.text}"
            for x in self.hazards
        ]
        nodes = [
            f"  {x['harm']:9.3g} {x['share']:6.1%}  {'float' if x['kept_in_float'] else self.to:8}"
            f"  {name} ({x['type']})" + (f": {x['reason']}" if x["reason"] else "")
            for name, x in self.nodes.items()
            if x["harm"] is not None
        ]
        lines = [*self.sentences, *self.notes]
        lines += ["", f"What {self.to} cannot hold", *hazards] if hazards else []
        lines += ["", "       Harm   Work  Type      Node", *nodes[:most]]
        if len(nodes[:most]) < len(nodes):
            lines.append(f"  and {len(nodes) - _MOST_LISTED:,} with less harm")
        return lines

    def to_json(self) -> dict[str, Any]:
        found = {
            "to": self.to,
            "met": self.met,
            "error": self.error,
            "unseen_error": self.unseen_error,
            "outputs": self.errors.outputs,
            "share": self.share,
            "runs": len(self.study.cases),
            "unseen_runs": len(self.study.unseen),
            "kept_in_float": self.kept_in_float,
            "hazards": [each._asdict() for each in self.hazards],
            "nodes": self.nodes,
            "curve": self.curve,
            "onnxruntime": self.check and self.check.to_json(),
            "notes": [*filter(None, [self.shortfall]), self._judged, *self.notes],
        }
        return dict(_strict(found))

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    @property
    def _judged(self) -> str:
        runs, unseen = len(self.study.cases), len(self.study.unseen)
        use = "calibration" if self.to == INT8 else "the ranking"
        if unseen:
            error = f"{self.unseen_error:.3g}"
            text = f"On the {unseen} of {runs} runs that {use} has not seen, the error is {error}."
            faint = " An output is far smaller in those than in the rest, so that says little."
            return text + faint * self.errors.are_unseen_faint
        return (
            f"That is on the {'one run' if runs == 1 else f'{runs} runs'} that {use} has seen, so "
            f"other inputs may do worse. From {ENOUGH_RUNS} runs on, some are set aside to judge."
        )

    @property
    def _checked(self) -> list[str]:
        if self.check is None:
            return []
        narrow, wide = self.check
        size = f"The file has {_size_text(narrow.size)}, against {_size_text(wide.size)} in float."
        if narrow.errors is None or narrow.seconds is None:
            return [size, f"It is unchecked: {narrow.refusal}"]
        text = f"In {deployed.DEPLOYMENT.title}, the error is {narrow.errors.error:.3g}"
        text += f" and a run takes {time_text(narrow.seconds)}"
        against = "" if wide.seconds is None else f", against {time_text(wide.seconds)} in float"
        return [size, f"{text}{against}."]

    def _in_order(self, labels: Set[str]) -> list[str]:
        nodes = self.study.conversion.prepared.model.walk()
        return [node.label for _, node in nodes if node.label in labels]


def decide(
    study: Study,
    bounds: Bounds,
    keep: Iterable[str] = (),
    check: bool = False,
    progress: Progress = lambda *_: None,
) -> Outcome:
    """With `check`, the bound on the error must hold in ONNX Runtime too, if that is installed."""
    by_hand, most = study.conversion.prepared.labels(keep), bounds.max_error

    def here(kept: frozenset[str]) -> float:
        return study.measure(kept, progress).worst

    @cache
    def everywhere(kept: frozenset[str]) -> float:
        if (error := here(kept)) > (most or 0):
            return error
        return max(error, deployed.error_there(study, study.written(kept).model, progress))

    for error_of in (here, everywhere):
        outcome = Outcome(
            study, choose(study, bounds, by_hand, error_of), bounds, by_hand, progress
        )
        if not (check and outcome.met and deployed.is_installed()):
            break
        outcome.check = deployed.check(study, outcome.written.model, progress)
        if outcome.met or most is None:
            break
    return outcome


def _size_text(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def _strict(value: Any) -> Any:
    """JSON has no infinity, so that becomes null."""
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
