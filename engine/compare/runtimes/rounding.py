"""Tells the rounding of narrow floats and of quantised models from harm to the outputs.

Over many layers such rounding moves a few elements far, such as the pixels on a mask's edge, and
reorders candidates whose scores are nearly tied.
"""

from __future__ import annotations

from pathlib import Path

from opscope.engine.compare.outputs import OutputCheck, check_output
from opscope.engine.compare.runtimes.process import RefusalError, RuntimeProcess
from opscope.engine.compare.sides import Run
from opscope.engine.compare.tolerance import QUANTISED, RELATIVE, Tolerance
from opscope.engine.graph.node import Node

_CHOOSERS = frozenset(
    (
        "detectionoutput",
        "nonmaxsuppression",
        "rankedsuppression",
        "proposal",
        "topk",
        "decodedetections",
    )
)


def excuse(check: OutputCheck, run: Run, process: RuntimeProcess, path: Path, narrow: str) -> str:
    """Why an output that is over tolerance at its worst element is only rounded; else nothing."""
    said = f"In {narrow}, {check.describe(Tolerance())}"
    if _is_rounding(check, narrow):
        return f"{said}, but by only {check.errors.overall:.1%} overall, which is rounding."
    chooser = first_chooser(run, check.name)
    if chooser is None or check.errors.nonfinite:
        return ""
    names = [name for name in chooser.inputs if name and name not in run.graph_index.static]
    try:
        given = process.run(path, run.feeds, exposed=names).tensors
    except RefusalError:
        return ""
    checks = [check_output(n, run.stored(n), given[n], narrow) for n in names if n in given]
    if not checks or not all(_is_rounding(each, narrow) for each in checks):
        return ""
    return (
        f"In {narrow}, the node '{chooser.label}' picks or orders other candidates, so "
        f"'{check.name}' was not judged in that type. What it chooses from is only rounded."
    )


def flipped_codes(check: OutputCheck, unoptimised: OutputCheck | None) -> str:
    """Why a quantised output that is a little over tolerance is only rounded; else nothing.

    A last bit flips a code, and later layers spread that, so one runtime differs even from itself.
    """
    errors, allowed = check.errors, RELATIVE[QUANTISED]
    if check.precision != QUANTISED or unoptimised is None or (check.top and check.top.changed):
        return ""
    is_slight = allowed < errors.relative <= 2 * allowed and not errors.nonfinite
    if not is_slight or errors.overall > max(allowed, 2 * unoptimised.errors.overall):
        return ""
    return (
        f"As deployed, {check.describe(Tolerance())}. That is a little over tolerance, but no more "
        "than codes that round the other way can do, so it is not counted."
    )


def _is_rounding(check: OutputCheck, narrow: str) -> bool:
    errors, tolerance = check.errors, Tolerance()
    if errors.nonfinite or errors.mismatch or (check.top and check.top.changed):
        return False
    is_whole = not any(part.absolute > part.scale / 2 for part in check.parts)
    return check.agrees(tolerance) or (errors.overall <= RELATIVE[narrow] and is_whole)


def first_chooser(run: Run, output: str) -> Node | None:
    index = run.graph_index
    producer = index.graph.producer(output)
    before = index.graph.topology.ancestors([producer.id] if producer else [])
    return next((n for n in index.nodes if n.id in before and index.kind(n) in _CHOOSERS), None)
