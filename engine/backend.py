"""Opscope as an ONNX backend. The module itself can be handed to `onnx.backend.test`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from opscope.engine.errors import FeedError, UnsupportedError
from opscope.engine.formats.onnx.read import model_from_proto
from opscope.engine.session import Session
from opscope.engine.workspace import Workspace

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _PreparedModel(base.BackendRep):
    def __init__(self, proto: onnx.ModelProto, fallback: bool) -> None:
        own = onnx.ModelProto()
        own.CopyFrom(proto)  # constants are read on first use, and the caller may edit theirs
        model = model_from_proto(own)
        self._graph, self._fallback = model.graph, fallback
        self._workspace = Workspace(Session(model))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping, a list in the model's order, or the only input's array.

        The outputs can be indexed by position or by name.
        """
        results = self._workspace.run(self._feeds(inputs), fallback=self._fallback)
        names = self._graph.outputs
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))

    def _feeds(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        values = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
        for names in (self._graph.required_inputs, self._graph.inputs):
            if len(names) == len(values):
                return dict(zip(names, values, strict=True))
        raise FeedError(f"expected {len(self._graph.required_inputs)} inputs, found {len(values)}")


class Backend(base.Backend):
    """Runs models on the CPU. `fallback=False` forbids `onnx.reference`."""

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", fallback: bool = True, **kwargs: Any
    ) -> base.BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(f"Opscope runs on the CPU, not on '{device}'")
        return _PreparedModel(model, fallback)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """At `opset_version`, by default the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=False))
        sources, results = (
            [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name]
            for names in (node.input, node.output)
        )
        known = onnx.defs.has(node.op_type, node.domain)
        newest = onnx.defs.get_schema(node.op_type, node.domain).since_version if known else 1
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))
        graph = helper.make_graph([node], node.op_type, sources, results)
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, inputs, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
