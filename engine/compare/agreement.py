"""How the outputs agree over many runs, and the verdict that opens with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from opscope.engine.compare.outputs import OutputCheck, Top
from opscope.engine.compare.tolerance import Tolerance
from opscope.engine.compare.verdict import Verdict

_MOST_NAMED = 5


class RunCheck(NamedTuple):
    """`number` counts from 1."""

    number: int
    label: str
    outputs: Sequence[OutputCheck]

    @property
    def title(self) -> str:
        return f"run {self.number}" + (f" ({self.label})" if self.label else "")

    @property
    def top(self) -> Top | None:
        tops = [check.top for check in self.outputs if check.top]
        return max(tops, key=lambda top: top.changed, default=None)

    @property
    def error(self) -> float:
        """The largest of any output, as a share of that output's largest value."""
        return max(map(_error, self.outputs))

    def agrees(self, tolerance: Tolerance) -> bool:
        return all(check.agrees(tolerance) for check in self.outputs)

    def severity(self, tolerance: Tolerance) -> tuple[bool, float]:
        return not self.agrees(tolerance), self.error

    def describe(self, tolerance: Tolerance) -> str:
        worst = max(self.outputs, key=lambda check: (not check.agrees(tolerance), _error(check)))
        return worst.describe(tolerance)


@dataclass(frozen=True, repr=False)
class RunsVerdict(Verdict):
    """The tensors and the cause are those of one run, which has the number `detailed`."""

    each_run: Sequence[RunCheck] = field(default=(), kw_only=True)
    detailed: int = field(default=1, kw_only=True)

    @classmethod
    def of(
        cls, one: Verdict, each_run: Sequence[RunCheck], detailed: int, notes: Sequence[str]
    ) -> RunsVerdict:
        given = {each.name: getattr(one, each.name) for each in fields(one)}
        given |= {"runs": len(each_run), "notes": [*one.notes, *notes]}
        return cls(**given, each_run=each_run, detailed=detailed)

    @property
    def worst(self) -> RunCheck:
        return max(self.each_run, key=lambda run: run.severity(self.tolerance))

    @property
    def outputs_agree(self) -> bool | None:
        return self.worst.agrees(self.tolerance) and super().outputs_agree

    @property
    def same_top(self) -> tuple[int, int]:
        """How many runs have the same top class or token, and how many have one at all."""
        tops = [run.top for run in self.each_run if run.top]
        return sum(not top.changed for top in tops), len(tops)

    @property
    def headline(self) -> str:
        wrong = sum(not run.agrees(self.tolerance) for run in self.each_run)
        if not wrong and (not self.outputs_agree or self.interface or self.findings):
            return super().headline
        if wrong:
            answer = f"The outputs differ from {self.reference} in {wrong:,} of {self.runs:,} runs"
        else:
            answer = f"The outputs agree with {self.reference} in all {self.runs:,} runs"
        same, count = self.same_top
        if top := next((run.top for run in self.each_run if run.top), None):
            share = f"{1000 * same // count / 10:g}%"  # never rounded up to 100
            answer += f": the {top.what} is the same in {same:,} of {count:,} ({share})"
        return f"{answer}."

    @property
    def sentences(self) -> list[str]:
        headline, *others = super().sentences
        worst, detailed = self.worst, self.each_run[self.detailed - 1]
        said = [f"The worst is {worst.title}, where {worst.describe(self.tolerance)}."]
        if changed := [run for run in self.each_run if run.top and run.top.changed]:
            named = ", ".join(run.title for run in changed[:_MOST_NAMED])
            more = f" and {len(changed) - _MOST_NAMED:,} more" * (len(changed) > _MOST_NAMED)
            said.append(f"The top has changed in {named}{more}.")
        which = "that run" if detailed is worst and not changed else detailed.title
        return [headline, *said, f"What follows is about {which}.", *others]

    def to_json(self) -> dict[str, Any]:
        same, count = self.same_top
        each_run = [
            {
                "label": run.label,
                "agrees": run.agrees(self.tolerance),
                "error": run.error if run.error < float("inf") else None,
                "same_top": run.top and not run.top.changed,
            }
            for run in self.each_run
        ]
        return super().to_json() | {
            "same_top": same / count if count else None,
            "worst_run": self.worst.number - 1,
            "each_run": each_run,
        }


def _error(check: OutputCheck) -> float:
    errors = check.errors
    return float("inf") if errors.nonfinite or errors.mismatch else errors.relative
