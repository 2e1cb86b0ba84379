"""The error of each of many runs, with the worst first."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opscope.app.comparing.comparer import Comparer
from opscope.app.widgets.table import Column, Table, figure

if TYPE_CHECKING:
    from opscope.engine.compare.agreement import RunCheck


class RunsTable(Table):
    def __init__(self, comparer: Comparer) -> None:
        def colour(run: RunCheck) -> str:
            return "error" if comparer.tolerance and not run.agrees(comparer.tolerance) else "text"

        columns = [
            figure("#", 50, lambda run: run.number, str),
            Column("Run", lambda run: run.label, 160, colour=colour),
            figure("Relative", 80, lambda run: run.error, "{:.2e}".format),
            Column("", lambda run: str(run.top or "")),
        ]
        super().__init__(columns, sortable=True)
        self._comparer = comparer
        self.chosen.connect(lambda run: comparer.look_at_run(run.number - 1))

    def list_runs(self) -> int:
        survey, tolerance = self._comparer.survey, self._comparer.tolerance
        runs = []
        if survey and tolerance:
            runs = sorted(survey.each_run, key=lambda run: run.severity(tolerance), reverse=True)
        if runs != list(self.rows):
            self.set_rows(runs)
        return len(runs)
