"""What a comparison's run was fed, which need not be the run that the debugger is at."""

from __future__ import annotations

from dataclasses import replace

from opscope.app.viewer.surroundings import Context
from opscope.engine.analysis.infer import Analysis
from opscope.engine.feeds.loading import Feeding
from opscope.engine.feeds.sources import FeedPlan
from opscope.engine.feeds.text import token_width
from opscope.engine.outputs.findings import Findings
from opscope.engine.outputs.framing import fed_picture


class ComparedFeeds:
    """`are_two` if the reference got another input."""

    def __init__(self, analysis: Analysis, plan: FeedPlan, feeding: Feeding, are_two: bool) -> None:
        self._analysis, self._feeding, self.are_two = analysis, feeding, are_two
        self._picture = fed_picture(analysis.model.graph, feeding.feeds, feeding.sources(plan))

    def context(self, usual: Context) -> Context:
        fed, labels = self._feeding, usual.findings.labels if usual.findings else ()
        return replace(
            usual,
            findings=Findings(self._analysis, {}, self._picture, labels),
            tokens=fed.tokens,
            past=fed.past,
            width=token_width(self._analysis.model.graph) if fed.tokens else None,
            fed_rate=fed.rate,
        )
