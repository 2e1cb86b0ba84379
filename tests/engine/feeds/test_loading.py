"""Which source an input takes its value from."""

import wave
from pathlib import Path

import numpy as np
import pytest

from opscope.engine.errors import FileError
from opscope.engine.feeds.loading import load_feeds, load_given
from opscope.engine.feeds.picture_options import ImageOptions
from opscope.engine.feeds.sources import SAMPLE, FeedPlan, Source
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model

FOUR = Layout(np.dtype("float32"), (4,))
MODEL = Model(Graph(inputs=dict.fromkeys("abcd", FOUR)))


def full(value):
    return np.full(4, value, np.float32)


def test_a_source_beats_the_arrays_which_beat_the_defaults(tmp_path):
    np.save(own := tmp_path / "a.npy", full(1))
    np.savez(arrays := tmp_path / "arrays.npz", a=full(2), b=full(2))
    np.savez(defaults := tmp_path / "defaults.npz", a=full(3), b=full(3), c=full(3))
    plan = FeedPlan({"a": Source(own)}, arrays, defaults)
    feeding = load_feeds(MODEL, plan)
    assert [feeding.feeds[name][0] for name in "abc"] == [1, 2, 3]
    assert feeding.origins == {"a": str(own), "b": str(arrays), "c": str(defaults), "d": SAMPLE}
    assert feeding.note == "using seeded sample data for 'd'"
    assert set(load_given(MODEL, plan).feeds) == set("abc")


def test_what_no_longer_fits_is_passed_over_only_if_nobody_asked_for_it(tmp_path):
    np.savez(arrays := tmp_path / "model.inputs.npz", gone=full(1))
    plan = FeedPlan({"gone": Source(arrays)}).suited_to(MODEL, tmp_path / "model.onnx")
    assert plan.defaults == arrays and load_feeds(MODEL, plan).sampled == list("abcd")
    with pytest.raises(FileError, match="gone"):
        load_feeds(MODEL, FeedPlan(arrays=arrays))


def test_the_rate_of_a_sound_gives_way_to_a_chosen_one_but_not_to_a_default(tmp_path):
    model = Model(Graph(inputs={"x": FOUR, "sr": Layout(np.dtype("int64"), ())}))
    with wave.open(str(path := tmp_path / "x.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(8))
    np.savez(rate := tmp_path / "rate.npz", sr=np.int64(5))
    sound = {"x": Source(path)}
    for plan, expected in (
        (FeedPlan(sound, defaults=rate), 8000),
        (FeedPlan(sound, arrays=rate), 5),
        (FeedPlan(sound | {"sr": Source(rate)}), 5),
        (FeedPlan({"sr": Source(rate)} | sound), 5),
    ):
        assert load_feeds(model, plan).feeds["sr"] == expected


def test_a_source_is_stored_as_the_first_release_stored_it():
    source = Source(Path("cat.png"), ImageOptions("crop", "bgr", "imagenet", 512))
    options = {"resize": "crop", "channels": "bgr", "normalise": "imagenet", "longest_side": 512}
    assert source.to_json() == {"path": "cat.png", **options}
    assert Source.from_json({"path": "cat.png", **options}) == source
