"""Fills in a template. Whatever it is given stays text, except the drawing of the graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from opscope.engine.runtime.export import replacing


class GraphPicture(NamedTuple):
    """The canvas's SVG export and its legend: the colours of `ramp` run from `low` to `high`."""

    svg: str
    title: str = ""
    low: str = ""
    high: str = ""
    ramp: Sequence[str] = ()

    @property
    def element(self) -> str:
        """Without the XML declaration, which has no place inside a page."""
        return self.svg[self.svg.index("<svg") :]


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def write_page(
    path: Path,
    template: str,
    title: str,
    settings: Mapping[str, str],
    graph: GraphPicture | None = None,
    **values: Any,
) -> None:
    """`template` extends `page.html`, and fills its blocks `answer`, `evidence` and `figures`."""
    page = _environment().get_template(template)
    text = page.render(
        title=title, settings=settings, graph=graph, version=version("opscope"), **values
    )
    with replacing(path) as partial:
        partial.write_text(text, "utf-8", "replace")
