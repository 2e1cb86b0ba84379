"""Builds small .tflite files, and holds Opscope against LiteRT's reference kernels on them."""

import itertools
from dataclasses import dataclass, field

import flatbuffers
import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from opscope.engine import Workspace
from opscope.engine.dialects.tflite.options import DTYPES, options_of

TYPES = {dtype: getattr(schema.TensorType, name) for name, dtype in DTYPES.items()}
INT4 = np.dtype(ml_dtypes.int4)


@dataclass(eq=False)
class T:
    """A tensor. One with `values` is fed them or, unless it is `fed`, holds them."""

    dtype: object = "f4"
    values: object = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    fed: bool = False
    shape: tuple = ()
    fields: dict = field(default_factory=dict)  # of the schema's table

    def like(self):
        """A result on the same scale."""
        return T(self.dtype, scale=self.scale, zero=self.zero)


def constant(values, dtype="i4", **more):
    return T(dtype, np.array(values, dtype), **more)


def fed(values, dtype="f4", **more):
    return constant(values, dtype, fed=True, **more)


def draw(rng, dtype, shape, fed=True, reach=4.0, symmetric=False):
    """Random values within about `reach` of 0; as codes, with a random scale and zero point."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return T(dtype, rng.uniform(-reach, reach, shape).astype(dtype), fed=fed)
    info = ml_dtypes.iinfo(dtype)
    tensor = result(rng, dtype, reach, symmetric)
    tensor.values = rng.integers(info.min + symmetric, info.max + 1, shape).astype(dtype)
    tensor.fed = fed
    return tensor


def result(rng, dtype, reach=4.0, symmetric=False):
    dtype = np.dtype(dtype)
    if dtype.kind in "fb":
        return T(dtype)
    info = ml_dtypes.iinfo(dtype)
    middle = (info.min + info.max + 1) // 2
    zero = middle if symmetric or dtype.itemsize > 1 else middle + int(rng.integers(-60, 60))
    return T(dtype, scale=reach * rng.uniform(0.7, 1.4) / (info.max - middle), zero=zero)


def grid(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


class File:
    def __init__(self):
        self.root = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], signatureDefs=[])
        self.root.buffers, self.feeds = [schema.BufferT()], {}

    def subgraph(self, operators, outputs, inputs=None):
        """Each operator is (type, inputs, outputs, attributes). Returns the subgraph's index."""
        graph, index = schema.SubGraphT(tensors=[], operators=[]), len(self.root.subgraphs)
        self.root.subgraphs.append(graph)
        known = {None: -1}

        def indices(tensors):
            for tensor in tensors:
                if tensor not in known:
                    known[tensor] = len(graph.tensors)
                    graph.tensors.append(self._tensor(tensor, f"t{index}_{known[tensor]}", indices))
                    known[tensor] = len(graph.tensors) - 1
            return [known[tensor] for tensor in tensors]

        for op_type, reads, writes, attributes in operators:
            graph.operators.append(self._operator(op_type, dict(attributes), indices))
            graph.operators[-1].inputs, graph.operators[-1].outputs = (
                indices(reads),
                indices(writes),
            )
        inputs = [x for x in known if x and x.fed] if inputs is None else inputs
        graph.inputs, graph.outputs = indices(inputs), indices(outputs)
        if not index:
            self.feeds = {graph.tensors[known[x]].name: x.values for x in inputs}
        return index

    def _operator(self, op_type, attributes, indices):
        number = getattr(schema.BuiltinOperator, op_type, schema.BuiltinOperator.CUSTOM)
        code = schema.OperatorCodeT(min(number, 127), None, attributes.pop("version", 1), number)
        operator = schema.OperatorT(len(self.root.operatorCodes))
        self.root.operatorCodes.append(code)
        operator.intermediates = indices(attributes.pop("intermediates", ())) or None
        if "custom" in attributes:
            code.customCode, operator.customOptions = op_type, list(attributes["custom"])
        elif options := options_of(op_type, attributes):
            vars(options).update((k, v) for k, v in attributes.items() if k.endswith("Index"))
            name = type(options).__name__[:-1]
            union = "" if hasattr(schema.BuiltinOptions, name) else "2"
            kind = getattr(getattr(schema, f"BuiltinOptions{union}"), name)
            setattr(operator, f"builtinOptions{union}", options)
            setattr(operator, f"builtinOptions{union}Type", kind)
        return operator

    def _tensor(self, tensor, name, indices):
        shape = tensor.shape if tensor.values is None else tensor.values.shape
        table = schema.TensorT(list(shape), TYPES[np.dtype(tensor.dtype)], 0, name)
        if tensor.values is not None and not tensor.fed:
            table.buffer = len(self.root.buffers)
            self.root.buffers.append(schema.BufferT(packed(tensor.values)))
        if isinstance(tensor.scale, T):
            block = shape[1] // tensor.scale.values.shape[1]
            details = schema.BlockwiseQuantizationT(*indices([tensor.scale]), -1, block)
            kind = schema.QuantizationDetails.BlockwiseQuantization
            table.quantization = schema.QuantizationParametersT(detailsType=kind, details=details)
        elif tensor.scale is not None:
            scales = np.array(tensor.scale, np.float32, ndmin=1)
            table.quantization = schema.QuantizationParametersT(
                scale=scales,
                zeroPoint=np.full(len(scales), tensor.zero, np.int64),
                quantizedDimension=tensor.axis,
            )
        vars(table).update(tensor.fields)
        return table

    def contents(self):
        builder = flatbuffers.Builder(0)
        builder.Finish(self.root.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.contents())
        return path

    def reference(self, runs=1, resolver=OpResolverType.BUILTIN_REF):
        """The outputs of each run."""
        peer = Interpreter(model_content=self.contents(), experimental_op_resolver_type=resolver)
        peer.allocate_tensors()
        for _ in range(runs):
            for entry in peer.get_input_details():
                peer.set_tensor(entry["index"], self.feeds[entry["name"]])
            peer.invoke()
            yield {x["name"]: peer.get_tensor(x["index"]) for x in peer.get_output_details()}

    def check(self, folder, runs=1, tolerance=1e-5, optimize=False, **peer):
        """Integers must be equal, and the layouts those of the results."""
        workspace = Workspace.open(self.save(folder))
        assert not [problem for problem in workspace.problems if problem.severity == "error"], (
            workspace.problems
        )
        for expected in self.reference(runs, **peer):
            outputs = workspace.run(self.feeds, optimize=optimize)
            for name, want in expected.items():
                got, layout = outputs[name], workspace.layout(name)
                assert (got.dtype, got.shape) == (want.dtype, want.shape), (got.shape, want.shape)
                assert layout.dtype == want.dtype
                for stated, size in zip(layout.shape or (), want.shape, strict=False):
                    assert stated == size or not isinstance(stated, int)
                if want.dtype.kind in "fc":
                    reach = np.abs(want[np.isfinite(want)]).max(initial=0)
                    np.testing.assert_allclose(got, want, 0, tolerance * reach)
                else:
                    np.testing.assert_array_equal(got, want)
        return workspace


def packed(values):
    if values.dtype != INT4:
        return np.frombuffer(values.tobytes(), np.uint8)
    nibbles = np.pad(values.astype(np.int8).ravel().view(np.uint8) & 15, (0, values.size % 2))
    return nibbles[::2] | nibbles[1::2] << 4


def single(op_type, inputs, outputs, **attributes):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    file = File()
    file.subgraph([(op_type, inputs, outputs, attributes)], outputs)
    return file
