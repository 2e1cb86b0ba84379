"""What `opscope run` says about its feeds and about each of many runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from opscope.engine.feeds.beside import find_beside
from opscope.engine.feeds.picture_options import PREPROCESSOR

if TYPE_CHECKING:
    from opscope.engine.feeds.runs import Run, Runs


class RunsSummary:
    def __init__(self, runs: Runs) -> None:
        self.notes: list[str] = []
        self._runs, self._made_up = runs, ""
        self._origins: dict[str, str] = {}
        self._each: list[dict[str, str]] = []

    def add(self, run: Run, read: Callable[[str], Any] | None) -> None:
        """`read` gives the run's outputs, and is None if it stopped before the end."""
        from opscope.engine.runtime.gist import gist_of_run

        if not run.index:
            self._origins, self._made_up = dict(run.feeding.origins), run.feeding.note
            self._origins |= {name: str(s.path) for name, s in self._runs.plan.sources.items()}
            self.notes += self._picture_notes(run)
        gist = gist_of_run(self._runs, run, read) if read and self._runs.plan.is_many else ""
        self._each.append({"label": run.label, "result": gist})

    @property
    def warnings(self) -> list[str]:
        return [*self._runs.notes, *self.notes]

    def to_json(self) -> dict[str, Any]:
        runs = self._runs
        return {
            "inputs": self._origins,
            "runs": len(self._each),
            "text": runs.text,
            "each_run": self._each if runs.plan.is_many else [],
            "carried": runs.carry,
            "skipped": {str(path): cause for path, cause in runs.skipped.items()},
            "notes": self.warnings,
        }

    def lines(self) -> Iterator[str]:
        runs = self._runs
        yield from filter(None, [self._made_up, *self.warnings])
        if not runs.plan.is_many:
            return
        width = max(len(each["label"]) for each in self._each)
        for number, each in enumerate(self._each if runs.text is None else (), 1):
            yield f"{number:5}  {each['label']:{width}}  {each['result']}".rstrip()
        count, skipped = len(self._each), len(runs.skipped)
        files = f", {skipped:,} file{'s' * (skipped > 1)} skipped" if skipped else ""
        yield f"{count:,} run{'s' * (count > 1)}{files}"

    def _picture_notes(self, run: Run) -> Iterator[str]:
        from opscope.engine.feeds.files import kind_of

        plan = self._runs.plan
        for name, path in run.feeding.files.items():
            options = plan.sources[name].images
            if not (options.mean or options.std) or kind_of(path) != "image":
                continue
            if run.feeds[name].dtype.kind in "iu":
                yield f"'{name}' takes whole numbers, so no mean or deviation applies to it"
            elif config := find_beside(plan.model_path, PREPROCESSOR):
                mean, std = (
                    ",".join(f"{x / 255:.4g}" for x in each) for each in options.mean_and_spread
                )
                yield f"'{name}' has the mean {mean} and deviation {std}; defaults are in {config}"
