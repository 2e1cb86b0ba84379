"""The quick part of the score that `scripts/bench verdicts` gives."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from opscope.resources import sample_path
from tests.support.corpus import arrays_beside, corpus_file


@pytest.mark.parametrize("name", ["digits", "ocr_cls"])
def test_no_false_alarm_and_no_miss(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "scripts")
    from benchmarks.bench_verdicts import score

    if name == "digits":
        path = sample_path(name)
        feeds = {"image": np.random.default_rng(0).random((1, 1, 28, 28), np.float32)}
    else:
        path = corpus_file(f"onnx/{name}.onnx")
        feeds = arrays_beside(path, "inputs")
    found = score(onnx.load(path), feeds, 4, 1, tmp_path)
    assert (found.alarms, found.misses, found.planted) == ([], [], 12)
