"""Real models, and the rule by which results match theirs."""

import os
from pathlib import Path

import numpy as np
import pytest


def _folder(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name the folder of {what}")
    return Path(os.environ[variable])


def _unless_unfetched(path):
    """A corpus from scripts/fetch_corpus may lack a file. In any other, that is a failure."""
    if not path.exists() and any((folder / "FETCHED.txt").exists() for folder in path.parents):
        pytest.skip(f"the fetched corpus has no {path.name}")
    return path


def corpus_file(relative):
    return _unless_unfetched(_folder("OPSCOPE_CORPUS", "the model corpus") / relative)


def large_model(name):
    return _folder("OPSCOPE_LARGE_MODELS", "the large models") / f"{name}.onnx"


def arrays_beside(model, kind):
    """The `inputs` or `expected` arrays of a corpus model."""
    with np.load(_unless_unfetched(model.with_name(f"{model.stem}.{kind}.npz"))) as arrays:
        return dict(arrays)


def assert_matches(outputs, expected, tolerance=1e-3):
    assert expected
    for key, want in expected.items():
        name = key.removesuffix("@every8")
        got = outputs[name] if name == key else outputs[name][..., ::8, ::8]
        assert got.shape == want.shape, name
        got, want = got.astype(np.float64), want.astype(np.float64)
        error, scale = np.abs(got - want).max(initial=0), np.abs(want).max(initial=0)
        assert error <= tolerance * scale, f"{name}: off by {error:.3g} of {scale:.3g}"
