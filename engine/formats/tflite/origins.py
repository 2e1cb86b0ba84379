"""Where in the file each part of a model came from. The tables are the schema's objects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.engine.graph.graph import Graph


class MalformedError(Exception):
    """What is wrong with the file."""


class TensorOrigin(NamedTuple):
    subgraph: int
    position: int
    table: Any


class OperatorOrigin(NamedTuple):
    """`attributes` are the node's as it was read."""

    subgraph: int
    position: int
    table: Any
    attributes: Mapping[str, Any]


@dataclass(eq=False)
class GraphOrigin:
    """`names` has the name that each tensor goes by, in the file's order, used or not.

    A subgraph that two operators call is read twice, into graphs with different names.
    """

    position: int
    table: Any
    names: list[str]
    entry: str = ""  # for an entry graph, its signature's key, or else its own name
    graph: Graph = field(default_factory=Graph)  # as it was read


class TfliteSource(NamedTuple):
    """`root` is the schema's `ModelT`, whose arrays are views of `data`. Do not change it."""

    data: bytes
    root: Any
    entries: Mapping[str, Graph]  # as they were read
