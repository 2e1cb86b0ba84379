"""What the Inputs panel shows of the first run's feeds. A worker calls these."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from opscope.engine.errors import OpscopeError
from opscope.engine.feeds.beside import find_beside
from opscope.engine.feeds.picture_options import options_beside
from opscope.engine.feeds.sources import FeedPlan, Source
from opscope.engine.graph.dims import format_shape

if TYPE_CHECKING:
    from PySide6.QtGui import QImage

    from opscope.engine.graph.model import Model

MOST_TYPED = 32


class Preview(NamedTuple):
    """`values` spells out a small feed, as a user would type it."""

    text: str = ""
    picture: QImage | None = None
    values: str = ""


@dataclass(frozen=True)
class Previews:
    """`kinds` says of each source whether it holds an "image", a "sound" or arrays."""

    inputs: Mapping[str, Preview] = field(default_factory=dict)
    kinds: Mapping[str, str] = field(default_factory=dict)
    carry: Mapping[str, str] = field(default_factory=dict)
    count: int = 1
    tokenizer: Path | None = None
    notes: tuple[str, ...] = ()
    error: str = ""


def previews_of(model: Model, plan: FeedPlan) -> Previews:
    # Imported late: they load numba, which would delay the start.
    from opscope.app.viewer.thumbnail import thumbnail
    from opscope.engine.feeds.files import kind_within
    from opscope.engine.feeds.series import open_runs

    found = Previews(tokenizer=plan.tokenizer or find_beside(plan.model_path, "tokenizer.json"))
    try:
        found = replace(found, kinds={n: kind_within(s.path) for n, s in plan.sources.items()})
        runs = open_runs(model, plan)
        feeding = runs.first().feeding
    except OpscopeError as error:
        inputs = {name: Preview(source.path.name) for name, source in plan.sources.items()}
        return replace(found, inputs=inputs, error=str(error))
    inputs = {}
    for name, value in feeding.feeds.items():
        text, shape = feeding.origins[name], getattr(value, "shape", None)
        source, is_default = plan.sources.get(name), text == str(plan.defaults)
        if is_default or name in feeding.files or text in map(str, feeding.files.values()):
            text = Path(text).name
        if source and source.path.is_dir():
            text = f"{source.path.name}/, from {text} on"
        if shape is not None and shape != model.graph.inputs[name].shape and 0 not in shape:
            text += f", {'size ' * (len(shape) == 1)}{format_shape(shape)}"
        is_small = shape is not None and value.size <= MOST_TYPED
        picture = thumbnail(value) if (source or is_default) and not is_small else None
        inputs[name] = Preview(text, picture, ", ".join(map(str, value.flat)) if is_small else "")
    notes = tuple(runs.remarks)
    return replace(found, inputs=inputs, carry=runs.carry, count=runs.count, notes=notes)


def fed_from(model: Model, plan: FeedPlan, name: str, path: Path) -> FeedPlan:
    """The plan with this file or folder. An `.npz` feeds every input that it has an array for.

    A recording that is too long for its input is cut into chunks. What does not fit raises.
    """
    from opscope.engine.feeds.files import array_names, kind_within
    from opscope.engine.feeds.series import open_runs

    held = [] if path.is_dir() else array_names(path)
    names, kind = [each for each in held if each in model.graph.inputs] or [name], kind_within(path)
    before = plan.sources.get(name)
    images = (
        before.images if before else options_beside(plan.model_path if kind == "image" else None)
    )
    sources = dict.fromkeys(names, Source(path, images))
    if kind == "sound":
        fixed = [dim for dim in model.graph.inputs[name].shape or () if isinstance(dim, int)]
        if max(fixed, default=0) > 8 and plan.chunk != max(fixed):  # fewer would be channels
            plan = replace(plan, chunk=max(fixed), hop=0)
    chunk = plan.chunk if kind == "sound" else 0
    open_runs(model, FeedPlan(sources, chunk=chunk, rate=plan.rate)).first()
    for each, source in sources.items():
        plan = plan.with_source(each, source)
    return plan
