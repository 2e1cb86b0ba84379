"""The engine's search, with the states that only the window knows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opscope.app.marks import Marks, Selection
from opscope.engine.analysis.search import States, find

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.analysis.trace import Trace

HELP = """Words or regular expressions, all of which must match
name:layer\\.3    type:^Conv$    attr:strides=2,2
module:layer.2    class:BertOutput
size:64x56    size:int64    size:>1M (elements)
state:error, blocked, invalid, changed, unknown, executed,
stale, current, breakpoint, nan or fallback"""


def search(query: str, analysis: Analysis, marks: Marks, trace: Trace | None) -> list[Selection]:
    events = (*trace.origins, *trace.settled) if trace else ()
    states: States = {
        "error": {marks.failed},
        "changed": {event.node_id for event in events if event.outcome == "changed"},
        "executed": marks.executed,
        "stale": marks.stale,
        "current": {marks.current},
        "breakpoint": marks.breakpoints,
        "nan": marks.nonfinite,
        "inf": marks.nonfinite,
        "fallback": marks.fallback,
    }
    return [
        Selection(tensor=found) if isinstance(found, str) else Selection((found.id,))
        for found in find(query, analysis, states)
    ]
