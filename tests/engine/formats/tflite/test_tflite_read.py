import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from opscope.engine import Workspace
from opscope.engine.analysis.real_values import find_quantisation
from opscope.engine.errors import FileError, NotFoundError
from opscope.engine.session import Session
from tests.support.tflite_files import INT4, File, T, constant, draw, fed, schema, single

RNG = np.random.default_rng(0)


def opened(file, folder):
    return Workspace.open(file.save(folder))


def two_convolutions(dtype="f4"):
    scale = None if dtype == "f4" else 0.1
    x = draw(RNG, dtype, (1, 8, 8, 3))
    x.fields = {"shapeSignature": [-1, -1, 8, 3]}
    middle, y, file = T(dtype, scale=scale), T(dtype, scale=scale), File()
    first, second = (draw(RNG, dtype, s, False, 0.3, True) for s in ((6, 3, 3, 3), (2, 1, 1, 6)))
    biases = [constant([0] * n, "i4" if scale else "f4") for n in (6, 2)]
    options = {"stride_h": 2, "fused_activation_function": "RELU6"}
    steps = [
        ("CONV_2D", [x, first, biases[0]], [middle], options),
        ("CONV_2D", [middle, second, biases[1]], [y], {}),
    ]
    file.subgraph(steps, [y])
    return file


def test_names_are_the_files_own(tmp_path):
    _, node = Session.open(two_convolutions().save(tmp_path)).model.locate("CONV_2D#0")
    assert node.type == "CONV_2D"
    assert node.attributes["fused_activation_function"] == "RELU6"
    assert (node.attributes["padding"], node.attributes["stride_h"]) == ("SAME", 2)


@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_the_wave_and_blame_count_channels_last(tmp_path, dtype):
    workspace = opened(two_convolutions(dtype), tmp_path)
    assert workspace.layout("t0_6").dims[::2] == ("d0", 8)
    workspace.set_input_shape("t0_0", [1, 8, 8, 3])
    workspace.set_attribute("CONV_2D#0", "stride_w", 4)
    assert workspace.layout("t0_6").dims == (1, 4, 2, 2)
    workspace.set_input_shape("t0_0", [1, 8, 8, 4])
    (problem,) = workspace.problems
    assert "expected 3 input channels for the weights 6x3x3x3, found 4" in problem.message
    assert "t0_0" in problem.causes


def test_scales_follow_a_tensor_that_is_renamed(tmp_path):
    file = two_convolutions("i1")
    workspace = file.check(tmp_path)
    before = workspace.run(file.feeds)
    workspace.rename_tensor("t0_3", "middle")
    for optimize in (False, True):
        np.testing.assert_array_equal(
            workspace.run(file.feeds, optimize=optimize)["t0_6"], before["t0_6"]
        )


def test_real_values(tmp_path):
    x = fed([[1, 2], [3, 4]], "i1", scale=[0.5, 2], zero=1, axis=1)
    session = Session.open(single("DEQUANTIZE", [x], T()).save(tmp_path))
    graph, binder = session.model.graph, session.snapshot.analysis.binder
    assert str(graph.quantisation["t0_0"]) == "2 scales along axis 1, 0.5 to 2, zero point 1"
    assert find_quantisation(graph, "t0_0", binder).real_values(x.values, None).tolist() == [
        [0, 2],
        [1, 6],
    ]
    assert find_quantisation(graph, "t0_1", binder) is None


def test_tensors_without_a_name_of_their_own(tmp_path):
    a, b = fed([1], fields={"name": "x"}), fed([2], fields={"name": "x"})
    workspace = opened(single("ADD", [a, b], T(fields={"name": None})), tmp_path)
    assert (workspace.inputs, workspace.outputs) == (["x", "x~2"], ["tensor_2"])


def test_weights_past_the_flatbuffer(tmp_path):
    file = single("ADD", [fed([1, 2]), constant([0, 0], "f4")], T())
    file.root.buffers[1] = schema.BufferT(offset=2001, size=8)
    contents = file.contents().ljust(2001, b"\0") + np.float32([5, 7]).tobytes()
    (path := tmp_path / "model").write_bytes(contents)
    assert Workspace.open(path).run(file.feeds)["t0_2"].tolist() == [6, 9]
    path.write_bytes(contents[:-1])
    with pytest.raises(FileError, match="truncated.*ends at byte 2,009"):
        Workspace.open(path)


