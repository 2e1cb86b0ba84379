"""The two vocabularies: `MODERN` for IR 10 and 11, and `LEGACY` for versions 2 to 7."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from opscope.engine.dialects import ir
from opscope.engine.dialects.base import AttributeSpec
from opscope.engine.dialects.ir.element_types import ELEMENT_TYPES, type_named
from opscope.engine.dialects.vocabulary import BindT, Layer, Vocabulary
from opscope.engine.errors import UnsupportedError
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.elementwise.arithmetic import Casting


class _Declare(Protocol):
    """`Vocabulary.operator`, typed loosely enough to take tables of attributes as keywords."""

    def __call__(self, *args: Any, **kwargs: Any) -> Callable[[BindT], BindT]: ...


MODERN, LEGACY = Vocabulary("openvino"), Vocabulary("legacy")
modern: _Declare = MODERN.operator
legacy: _Declare = LEGACY.operator


def both(*args: Any, **kwargs: Any) -> Callable[[BindT], BindT]:
    return lambda function: modern(*args, **kwargs)(legacy(*args, **kwargs)(function))


def declare_all() -> None:
    for module in pkgutil.iter_modules(ir.__path__):
        importlib.import_module(f"{ir.__name__}.{module.name}")


def is_legacy(layer: Layer) -> bool:
    return layer.node.op.dialect == LEGACY.name


def element_type(default: str | None = None) -> AttributeSpec:
    names = tuple(kind.name for kind in ELEMENT_TYPES)
    return AttributeSpec("", "string", default, default is None, names)


def dtype_in(layer: Layer, name: str) -> np.dtype[Any]:
    written = str(layer.node.attributes.get(name) or layer[name])
    if (kind := type_named(written)) is None:
        raise UnsupportedError(f"the element type '{written}' is not implemented")
    if kind.name in ("nf4", "u3", "u6"):
        raise UnsupportedError(f"the element type '{written}' is implemented only for constants")
    return kind.computed


def with_indices(layer: Layer, op: Op, *slots: int) -> Op:
    """Legacy files hold axes and indices as floats."""
    return Casting(op, slots) if is_legacy(layer) else op
