"""Collects the problems of one analysis."""

from __future__ import annotations

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.problem import Problem


def find_problems(analysis: Analysis) -> list[Problem]:
    problems = []
    for node in analysis.graph.sorted_nodes():
        state = analysis.states.get(node.id)
        if state and state.error:
            problems.append(Problem("error", node.label, f"{node.label}: {state.error}"))
        elif state and state.unsupported:
            problems.append(Problem("warning", node.label, f"{node.label}: {state.unsupported}"))
    return problems
