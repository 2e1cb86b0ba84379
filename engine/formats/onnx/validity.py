"""What a file must have for ONNX's checker, and so for runtimes, to accept it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx

from opscope.engine.errors import UnsupportedError
from opscope.engine.formats.files.chunks import Chunks, Extent

# The IR version that brought in each element type, by the type's number.
_TYPE_VERSIONS = {16: 4, 17: 9, 18: 9, 19: 9, 20: 9, 21: 10, 22: 10, 23: 11, 24: 12, 25: 13, 26: 13}
_FREE_CONSTANTS = 4  # before it every constant is an input too, which a subgraph's cannot be


def raise_ir_version(proto: onnx.ModelProto, source: onnx.ModelProto) -> None:
    """To what the edits need. What the file already held is the file's own affair."""
    needed = _needed_version(proto)
    if needed > proto.ir_version and needed > _needed_version(source):
        if proto.ir_version < _FREE_CONSTANTS:  # now an input with a constant could be fed
            constants = {tensor.name for tensor in proto.graph.initializer}
            for index in reversed(range(len(proto.graph.input))):
                if proto.graph.input[index].name in constants:
                    del proto.graph.input[index]
        proto.ir_version = needed


def _needed_version(proto: onnx.ModelProto) -> int:
    needed, graphs = 0, [proto.graph]
    for function in proto.functions:
        needed = max([needed, *(_TYPE_VERSIONS.get(x, 0) for x in _types(function.node, graphs))])
    for graph in graphs:
        types = {tensor.data_type for tensor in graph.initializer}
        infos = (*graph.input, *graph.output, *graph.value_info)
        types.update((x.type.tensor_type.elem_type for x in infos), _types(graph.node, graphs))
        needed = max([needed, *(_TYPE_VERSIONS.get(number, 0) for number in types)])
        free = {x.name for x in graph.initializer} - {x.name for x in graph.input}
        if free and graph is not graphs[0]:
            needed = max(needed, _FREE_CONSTANTS)
    return needed


def _types(nodes: Iterable[onnx.NodeProto], graphs: list[onnx.GraphProto]) -> Iterator[int]:
    """The element types in the nodes' attributes. Their subgraphs join `graphs`."""
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                graphs.append(attribute.g)
            elif attribute.type == attribute.TENSOR:
                yield attribute.t.data_type
            elif attribute.name in ("to", "dtype", "output_dtype") and not node.domain:
                yield attribute.i


def check_standard(chunks: Chunks) -> None:
    """ONNX's full check, on a file that is not yet written. It cannot read weights files."""
    data = b"".join(x.read(x.offset, x.length) if isinstance(x, Extent) else x for x in chunks)
    proto = onnx.ModelProto.FromString(data)
    del data
    graph = proto.graph
    inputs = {info.name for info in graph.input}
    for index in reversed(range(len(graph.initializer))):
        if (tensor := graph.initializer[index]).data_location == tensor.EXTERNAL:
            if tensor.name not in inputs:
                info = onnx.helper.make_tensor_value_info("", tensor.data_type, list(tensor.dims))
                graph.input.add(name=tensor.name, type=info.type)
            del graph.initializer[index]
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        if "should be stored in" not in str(error):  # the weights file of an inner constant
            cause = " ".join(str(error).split())
            raise UnsupportedError(f"the export would not pass ONNX's check: {cause}") from error
