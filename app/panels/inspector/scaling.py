"""The Inspector's rows for a tensor whose file gives it scales and zero points."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from opscope.app.panels.inspector.provenance import listing
from opscope.app.panels.inspector.values import in_columns
from opscope.engine.editing.scales import SetQuantisation
from opscope.engine.errors import EditError
from opscope.engine.graph.scaling import Scaling

if TYPE_CHECKING:
    from opscope.app.panels.inspector.page import Page

_MOST_LISTED = 4096
_MEANING = "A code stands for (code - zero point) * scale."


def add_scaling(page: Page, name: str, opened: set[str]) -> None:
    scaling = page.graph.quantisation.get(name)
    if scaling is None:
        return
    page.section("Quantisation")
    if scaling.is_per_tensor:
        _add_fields(page, name, scaling)
        return
    page.text(str(scaling))
    if scaling.scales.size <= _MOST_LISTED:
        every = page.fold(f"All {scaling.scales.size} scales", "all_scales", opened)
        every.wide(listing("scales", in_columns(scaling.scales, 2)))


def _add_fields(page: Page, name: str, scaling: Scaling) -> None:
    shown = {"Scale": str(scaling.scale), "Zero point": str(scaling.zero_point)}

    def commit(caption: str) -> Callable[[str], None]:
        def edit(text: str) -> SetQuantisation:
            scale, zero_point = map(_number, (shown | {caption: text}).values())
            return SetQuantisation(name, (scale,), (zero_point,))

        return lambda text: page.edit(lambda: edit(text))

    for caption, text in shown.items():
        page.row(caption, page.field(caption.lower(), text, commit(caption)), tip=_MEANING)
    low, high = scaling.real_values(np.array(scaling.limits))
    page.row("Range", f"{low:.4g} to {high:.4g}", tip="What its lowest and highest code stand for")


def _number(text: str) -> Any:
    try:
        value = float(text)
    except ValueError:
        raise EditError(f"'{text}' is not a number") from None
    return int(value) if value.is_integer() else value
