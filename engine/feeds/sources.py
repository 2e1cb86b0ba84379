"""Where each input's value comes from. The window imports this as it starts: keep it light."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from opscope.engine.errors import FeedError
from opscope.engine.feeds.picture_options import ImageOptions

if TYPE_CHECKING:
    from opscope.engine.graph.model import Model

SAMPLE = "seeded sample data"
_SMALLEST_FAMILY = 4
_STORED: dict[str, Any] = {"values": dict, "text": str, "carry": dict}
_STORED |= dict.fromkeys(("steps", "chunk", "hop", "rate"), int)


class Source(NamedTuple):
    """The file that feeds an input, or a folder with a file for each run."""

    path: Path
    images: ImageOptions = ImageOptions()

    def to_json(self) -> dict[str, Any]:
        """As `opscope-state` 1 stores it."""
        options = {name: value for name, value in asdict(self.images).items() if value != ()}
        return {"path": str(self.path), **options}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Source:
        options: dict[str, Any] = {
            n: tuple(x) if isinstance(x, list) else x for n, x in entry.items()
        }
        return cls(Path(options.pop("path")), ImageOptions(**options))


@dataclass(frozen=True)
class FeedPlan:
    """An input takes its typed `values`, its source, the `text`, the `arrays` or the `defaults`.

    Failing all of those, in that order, it is made up. `arrays` and `defaults` are each an `.npz`
    or a folder of ONNX test data. Nobody asked for the `defaults`, so they are passed over if they
    are missing or do not fit.

    The numbers are those of the command line's options, with 0 for one that is not given. `carry`
    maps outputs to inputs, beyond the evident pairs; with None, not even those are carried.
    """

    sources: Mapping[str, Source] = field(default_factory=dict)
    arrays: Path | None = None
    defaults: Path | None = None
    values: Mapping[str, str] = field(default_factory=dict)
    text: str | None = None
    tokenizer: Path | None = None
    steps: int = 0
    chunk: int = 0
    hop: int = 0
    rate: int = 0
    carry: Mapping[str, str] | None = field(default_factory=dict)
    model_path: Path | None = None  # a tokenizer is looked for beside it
    given: Mapping[str, Any] = field(default_factory=dict)  # a script's arrays, over the text

    def __post_init__(self) -> None:
        if self.hop and not self.chunk:
            raise FeedError("a hop is the distance between chunks, so give their size too")

    @property
    def generates(self) -> bool:
        return self.text is not None and self.steps > 0

    @property
    def is_many(self) -> bool:
        has_folder = any(source.path.is_dir() for source in self.sources.values())
        return self.generates or self.steps > 1 or self.chunk > 0 or has_folder

    def with_source(self, name: str, source: Source | None) -> FeedPlan:
        """The input takes this source, or none, in place of what it had."""
        sources = {other: kept for other, kept in self.sources.items() if other != name}
        values = {other: kept for other, kept in self.values.items() if other != name}
        plan = replace(self, sources=sources | ({name: source} if source else {}), values=values)
        return plan if plan.sources else replace(plan, chunk=0, hop=0, rate=0)

    def to_json(self) -> dict[str, Any]:
        """What `opscope-state` 1 stores beside the sources."""
        stored = {name: getattr(self, name) for name in _STORED}
        return stored | {"tokenizer": self.tokenizer and str(self.tokenizer)}

    def with_json(self, stored: Mapping[str, Any]) -> FeedPlan:
        changes = {
            n: stored[n] if stored[n] is None and kind in (str, dict) else kind(stored[n])
            for n, kind in _STORED.items()
            if n in stored
        }
        tokenizer = stored.get("tokenizer")
        return replace(self, **changes, tokenizer=Path(tokenizer) if tokenizer else None)

    def suited_to(self, model: Model, path: Path | None) -> FeedPlan:
        """What edits have left a use for, over the arrays beside the model's file."""
        inputs, outputs = model.graph.inputs, model.graph.outputs
        return replace(
            self,
            sources={name: source for name, source in self.sources.items() if name in inputs},
            values={name: text for name, text in self.values.items() if name in inputs},
            given={name: array for name, array in self.given.items() if name in inputs},
            carry=self.carry
            and {o: n for o, n in self.carry.items() if o in outputs and n in inputs},
            defaults=path and defaults_file(path),
            model_path=path,
        )


def families(names: Iterable[str]) -> dict[str, list[str]]:
    """Names that differ only from a number on, as a cache's do, under a title such as `past.*`."""
    groups = defaultdict(list)
    for name in names:
        groups[re.sub(r"\d.*", "*", name)].append(name)
    found: dict[str, list[str]] = {}
    for title, members in groups.items():
        is_family = len(members) >= _SMALLEST_FAMILY
        found |= {title: members} if is_family else {name: [name] for name in members}
    return found


def listed(names: Iterable[str]) -> str:
    return ", ".join(
        f"'{title}'" if len(members) == 1 else f"all {len(members)} of '{title}'"
        for title, members in families(names).items()
    )


def defaults_file(model: Path) -> Path:
    return model.with_suffix(".inputs.npz")
