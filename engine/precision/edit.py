"""The edit. It imports the rest only when applied, since that takes a while."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.engine.analysis.trace import Rewrite
from opscope.engine.editing.base import Recorded, WholeModelEdit
from opscope.engine.failures import own_failures
from opscope.engine.graph.model import Model
from opscope.engine.precision.types import target_named


class Written(NamedTuple):
    source: Model
    model: Model
    rewrites: Sequence[Rewrite]


@dataclass(frozen=True)
class SetPrecision(WholeModelEdit):
    """`known` is the result, if a study has already worked it out for that revision."""

    to: str
    keep: tuple[str, ...] = ()
    calibration: Mapping[str, Any] | None = None
    known: Written | None = field(default=None, compare=False, repr=False)

    recorded_as = Recorded("set_precision", ("to", "keep", "calibration"))
    rounds = True

    @classmethod
    def of(cls, to: Any, keep: tuple[str, ...], calibration: Any) -> SetPrecision:
        """`to` is a type, or an outcome whose choice `keep` adds to."""
        if isinstance(chosen := getattr(to, "edit", None), SetPrecision):
            return cls(chosen.to, (*chosen.keep, *keep), chosen.calibration) if keep else chosen
        return cls(target_named(to), keep, calibration)

    @property
    def title(self) -> str:
        return f"Convert to {self.to}" + f", keeping {len(self.keep)} in float" * bool(self.keep)

    def explained(self, model: Model) -> tuple[Model, Sequence[Rewrite]]:
        from opscope.engine.precision.conversion import convert

        written = self.known
        if written is None or written.source is not model:
            with own_failures(f"converting the model to {self.to}"):
                written = convert(model, self.to, self.keep, self.calibration)
        return written.model, written.rewrites
