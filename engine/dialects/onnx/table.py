"""The table of ONNX spellings: for each domain and type, a function for each first version."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from opscope.engine.dialects.base import Binding, Operand, OpSpec
from opscope.engine.errors import GraphError
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Op

# Returning a bare operation means that its operands are the node's inputs.
Bind: TypeAlias = Callable[[Node], Op | Binding]
BindT = TypeVar("BindT", bound=Bind)

BINDINGS: dict[tuple[str, str], dict[int, Bind]] = {}
EXTRA_SPECS: dict[tuple[str, str], OpSpec] = {}  # for operators that `onnx.defs` does not know
# The other families take as long again to import, and wait until an operator is not among these.
COMMON_FAMILIES = (
    "constant", "control", "elementwise", "indexing", "linear", "normalize", "reductions",
    "resize", "shaping",
)  # fmt: skip


def load_families(names: Iterable[str]) -> None:
    for name in names:
        importlib.import_module(f"{__package__}.{name}")


@cache
def load_every_family() -> None:
    """Call it before going through `BINDINGS` or `EXTRA_SPECS`."""
    load_families(module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))


def binds(*types: str, since: int = 1, domain: str = "") -> Callable[[BindT], BindT]:
    def register(function: BindT) -> BindT:
        for op_type in types:
            BINDINGS.setdefault((domain, op_type), {})[since] = function
        return function

    return register


def find(key: OpKey) -> Bind | None:
    if _loaded(key) is None:
        load_every_family()
    return _loaded(key)


def _loaded(key: OpKey) -> Bind | None:
    versions = BINDINGS.get((key.domain, key.type), {})
    since = max((version for version in versions if version <= key.version), default=None)
    return None if since is None else versions[since]


def required(node: Node, name: str) -> Any:
    if name not in node.attributes:
        raise GraphError(f"the attribute '{name}' is missing")
    return node.attributes[name]


def literal(node: Node, name: str, dtype: Any = np.int64) -> Operand:
    """An attribute that later versions turned into an input, as that operand."""
    return Tensor.of(node.attributes[name], dtype) if name in node.attributes else ""
