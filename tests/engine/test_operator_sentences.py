"""The palette has a sentence of its own for every operator of every dialect."""

import re

import pytest

from opscope.engine.dialects.onnx.specs import schema_of
from opscope.engine.dialects.registry import dialect
from opscope.engine.formats.registry import FORMATS
from opscope.engine.session import Session
from opscope.resources import sample_path

SYNONYMS = [
    {"FakeQuantize", "Quantize"},
    {"FullyConnected", "InnerProduct"},
    {"LRN", "Norm"},
    {"Logistic", "Sigmoid"},
    {"Slice", "Split"},
    {"SELECT", "SELECT_V2"},
]


@pytest.mark.parametrize("name", sorted({name for each in FORMATS for name in each.dialects}))
def test_every_operator_is_explained(name):
    model, vocabulary, by_text = Session.open(sample_path("digits")).model, dialect(name), {}
    for key in vocabulary.operators(model):
        text = " ".join(vocabulary.spec(key, model).help.split())
        assert len(text.split()) >= 5, key
        if name == "onnx" and schema_of(key):  # the standard's own words
            continue
        assert re.match(r"[A-Z][a-z]+s\b", text) and text.endswith("."), (key, text)
        assert not re.search(r"\b(that|the) (function|activation) (of|to) each", text, re.I), key
        by_text.setdefault(text, set()).add(key.type)
    assert by_text
    assert [types for types in by_text.values() if len(types) > 1 and types not in SYNONYMS] == []
