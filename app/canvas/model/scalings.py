"""What the canvas says of a tensor whose file gives it a scale."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opscope.app.canvas.model.appearance import Findings

if TYPE_CHECKING:
    from opscope.engine.graph.scaling import Scaling


def scaling_of(findings: Findings, card: int, tensor: str) -> Scaling | None:
    analysis = findings.analysis_of(card)
    return analysis.graph.quantisation.get(tensor) if analysis else None


def formula(scaling: Scaling) -> str:
    """The real value of a code q, short enough for an edge."""
    if not scaling.is_per_tensor:
        return f"{scaling.scales.size} scales"
    code = f"(q{-scaling.zero_point:+})" if scaling.zero_point else "q"
    return f"{scaling.scale:.3g}·{code}"
