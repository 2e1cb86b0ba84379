"""The nodes that a name or a search stands for."""

from __future__ import annotations

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.search import find


def nodes_found(text: str, analysis: Analysis) -> list[str]:
    """A node's own name means only that node, though a search for it might find more."""
    if any(node.label == text for _, node in analysis.model.walk()):
        return [text]
    return [each.label for each in find(text, analysis, {}) if not isinstance(each, str)]
