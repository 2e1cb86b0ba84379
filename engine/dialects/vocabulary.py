"""A dialect declared as a table, for formats whose attributes are text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from opscope.engine.dialects.attribute_text import parse_attribute
from opscope.engine.dialects.base import AttributeSpec, Binding, Dialect, OpSpec, ports
from opscope.engine.dialects.sentences import one_of_several
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.ops.core.base import Op


class Layer:
    """A node as a binding reads it. `layer[name]` is an attribute's value, or its default."""

    def __init__(self, node: Node, spec: OpSpec) -> None:
        self.node, self.type, self.version = node, node.type, node.op.version
        self.inputs = node.inputs
        self._attributes = {attribute.name: attribute for attribute in spec.attributes}

    def __contains__(self, name: str) -> bool:
        return self.node.attributes.get(name, "") not in ("", ())

    def __getitem__(self, name: str) -> Any:
        spec = self._attributes[name]
        if name not in self and spec.required:
            raise GraphError(f"the attribute '{name}' is missing")
        value = parse_attribute(spec, self.node.attributes[name]) if name in self else spec.default
        return value == "true" if spec.choices == FLAG else value

    def get(self, name: str, absent: Any) -> Any:
        return self[name] if name in self else absent  # noqa: SIM401

    def input(self, slot: int) -> str:
        return self.inputs[slot] if slot < len(self.inputs) else ""


# Returning a bare operation means that its operands are the node's inputs.
Bind: TypeAlias = Callable[[Layer], Op | Binding]
BindT = TypeVar("BindT", bound=Bind)


class Vocabulary(Dialect):
    def __init__(self, name: str) -> None:
        self.name = name
        self._versions: dict[str, dict[int, tuple[OpSpec, Bind]]] = {}
        self._spellings: dict[str, str] = {}
        self._types_of: dict[Bind, set[str]] = {}

    def operator(
        self, types: str, inputs: str, outputs: str = "y", since: int = 1, **specs: AttributeSpec
    ) -> Callable[[BindT], BindT]:
        """Declares operators; the function's docstring is their help.

        Where a function binds several types, `sentences` has each one's own first sentence.
        Types and ports are separated by spaces. A port ending in ? is optional, in * variadic.
        """
        attributes = tuple(replace(spec, name=name) for name, spec in specs.items())

        def register(function: BindT) -> BindT:
            text = " ".join((function.__doc__ or "").split())
            for op_type in types.split():
                key = OpKey(self.name, "", op_type, since)
                spec = OpSpec(key, ports(inputs), ports(outputs), attributes, text)
                self._versions.setdefault(op_type, {})[since] = spec, function
                self._spellings[op_type.lower()] = op_type
                self._types_of.setdefault(function, set()).add(op_type)
            return function

        return register

    def spelling(self, op_type: str) -> str:
        """The type in its usual letter case."""
        return self._spellings.get(op_type.lower(), op_type)

    def bind(self, node: Node, model: Model) -> Binding:
        if (entry := self._find(node.op)) is None:
            raise UnsupportedError(f"the operator '{node.type}' is unknown")
        spec, function = entry
        for slot, port in enumerate(spec.inputs):
            if not port.optional and not "".join(node.inputs[slot : slot + 1]):
                raise GraphError(f"its input '{port.name}' is not connected")
        if len(node.inputs) > len(spec.inputs) and not any(p.variadic for p in spec.inputs):
            found = len(node.inputs)
            raise GraphError(f"expected at most {len(spec.inputs)} inputs, found {found}")
        bound = function(self.layer(node, spec, model))
        return bound if isinstance(bound, Binding) else Binding(bound, node.inputs)

    def layer(self, node: Node, spec: OpSpec, model: Model) -> Layer:
        return Layer(node, spec)

    def spec(self, key: OpKey, model: Model | None = None) -> OpSpec | None:
        if (entry := self._find(key)) is None:
            return None
        spec, function = entry
        if len(self._types_of[function]) == 1:
            return spec
        return replace(spec, help=one_of_several(key.type, spec.help))

    def operators(self, model: Model) -> list[OpKey]:
        return [found[max(found)][0].key for _, found in sorted(self._versions.items())]

    def _find(self, key: OpKey) -> tuple[OpSpec, Bind] | None:
        versions = self._versions.get(key.type, {})
        if not versions:
            return None
        # An operator that began as an extension keeps its meaning in files older than its set.
        return versions[max((v for v in versions if v <= key.version), default=min(versions))]


FLAG = ("false", "true")
REQUIRED: Any = object()


def _kind(kind: str, absent: Any = None) -> Callable[..., AttributeSpec]:
    def make(default: Any = absent, help: str = "") -> AttributeSpec:
        required = default is REQUIRED
        return AttributeSpec("", kind, None if required else default, required, help=help)

    return make


integer, number, text = _kind("int"), _kind("float"), _kind("string")
integers, numbers, texts = _kind("ints", ()), _kind("floats", ()), _kind("strings", ())


def choice(*choices: str, help: str = "") -> AttributeSpec:
    """The first is the default."""
    return AttributeSpec("", "string", choices[0], choices=choices, help=help)


def flag(default: bool = False, help: str = "") -> AttributeSpec:
    return AttributeSpec("", "string", FLAG[default], choices=FLAG, help=help)
