"""Attribute values as IR files spell them."""

from __future__ import annotations

from typing import Any

from opscope.engine.dialects.base import AttributeSpec
from opscope.engine.errors import GraphError

_WANTED = {"int": "a whole number", "float": "a number", "string": "text"}


def parse_attribute(spec: AttributeSpec, value: Any) -> Any:
    """The value in the spec's kind, be it text from a file or already a number or a list."""
    kind, written = spec.kind.removesuffix("s"), attribute_text(value).strip()
    try:
        if kind == spec.kind:
            return _item(spec, kind, written)
        items = (item.strip() for item in written.split(","))
        return tuple(_item(spec, kind, item) for item in items if item)
    except (ValueError, OverflowError):
        wanted = _WANTED[kind] if kind == spec.kind else f"a list, each item {_WANTED[kind]},"
        wanted = f"one of {', '.join(spec.choices)}" if spec.choices else wanted
        raise GraphError(f"expected {wanted} as '{spec.name}', found '{written}'") from None


def attribute_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(attribute_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _item(spec: AttributeSpec, kind: str, written: str) -> Any:
    if kind == "float":
        return float(written)
    if kind == "int":
        return _whole(written)
    if not spec.choices:
        return written
    for option in spec.choices:
        if option.lower() == written.lower():
            return option
    if "true" in spec.choices:
        return "true" if _whole(written) else "false"
    raise ValueError(written)


def _whole(written: str) -> int:
    if written.lstrip("+-").isdecimal() and len(written) < 21:
        return int(written)
    if not (value := float(written)).is_integer() or abs(value) > 2**63:
        raise ValueError(written)
    return int(value)
