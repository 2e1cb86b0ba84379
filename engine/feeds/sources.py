"""Where each input's value comes from. The window imports this as it starts: keep it light."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from opscope.engine.feeds.picture_options import ImageOptions

if TYPE_CHECKING:
    from opscope.engine.graph.model import Model

SAMPLE = "seeded sample data"


class Source(NamedTuple):
    """The file that feeds an input."""

    path: Path
    images: ImageOptions = ImageOptions()

    def to_json(self) -> dict[str, Any]:
        """As `opscope-state` 1 stores it."""
        return {"path": str(self.path), **asdict(self.images)}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Source:
        options = dict(entry)
        return cls(Path(options.pop("path")), ImageOptions(**options))


@dataclass(frozen=True)
class FeedPlan:
    """An input takes the first of these that has a value for it, or else sample data.

    `arrays` and `defaults` are each an `.npz` or a folder of ONNX test data. Nobody asked for the
    `defaults`, so they are passed over if they are missing or do not fit.
    """

    sources: Mapping[str, Source] = field(default_factory=dict)
    arrays: Path | None = None
    defaults: Path | None = None

    @classmethod
    def remembered(cls, model: Model, path: Path | None, sources: Mapping[str, Source]) -> FeedPlan:
        """The sources whose inputs edits have left, over the arrays beside the model's file."""
        kept = {name: source for name, source in sources.items() if name in model.graph.inputs}
        return cls(kept, defaults=path and defaults_file(path))


def defaults_file(model: Path) -> Path:
    return model.with_suffix(".inputs.npz")
