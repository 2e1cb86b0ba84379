"""The options of `opscope convert` that change the whole model."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opscope.app.cli.options import printable
from opscope.engine.errors import EditError

if TYPE_CHECKING:
    from opscope.engine.analysis.trace import Rewrite
    from opscope.engine.editing.base import Edit
    from opscope.engine.graph.model import Model
    from opscope.engine.session import Session

_MOST_REASONS = 12


def _option(name: str, metavar: str | None, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help)


Simplify = Annotated[
    bool, _option("--simplify", None, "Make the graph smaller, with the same results.")
]
Opset = Annotated[int | None, _option("--opset", "N", "Convert the nodes to this ONNX opset.")]
Metadata = Annotated[
    list[str] | None, _option("--metadata", "KEY=VALUE", "Store this in the file. Repeatable.")
]
Lift = Annotated[
    str | None, _option("--lift", "GRAPH", "Keep only this subgraph (NODE/ATTRIBUTE) or function.")
]
Fold = Annotated[
    list[str] | None, _option("--fold", "NODE", "Replace this node with its value. Repeatable.")
]
Nhwc = Annotated[bool, _option("--nhwc", None, "Make the picture input take channels last.")]
Uint8 = Annotated[bool, _option("--uint8", None, "Make the picture input take bytes.")]
Mean = Annotated[str, _option("--mean", "R,G,B", "Subtract this inside, on the scale 0 to 1.")]
Std = Annotated[str, _option("--std", "R,G,B", "Then divide by this inside.")]
Scale = Annotated[
    float | None, _option("--scale", "S", "First divide by this: 255 with --uint8, or else 1.")
]
Picture = Annotated[
    str | None, _option("--picture", "INPUT", "The input for these five, if several could be.")
]
Check = Annotated[
    bool, _option("--check", None, "Compare the outputs before and after each of these changes.")
]
Inputs = Annotated[
    Path | None, _option("--inputs", "FEEDS.npz", "Arrays by input name, for --check and --fold.")
]


def as_onnx(session: Session, out: Path) -> Session:
    """The changes are made to ONNX, so a model that is being exported is converted first."""
    from opscope.engine.formats.saving import is_export
    from opscope.engine.formats.to_onnx.conversion import convert
    from opscope.engine.session import Session

    if not is_export(session.model, out):
        return session
    exported = Session(convert(session.snapshot.analysis.settled()[0]))
    exported.settle()
    return exported


def adaptation(
    model: Model,
    name: str | None,
    nhwc: bool,
    uint8: bool,
    mean: str,
    std: str,
    scale: float | None,
) -> Edit:
    from opscope.engine.editing.adapting import AdaptInput, numbers_in, picture_inputs

    if name is None:
        if len(names := picture_inputs(model)) != 1:
            listed = ", ".join(model.graph.required_inputs)
            raise EditError(f"say with --picture which input is meant; the inputs are {listed}")
        (name,) = names
    return AdaptInput(
        name, nhwc, uint8, numbers_in(mean, "--mean"), numbers_in(std, "--std"), scale
    )


def folding(model: Model, nodes: Sequence[str], inputs: Path | None) -> Edit:
    from opscope.engine.feeds.files import read_feeds
    from opscope.engine.simplify.folding import FoldNodes

    return FoldNodes(tuple(nodes), read_feeds(inputs, model) if inputs else None)


def later_edits(simplify: bool, opset: int | None, metadata: Sequence[str]) -> list[Edit]:
    from opscope.engine.editing.metadata import SetMetadata
    from opscope.engine.editing.opsets import SetOpset
    from opscope.engine.simplify import edits

    found: list[Edit] = [edits.Simplify()] if simplify else []
    found += [] if opset is None else [SetOpset(opset)]
    for text in metadata:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise EditError(f"--metadata takes KEY=VALUE, not '{text}'")
        found.append(SetMetadata(key.strip(), value))
    return found


class Changer:
    """Applies edits and tells of them on the error stream, since the output is the file's path."""

    def __init__(self, session: Session, check: bool, inputs: Path | None) -> None:
        self._session, self._check, self._inputs = session, check, inputs
        self.differs = False

    def apply(self, edit: Edit) -> None:
        from opscope.engine.editing.base import WholeModelEdit

        before = self._session.model
        rewrites = self._session.apply(edit).rewrites
        if not isinstance(edit, WholeModelEdit):
            return
        old, new = (sum(1 for _ in model.walk()) for model in (before, self._session.model))
        lines = [f"{edit.title}: {old:,} nodes before, {new:,} after", *_reasons(rewrites)]
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        if self._check and edit.is_comparable:
            self._compare()

    def _compare(self) -> None:
        from opscope.engine.compare.previous import previous_revision
        from opscope.engine.compare.targets import compare
        from opscope.engine.compare.tolerance import Tolerance
        from opscope.engine.feeds.loading import load_feeds
        from opscope.engine.feeds.sources import FeedPlan

        session = self._session
        feeding = load_feeds(session.model, FeedPlan(arrays=self._inputs))
        target = previous_revision(session.history, session.history.position)
        found = compare(session.snapshot.analysis, feeding.feeds, session.store, target)
        if found.failure:
            raise found.failure
        verdict = found.verdict(Tolerance())
        self.differs |= not verdict.outputs_agree
        note = f" ({feeding.note})" if feeding.note else ""
        print(printable(f"  {verdict.headline}{note}"), file=sys.stderr)


def _reasons(rewrites: Sequence[Rewrite]) -> list[str]:
    counts = Counter(f"{each.rule}: {each.reason}" for each in rewrites if not each.declined)
    lines = [f"{count:7,}  {text}" for text, count in counts.most_common(_MOST_REASONS)]
    rest = sum(count for _, count in counts.most_common()[_MOST_REASONS:])
    return [*lines, f"{rest:7,}  other changes"] if rest else lines
