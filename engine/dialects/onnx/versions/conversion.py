"""What the rest of the engine asks of this package."""

from __future__ import annotations

import onnx

from opscope.engine.dialects.onnx.specs import schema_of
from opscope.engine.dialects.onnx.versions import formulas, resampling  # noqa: F401  (their rules)
from opscope.engine.dialects.onnx.versions.site import Site, Surroundings
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.node import Node

OLDEST, NEWEST = 7, onnx.defs.onnx_opset_version()
OLDEST_SOURCE = 6


def converted(node: Node, target: int, around: Surroundings) -> Site:
    """Raises `UnsupportedError`, with the reason, if the opset cannot say what the node does."""
    if not OLDEST_SOURCE <= node.op.version <= NEWEST:
        raise UnsupportedError(f"only nodes of opsets {OLDEST_SOURCE} to {NEWEST} are converted")
    site = Site(around, target, node.label)
    site.convert(node)
    return site


def changes_between(node: Node, target: int) -> bool:
    """Whether the two opsets define its operator differently."""
    old, new = (schema_of(node.op._replace(version=v)) for v in (node.op.version, target))
    return (old and old.since_version) != (new and new.since_version)