def sparse(dtype, indices):
    """4x6, in blocks of 2x3, of which the first row has one and the second both."""
    kind = schema.SparseIndexVector.Uint8Vector
    listed = (kind, schema.Uint8VectorT([0, 1, 3]), kind, schema.Uint8VectorT(indices))
    levels = [schema.DimensionMetadataT(0, size) for size in (2, 2, 3)]
    levels.insert(1, schema.DimensionMetadataT(1, 0, *listed))
    fields = {"shape": [4, 6], "sparsity": schema.SparsityParametersT([0, 1, 2, 3], [0, 1], levels)}
    return single("DENSIFY", [constant(np.arange(1, 19), dtype, fields=fields)], T(dtype))


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1"])
def test_sparse_weights(tmp_path, dtype):
    file = sparse(dtype, [1, 0, 1])
    (want,) = next(file.reference()).values()
    np.testing.assert_array_equal(opened(file, tmp_path).run({})["t0_1"], want)
    with pytest.raises(FileError, match="sparse indices do not fit"):
        opened(sparse(dtype, [1, 0, 2]), tmp_path).constant("t0_0")


def test_scales_for_blocks_of_weights(tmp_path):
    scales = constant(RNG.uniform(0.01, 0.1, (8, 2)), "f2")
    weights = constant(RNG.integers(-7, 8, (8, 64)), INT4, scale=scales)
    file = single("FULLY_CONNECTED", [draw(RNG, "f4", (3, 64)), weights, None], T())
    file.check(tmp_path, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def test_scales_past_the_only_axis_are_read_with_a_warning(tmp_path):
    bias = constant([2, 4], scale=[0.5, 2], axis=3)
    workspace = opened(single("DEQUANTIZE", [bias], T()), tmp_path)
    assert "quantized_dimension" in workspace.problems[0].message
    assert workspace.run({})["t0_1"].tolist() == [1, 8]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda root, graph: setattr(root, "version", 2), "schema is version 2"),
        (lambda root, graph: setattr(root, "subgraphs", []), "no graph"),
        (lambda root, graph: setattr(graph, "outputs", [77]), "tensor 77"),
        (lambda root, graph: setattr(graph.operators[0], "opcodeIndex", 9), "operator code 9"),
        (lambda root, graph: setattr(graph.tensors[1], "buffer", 50), "buffer 50"),
        (lambda root, graph: setattr(graph.tensors[1], "shape", [6, 3, 3, 4]), "its buffer has"),
        (lambda root, graph: setattr(graph.tensors[1].quantization, "scale", [1, 2]), "2 scales"),
        (lambda root, graph: setattr(graph.tensors[1].quantization, "scale", [-1]), "negative"),
    ],
)
def test_damage_is_named(tmp_path, damage, cause):
    file = two_convolutions("i1")
    damage(file.root, file.root.subgraphs[0])
    with pytest.raises(FileError, match=cause):
        opened(file, tmp_path)


def test_a_truncated_file_and_a_subgraph_that_calls_itself(tmp_path):
    path = two_convolutions().save(tmp_path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(FileError, match="truncated"):
        Workspace.open(path)
    with pytest.raises(FileError, match="calls itself"):
        opened(single("WHILE", [fed([1])], T()), tmp_path)


def test_other_formats_do_not_import_litert():
    script = (
        "import sys; from opscope.engine import Workspace; Workspace.new().run({}, optimize=True);"
        "sys.exit('ai_edge_litert' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_any_signature_can_be_the_entry(tmp_path):
    file = single("NEG", [fed([1, 2])], T())
    x, y = T(shape=(2,)), T()
    file.subgraph([("SQUARE", [x], [y], {})], [y], [x])
    for index, key in enumerate(("negate", "square")):
        file.root.signatureDefs.append(schema.SignatureDefT([], [], key, index))
    workspace = opened(file, tmp_path)
    assert workspace.signatures == ["negate", "square"]
    workspace.remove_unused()
    workspace.use_signature("square")
    assert workspace.signatures == ["square", "negate"]
    assert workspace.run({"t1_0": [3, 4]})["t1_1"].tolist() == [9, 16]
    workspace.undo()
    assert workspace.run(file.feeds)["t0_1"].tolist() == [-1, -2]
    with pytest.raises(NotFoundError, match="has 'negate', 'square'"):
        workspace.use_signature("cube")
    arguments = ["-m", "opscope.app", "inspect", tmp_path / "model.tflite", "--signature", "square"]
    assert b"SQUARE" in subprocess.check_output([sys.executable, *arguments])
