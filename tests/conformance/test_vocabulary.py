"""Which operators there are, and what is said of them."""

import runpy
from pathlib import Path

import onnx
import pytest
from onnx import helper

from opscope.engine.dialects.onnx import DIALECT
from opscope.engine.dialects.onnx.bodies import has_body
from opscope.engine.dialects.onnx.specs import schema_of, standard_spec
from opscope.engine.dialects.onnx.table import BINDINGS, COMMON_FAMILIES, find, load_every_family
from opscope.engine.graph.node import OpKey
from tests.conformance.node_cases import node_cases
from tests.conformance.peer import assert_agrees, noise, one_node
from tests.support.models import make_model, session_of

ROOT = Path(__file__).parents[2]


def test_every_operator_of_every_opset_from_7_runs_without_the_fallback():
    missing = {
        key.type
        for newest in onnx.defs.get_all_schemas()
        for version in range(1 if newest.domain else 7, onnx.defs.onnx_opset_version() + 1)
        if (schema := schema_of(key := OpKey("onnx", newest.domain, newest.name, version)))
        and not (find(key) or has_body(schema))
    }
    assert missing == {"Gradient"}


def test_the_page_of_operators_is_current():
    page = runpy.run_path(str(ROOT / "scripts/list_operators.py"))["page"]()
    written = (ROOT / "docs/operators.md").read_text(encoding="utf-8")
    assert written == page, "run scripts/list_operators.py"


def test_choices_hold_the_defaults_and_all_that_the_node_tests_use():
    for case in node_cases().values():
        node = case.model.graph.node[0]
        versions = {entry.domain: entry.version for entry in case.model.opset_import}
        spec = standard_spec(OpKey("onnx", node.domain, node.op_type, versions[node.domain]))
        used = {x.name: x.s.decode() if x.s else x.i for x in node.attribute}
        for attribute in spec.attributes:
            values = {attribute.default, used.get(attribute.name)} - {None}
            if attribute.choices == (0, 1):
                values = set(map(bool, values))
            assert not attribute.choices or values <= set(attribute.choices), (case.name, values)


def test_a_spec_follows_the_opset():
    old, new = (standard_spec(OpKey("onnx", "", "Pad", version)) for version in (10, 19))
    assert [(x.name, x.required) for x in old.attributes if x.kind == "ints"] == [("pads", True)]
    assert [port.optional for port in new.inputs] == [False, False, True, True]
    assert [(x.default, x.choices) for x in new.attributes] == [
        ("constant", ("constant", "reflect", "edge", "wrap"))
    ]


def test_the_palette_offers_what_the_models_opset_has():
    proto = make_model([helper.make_node("Neg", ["x"], ["y"])], {"x": [1]}, ["y"], opset=13)
    offered = {(key.domain, key.type) for key in DIALECT.operators(session_of(proto).model)}
    assert {("", "Conv"), ("opscope", "Power"), ("ai.onnx.ml", "Scaler")} <= offered
    assert not offered & {("", "Upsample"), ("", "ImageScaler"), ("", "GridSample")}


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Scale", [], {"scale": 2.0}),
        ("Affine", [], {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("DynamicSlice", [[1], [-1], [3]], {}),
        ("Crop", [], {"border": [1, 2, 0, 1]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("MeanVarianceNormalization", [], {}),
        ("MeanVarianceNormalization", [], {"across_channels": 1}),
    ],
)
def test_withdrawn_operators(op_type, operands, attributes):
    assert_agrees(*one_node(op_type, [noise(2, 3, 5, 6), *operands], opset=8, **attributes))


def test_a_family_that_is_imported_late_overrides_no_common_one():
    load_every_family()
    assert len(BINDINGS) > 200
    for key, versions in BINDINGS.items():
        families = [versions[since].__module__.rpartition(".")[2] for since in sorted(versions)]
        is_common = [family in COMMON_FAMILIES for family in families]
        assert is_common == sorted(is_common), key
