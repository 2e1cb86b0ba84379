"""LiteRT. Its levels are its three sets of kernels: the reference, the built-in and XNNPACK."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from opscope.engine.compare.runtimes.record import Answer, ProviderError, Request, Runtime

_RESOLVERS = {
    "disabled": "BUILTIN_REF",
    "basic": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "all": "AUTO",
}
_KERNELS = "Its level 'disabled' is the reference kernels, and its default, 'all', is XNNPACK."
_OUTPUTS_FIELD = 8  # where a subgraph's table lists it
_ARGMAX_POOL = "MaxPoolingWithArgmax2D"
_PACKAGE = "ai-edge-litert"


def _run(request: Request) -> Answer:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType
    from ai_edge_litert.schema_py_generated import TensorType

    from opscope.engine.formats.tflite.read import read_tflite

    if request.provider.upper() not in ("", "CPU"):
        raise ProviderError(f"has no provider '{request.provider}' here, only CPU")
    model = read_tflite(request.model)
    graph = model.source.entries.get(request.signature, model.graph)
    origin, unreadable = graph.origin, (TensorType.RESOURCE, TensorType.VARIANT, TensorType.INT4)
    places = {name: index for index, name in enumerate(origin.names)}
    # XNNPACK keeps these places in a form of its own.
    private = {x for n in graph.nodes.values() if n.type == _ARGMAX_POOL for x in n.outputs[1:]}
    wanted = {
        name: places[name]
        for name in (*graph.outputs, *(x for x in request.exposed if x not in private))
        if name in places and origin.table.tensors[places[name]].type not in unreadable
    }
    data = model.source.data
    if request.exposed:
        data = _with_outputs(data, origin.position, list(wanted.values()))
    kernels = getattr(OpResolverType, _RESOLVERS[request.level or "all"])
    peer = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    feeds = {places[name]: value for name, value in request.feeds.items()}
    if origin.position:
        runner = peer.get_signature_runner(origin.entry)
        runner(**{name: feeds[x["index"]] for name, x in runner.get_input_details().items()})
    else:
        _invoke(peer, feeds)
    tensors = {name: np.asarray(peer.get_tensor(i, origin.position)) for name, i in wanted.items()}
    return Answer(version(_PACKAGE), "CPU", notes=[_KERNELS], tensors=tensors)


def _invoke(peer: Any, feeds: dict[int, Any]) -> None:
    for entry in peer.get_input_details():
        if tuple(entry["shape"]) != (shape := feeds[entry["index"]].shape):
            peer.resize_tensor_input(entry["index"], shape)
    peer.allocate_tensors()
    for index, value in feeds.items():
        peer.set_tensor(index, value)
    peer.invoke()


def _with_outputs(data: bytes, subgraph: int, outputs: Sequence[int]) -> bytes:
    """The new list goes at the file's end, so nothing moves. XNNPACK writes only what is listed."""
    from ai_edge_litert.schema_py_generated import Model

    table = Model.GetRootAs(data).Subgraphs(subgraph)._tab
    field = table.Pos + table.Offset(_OUTPUTS_FIELD)
    changed = bytearray(data) + bytes(-len(data) % 4)
    struct.pack_into("<I", changed, field, len(changed) - field)
    return bytes(changed + struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs))


RUNTIME = Runtime(
    name="litert",
    title="LiteRT",
    module="ai_edge_litert",
    package=_PACKAGE,
    levels=tuple(_RESOLVERS),
    run=_run,
    exposes_as_deployed=True,
)
