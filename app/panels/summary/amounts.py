"""Writes large and symbolic amounts briefly."""

from __future__ import annotations

from opscope.engine.graph.dims import Dim, Expr

_MOST_TERMS = 4


def amount_text(amount: Dim, unit: str = "") -> str:
    """`4.09 G`, or `21.2 M × batch*seq + …` while sizes are symbols."""
    if isinstance(amount, int):
        power = min((len(str(abs(round(float(f"{amount:.3g}"))))) - 1) // 3, 5)
        return f"{amount / 1000**power:.3g} {('', *'kMGTP')[power]}{unit}".strip()
    if isinstance(amount, Expr) and len(amount.terms) <= _MOST_TERMS:
        terms = sorted(amount.terms.items(), key=lambda term: (not term[0], -term[1]))
        return " + ".join(
            amount_text(factor, unit) + (f" × {Expr({symbols: 1})}" if symbols else "")
            for symbols, factor in terms
        )
    return "depends on the input sizes"
