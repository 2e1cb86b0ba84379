"""Says where the nodes of a comparison came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opscope.engine.graph.node import Node
from opscope.engine.provenance.modules import caption, shared_lineage
from opscope.engine.provenance.scopes import Lineage
from opscope.engine.provenance.source import Source, source_of, written_at

_MOST_NAMED = 3


class Provenance(NamedTuple):
    module: str
    class_name: str
    source: Source | None

    def to_json(self) -> dict[str, Any]:
        return {
            "module": self.module or None,
            "class": self.class_name or None,
            "source": self.source and dict(self.source),
        }


def provenance_of(node: Node, lineages: Mapping[int, Lineage]) -> Provenance:
    if lineage := lineages.get(node.id):
        return Provenance(lineage[-1].name, lineage[-1].class_name, source_of(node))
    return Provenance("", "", source_of(node))


def provenance_sentences(nodes: Sequence[Node], lineages: Mapping[int, Lineage]) -> list[str]:
    """Many modules or lines would say nothing, so then only the module around them all is named."""
    known = [x for node in nodes if (x := lineages.get(node.id)) and x[-1].is_pytorch]
    if len({lineage[-1] for lineage in known}) > _MOST_NAMED:
        known = [shared_lineage(known)]
    modules = dict.fromkeys(filter(None, (caption(x[-1]) for x in known if x)))
    said = [f"Module: {', '.join(modules)}."] if modules else []
    own = dict.fromkeys(str(x) for x in map(source_of, nodes) if x)
    inner = dict.fromkeys(str(x) for x in map(written_at, nodes) if x and str(x) not in own)
    for title, lines in (("Source", own), ("In a library", inner)):
        said += [f"{title}: {line}" for line in lines if len(lines) <= _MOST_NAMED]
    return said
