import io
import wave

import numpy as np
import pytest
from PIL import Image

from opscope.engine import OpscopeError, Workspace
from opscope.engine.outputs.maps import map_axes
from opscope.engine.outputs.sound import spectrogram
from opscope.resources import sample_path
from tests.support.cli import opscope
from tests.support.detectors import CORNERS, PLACES, SCORES, write_detector
from tests.support.models import make_model, named, run_onnxruntime, workspace_of

STORYTELLER = sample_path("storyteller")


@pytest.fixture
def detector(tmp_path):
    return write_detector(tmp_path, boxes=CORNERS[None], scores=SCORES[None])


def test_the_next_token_and_any_other_place():
    seen = Workspace.open(STORYTELLER).read(text="the old cat")
    logits = run_onnxruntime(STORYTELLER, seen.feeds)["logits"]
    assert seen.tokens == ("the", " old", " cat") and seen.top["logits"][0].label == '" sat"'
    assert [x.index for x in seen.rank("logits[0,1]", 1)] == [logits[0, 1].argmax()]
    best = seen.rank(f"logits[0,:,{logits[0, 1].argmax()}]", 1)[0]
    assert (best.index, best.label) == (1, '" old"')


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ("logits", r"give a place on every axis but one, such as \[0,0,:\]"),
        ("logits[0,3]", "axis 1 takes 0 to 2"),
        ("logits[0,0,0,0]", "fewer axes"),
        ("logits[0,1:2]", "not '1:2'"),
        ("attention", "not one of the outputs"),
    ],
)
def test_a_wrong_place_is_named(tensor, message):
    with pytest.raises(OpscopeError, match=message):
        Workspace.open(STORYTELLER).read(text="the old cat").rank(tensor)


def test_attention_is_drawn_cell_by_cell():
    ws = Workspace.open(STORYTELLER)
    seen = ws.read(text="the old cat")
    with pytest.raises(OpscopeError, match="several heads"):
        seen.draw(ws.run(seen.feeds, outputs="attention")["attention"])
    image = seen.draw(np.float32([[1, 0, 0], [0, 0, 0], [0, np.nan, 0]]))
    left = image.width - 3 * 48
    assert image.getpixel((left + 24, 24)) == (0xFD, 0xE7, 0x25)
    assert image.getpixel((left + 72, 120)) == (0xFF, 0x22, 0xCC)
    for margin in ((0, 0, left, 144), (left, 144, image.width, image.height)):
        assert image.crop(margin).convert("L").getextrema()[0] < 100


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
def test_a_map_lies_on_what_it_was_computed_from(detector, tmp_path, resize):
    picture = Image.new("RGB", (400, 400))
    picture.paste("white", (100, 150, 200, 250))
    picture.save(path := tmp_path / "square.png")
    seen = Workspace.open(detector).read({"image": path}, resize=resize)
    # Over white, only the top of the colour scale leaves this much red and this little blue.
    rgb = np.asarray(seen.draw("pooled"))
    rows, columns = np.nonzero((rgb[..., 0] > 240) & (rgb[..., 2] < 150))
    found = columns.min(), rows.min(), columns.max(), rows.max()
    np.testing.assert_allclose(found, (100, 150, 200, 250), atol=26)


def test_the_winning_class_of_each_place(detector, tmp_path):
    seen = Workspace.open(detector).read(tmp_path / "picture.png")
    scores = np.random.default_rng(0).normal(size=(1, 5, 16, 32))
    assert seen.draw(scores, "class") == seen.draw(scores[0].argmax(0)) != seen.draw(scores)
    assert seen.draw(scores, "magnitude") == seen.draw(abs(scores[0]).max(0))
    run = "run", detector, "--input", tmp_path / "picture.png", "--show", "pooled"
    assert "not by 'sum'" in opscope(*run, "--merge", "sum", "--draw", tmp_path / "a.png").err


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 256, 14, 14), ((2,), (3,))),
        ((1, 28, 28, 64), ((1,), (2,))),
        ((1, 197, 256), ((), (1,))),
        ((1, 12, 197, 197), ((), (3,))),
        ((1, 1000), None),
    ],
)
def test_the_axes_of_a_map(shape, axes):
    assert map_axes(shape, (224, 224), (2, 3)) == axes


def test_a_sine_has_its_frequency_and_level():
    levels, _ = spectrogram(0.1 * np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000))
    middle = levels[:, levels.shape[1] // 2]
    assert middle.argmax() * 4000 / (len(middle) - 1) == 1000
    assert middle.max() == pytest.approx(-20, abs=0.01)


def test_sound_becomes_a_wav_file():
    ws = workspace_of(make_model([named("Neg", "y", "x")], {"x": [1, 100]}, ["y"]))
    ramp = np.linspace(-0.5, 0.5, 100, dtype=np.float32)[None]
    with wave.open(io.BytesIO(ws.read({"x": ramp}, rate=8000).wav())) as file:
        assert (file.getframerate(), file.getnchannels()) == (8000, 1)
        samples = np.frombuffer(file.readframes(200), "<i2") / 32768
    np.testing.assert_allclose(samples, -ramp[0], atol=2**-15)
    with pytest.warns(UserWarning) as caught:
        ws.read({"x": 4 * ramp}).wav()
    assert ["clipped" in str(caught[0].message), "22,050" in str(caught[1].message)] == [True] * 2


def test_the_command_lists_and_draws_boxes(detector, tmp_path):
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    run = "run", detector, "--input", (picture := tmp_path / "picture.png")
    outcome = opscope(*run, "--draw", drawn := tmp_path / "out.png")
    assert outcome.status == 0 and "dog: 0.90  from 20, 20 to 80, 80" in outcome.out
    assert Image.open(drawn).getpixel((2 * PLACES[0][0], 100)) == (0xFF, 0xD2, 0x3F)
    boxes = opscope(*run, "--json", "--threshold", 0.7).json["boxes"]
    assert [box["label"] for box in boxes] == ["dog"]
    before = picture.read_bytes()
    assert opscope(*run, "--draw", picture).status == 2 and picture.read_bytes() == before


def test_many_runs_fill_a_folder(detector, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in "ab":
        (folder / f"{name}.png").write_bytes((tmp_path / "picture.png").read_bytes())
    outcome = opscope("run", detector, "--input", folder, "--draw", tmp_path / "out")
    assert "b.png  2 boxes (class 1: 0.90" in outcome.out
    assert len(list((tmp_path / "out").iterdir())) == 2
    assert opscope("run", detector, "--input", folder, "--draw", folder).status == 2


def test_the_command_shows_an_inner_tensor_of_each_token(tmp_path):
    run = "run", STORYTELLER, "--text", "the old", "--steps", 3
    each = opscope(*run, "--top", 2, "--json").json["each_run"]
    assert [x["top"]["logits"][0]["label"] for x in each] == ['" cat"', '" sat"', '" on"']
    each = opscope(*run, "--show", "attention[0,0,-1]", "--optimize", "--json").json["each_run"]
    labels = {x["label"] for x in each[-1]["top"]["attention[0,0,-1]"]}
    assert labels == {'"the"', '" old"', '" cat"', '" sat"'}
    assert opscope(*run, "--show", "attention[0,0]", "--draw", tmp_path).status == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0001.png", "0002.png", "0003.png"]
