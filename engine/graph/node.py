"""One operator of a graph, as its file spells it."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from opscope.engine.graph.layout import NO_PADDING, Padding
from opscope.engine.graph.tensor import new_token

if TYPE_CHECKING:
    from opscope.engine.graph.graph import Graph

DOC_STRING = "doc_string"
NO_METADATA: Mapping[str, str] = MappingProxyType({})


class OpKey(NamedTuple):
    """`dialect` is the file format's vocabulary; `domain` and `version` name a set within it."""

    dialect: str
    domain: str
    type: str
    version: int


class AttributeReference(NamedTuple):
    """In a function's body: the value that the caller gives to its attribute `name`."""

    name: str


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """Change one with `dataclasses.replace`; nodes compare by identity.

    `id` is unique in the process and survives edits, and `token` is new for each edited copy.
    `name` is what the file says, and `label` what the node goes by: the name if it is unique,
    otherwise `TYPE#INDEX`. Inputs and outputs are tensor names, "" for one that is left out.
    Attribute values are int, float, str, bytes, `Tensor`, `AttributeReference` or tuples of them.
    `origin` is the reader's own record of the node, which its writer patches. `metadata` is what
    else the file says of it, with its doc string under `DOC_STRING`.
    """

    op: OpKey
    name: str
    label: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    subgraphs: Mapping[str, Graph] = field(default_factory=dict)
    origin: Any = None
    output_padding: Padding = NO_PADDING
    memory_dependencies: Set[str] = frozenset()  # nodes it must not share a buffer with
    metadata: Mapping[str, str] = field(default_factory=lambda: NO_METADATA)
    id: int = field(default_factory=new_token)
    token: int = field(default_factory=new_token, init=False)

    @property
    def type(self) -> str:
        return self.op.type

    @property
    def captures(self) -> tuple[str, ...]:
        """The tensors of enclosing graphs that its subgraphs read."""
        return tuple(dict.fromkeys(n for g in self.subgraphs.values() for n in g.free_names))

    @property
    def reads(self) -> tuple[str, ...]:
        """Everything it depends on: its inputs in slot order, then its captures."""
        return self.inputs + self.captures if self.subgraphs else self.inputs

    def __repr__(self) -> str:
        return f"Node({self.label!r}: {self.type}{self.inputs} -> {self.outputs})"
