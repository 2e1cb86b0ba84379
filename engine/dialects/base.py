"""What a file format's vocabulary provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.graph.tensor import Tensor, new_token
from opscope.engine.ops.core.base import Op

# A tensor's name, "" for an operand that is left out, or a literal made from an attribute.
Operand: TypeAlias = str | Tensor


class Binding:
    """The operation that a node stands for, and its operands in the operation's order."""

    __slots__ = ("fallback", "op", "operands", "token")

    def __init__(self, op: Op, operands: Sequence[Operand], fallback: bool = False) -> None:
        self.op, self.operands = op, tuple(operands)
        self.fallback = fallback  # it runs on `onnx.reference`
        self.token = new_token()


@dataclass(frozen=True)
class AttributeSpec:
    """`kind` is int, float, string, tensor or graph, or one of those with an s."""

    name: str
    kind: str
    default: Any = None
    required: bool = False
    choices: tuple[Any, ...] = ()
    help: str = ""


@dataclass(frozen=True)
class PortSpec:
    name: str
    optional: bool = False
    variadic: bool = False


def ports(names: str) -> tuple[PortSpec, ...]:
    """From "x bias? rest*": ? marks a port that may be left out, and * one that repeats."""
    return tuple(PortSpec(word.rstrip("?*"), "?" in word, "*" in word) for word in names.split())


@dataclass(frozen=True)
class OpSpec:
    """What the palette and the inspector show of an operator."""

    key: OpKey
    inputs: tuple[PortSpec, ...]
    outputs: tuple[PortSpec, ...]
    attributes: tuple[AttributeSpec, ...] = ()
    help: str = ""


class Dialect(ABC):
    # Setting one of these on a node sets it on every node of the graph that has it.
    shared_attributes: frozenset[str] = frozenset()
    # The model's `opsets` give each node its version. Otherwise each node states its own.
    versions_by_opset = False
    # An output cannot be just another name for a tensor, so edits put an Identity before it.
    outputs_need_identity = False
    # A float32 constant stays so when it is given other floats, whichever the file holds.
    keeps_float32 = True
    # Attaching an array to a buffer may change the layout that its nodes state.
    resizable_buffers = False
    # The types of the nodes whose subgraphs an edit can give one more output.
    extensible_holders: frozenset[str] = frozenset()
    # Quantisation is stated on tensors, in `Graph.quantisation`.
    scales_tensors = False

    @abstractmethod
    def bind(self, node: Node, model: Model) -> Binding:
        """Raises `UnsupportedError` for an unknown operator and `GraphError` for a malformed one.

        It may read the model's functions, opsets and `context`, and nothing else of it: bindings
        are reused by later revisions.
        """

    def context(self, model: Model) -> object:
        """What else of a model its bindings read. All are made anew when it compares unequal."""
        return None

    def completed(self, before: Graph, graph: Graph) -> Graph:
        """An edited graph, with what the format must state about its new tensors."""
        return graph

    @abstractmethod
    def spec(self, key: OpKey, model: Model) -> OpSpec | None:
        """None for an unknown operator."""

    @abstractmethod
    def operators(self, model: Model) -> list[OpKey]:
        """The operators that can be added to this model."""

    def lists_every_attribute(self, key: OpKey) -> bool:
        """Whether an attribute that the operator's spec lacks is a mistake."""
        return False

    def takes_one_attribute(self, key: OpKey) -> bool:
        """Whether the operator's attributes exclude each other."""
        return False

    def violation(self, node: Node, dtype_of: Callable[[str], Any]) -> str:
        """Why the format forbids a node that could be computed; empty if it does not."""
        return ""

    def attribute_fault(self, node: Node) -> str:
        """How its attributes break the operator's definition; empty if they do not."""
        return ""

    def input_fault(self, node: Node, inputs: Sequence[Fact | None]) -> str:
        """Likewise for its inputs. Both are asked only after an unexpected exception."""
        for name, fact in zip(node.inputs, inputs, strict=True):
            if fact and fact.layout.container:
                return f"expected a tensor, but '{name}' is a {fact.layout.container}"
            if fact and fact.dtype == object:
                return f"expected numbers, but '{name}' holds text"
        return ""
