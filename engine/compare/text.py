"""A verdict as lines of text, and as the rows of a spreadsheet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from opscope.engine.compare.difference import Difference
from opscope.engine.compare.verdict import Verdict
from opscope.engine.graph.shortening import Shortener

_MOST_ROWS, _MOST_CHANGES = 8, 4
_WIDEST_NAME, _WIDEST_OPERATOR = 40, 18


def verdict_lines(verdict: Verdict, verbose: bool = False) -> list[str]:
    """They fit on a screen, unless `verbose` asks for every tensor and change."""
    lines, changes = verdict.sentences, verdict.changes
    rows = (
        verdict.differences
        if verbose
        else verdict.ranking
        if verdict.differs()
        else verdict.culprits
    )
    if rows:
        lines += ["", *_table(verdict, rows if verbose else rows[:_MOST_ROWS], verbose)]
    if not verbose and len(rows) > _MOST_ROWS:
        lines.append(f"and {len(rows) - _MOST_ROWS:,} more; --verbose lists every tensor")
    for side, names in (
        ("here", verdict.unmatched),
        (f"in {verdict.reference}", verdict.unmatched_in_reference),
    ):
        if names and verbose:
            lines += ["", f"{len(names)} unmatched {side}: {', '.join(names)}"]
    if changes:
        counts = Counter(change.kind for change in changes)
        lines += ["", "changes: " + ", ".join(f"{n} {kind}" for kind, n in counts.items())]
        if not verbose and len(changes) > _MOST_CHANGES:
            changes = [change for change in changes if change.node in verdict.cause][:_MOST_CHANGES]
        lines += [f"  {change.kind:9} {change.node}: {change.detail}" for change in changes]
    if verbose:
        lines += [f"  interface {change}" for change in verdict.interface]
    return lines


def _table(verdict: Verdict, rows: Sequence[Difference], verbose: bool) -> Iterator[str]:
    titles = ["node", "operator", "tensor", "relative", "own", "effect"]
    titles += ["absolute", "cosine", "SNR dB", "NaN/Inf", "module", "source"]
    labels = Shortener(found.node.label for found in verdict.differences)
    tensors = Shortener(found.tensor for found in verdict.differences)
    table = [[*titles, ""], *(_cells(verdict, found, labels, tensors) for found in rows)]
    shown = [*range(10)] if verbose else [0, 1, 3, 4, 5, 9]
    shown += [column for column in (10, 11) if any(row[column] for row in table[1:])]
    widths = {column: max(len(row[column]) for row in table) for column in shown}
    for row in table:
        cells = (row[i].rjust(n) if 3 <= i < 10 else row[i].ljust(n) for i, n in widths.items())
        yield "  ".join([*cells, row[-1]]).rstrip()


def _cells(verdict: Verdict, found: Difference, labels: Shortener, tensors: Shortener) -> list[str]:
    errors, (module, _, source) = found.accumulated, verdict.provenance(found.node)
    return [
        labels.fit(found.node.label, _fits),
        _end_of(found.node.type, _WIDEST_OPERATOR),
        tensors.fit(found.tensor, _fits),
        f"{errors.relative:.3g}",
        f"{found.own.relative:.3g}" if found.own else "-",
        "-" if found.effect is None else f"{found.effect:.3g}",
        f"{errors.absolute:.3g}",
        f"{errors.cosine:.6f}",
        f"{errors.snr:.1f}",
        str(errors.nonfinite),
        # A name such as /encoder/layer.2/Add has said it already.
        "" if "/" in found.node.label else _end_of(module, _WIDEST_NAME),
        _end_of(source.place, _WIDEST_NAME) if source else "",
        f"{verdict.finding(found)} {errors.mismatch}",
    ]


def _fits(name: str) -> bool:
    return len(name) <= _WIDEST_NAME


def _end_of(name: str, width: int) -> str:
    return name if len(name) <= width else f"…{name[1 - width :]}"


def spreadsheet_rows(verdict: Verdict) -> Iterator[Sequence[Any]]:
    """The titles, then every tensor."""
    yield (
        "node", "operator", "tensor", "finding", "relative", "own", "effect", "absolute", "cosine",
        "snr_db", "nonfinite", "mismatch", "tolerance", "twin", "matched_by", "module", "class",
        "source",
    )  # fmt: skip
    for found in verdict.differences:
        errors, (module, kind, source) = found.accumulated, verdict.provenance(found.node)
        yield (
            found.node.label, found.node.type, found.tensor, verdict.finding(found),
            errors.relative, found.own and found.own.relative, found.effect, errors.absolute,
            errors.cosine, errors.snr, errors.nonfinite, errors.mismatch,
            verdict.tolerance.relative_for(found.precision), found.twin.name, found.twin.matched_by,
            module, kind, source and str(source),
        )  # fmt: skip
