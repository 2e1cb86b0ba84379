"""scripts/fetch_corpus, with a folder in the place of GitHub."""

import csv
import hashlib
import json
import zlib

import numpy as np
import pytest

from scripts.corpus.__main__ import main
from scripts.corpus.sources import Source, read_sources
from tests.support import stand_ins
from tests.support.corpus import arrays_beside, corpus_file
from tests.support.models import make_model, named
from tests.support.tflite_files import T, fed, single


@pytest.fixture
def fetch(tmp_path):
    """Serves `files`, or else what `served` gives for them, and fetches them into `corpus`."""

    def run(files, served=None, offset=""):
        (remote := tmp_path / "owner/name/raw/abc").mkdir(parents=True, exist_ok=True)
        with (tmp_path / "list.csv").open("w", newline="") as lines:
            (table := csv.writer(lines)).writerow(Source.__annotations__)
            for file, contents in files.items():
                (path := remote / file.replace("/", " ")).unlink(missing_ok=True)
                if (given := (served or {}).get(file, contents)) is not None:
                    path.write_bytes(given)
                facts = offset, len(contents), hashlib.sha256(contents).hexdigest(), "MIT"
                table.writerow([file, "github:owner/name", "abc", path.name, *facts])
        options = "--sources", tmp_path / "list.csv", "--github", tmp_path.as_uri()
        return main([str(x) for x in (tmp_path / "corpus", *options)])

    return run


def test_each_runtime_gives_its_formats_results(fetch, tmp_path):
    xml, corpus = stand_ins.summator(tmp_path), tmp_path / "corpus"
    codes = fed(np.zeros(4), "i1", scale=1.0)
    files = {
        "onnx/negate.onnx": make_model([named("Neg", "y", "x")], {"x": ["n", 3]}, ["y"]),
        "ir/summator.xml": xml.read_bytes(),
        "ir/summator.bin": xml.with_suffix(".bin").read_bytes(),
        "tflite/relu.tflite": single("RELU", [codes], T("i1", scale=1.0)).contents(),
    }
    files["onnx/negate.onnx"] = files["onnx/negate.onnx"].SerializeToString()
    assert fetch(files) == 0
    for file, rule in (
        ("onnx/negate.onnx", np.negative),
        ("ir/summator.xml", np.positive),
        ("tflite/relu.tflite", lambda x: x.clip(0)),
    ):
        (x,), (y,) = (arrays_beside(corpus / file, k).values() for k in ("inputs", "expected"))
        assert x.any()
        np.testing.assert_array_equal(y, rule(x))
    assert json.loads((corpus / "tflite/relu.crc.json").read_text()) == {"1": zlib.crc32(y)}
    assert fetch(files, dict.fromkeys(files)) == 0, "a second time, nothing is downloaded"


def test_a_changed_or_missing_file_is_named_and_its_tests_skip(
    fetch, tmp_path, capsys, monkeypatch
):
    files = {f"legacy/{name}": b"right" for name in ("a.xml", "b.xml", "b.bin", "c.xml")}
    assert fetch(files, {"legacy/a.xml": b"wrong", "legacy/b.bin": None}) == 1
    changed, missing = capsys.readouterr().err.splitlines()
    assert "a.xml" in changed and "SHA-256" in changed and "b.bin" in missing
    assert [path.name for path in tmp_path.glob("corpus/legacy/*")] == ["c.xml"]
    monkeypatch.setenv("OPSCOPE_CORPUS", str(tmp_path / "corpus"))
    with pytest.raises(pytest.skip.Exception, match="a.xml"):
        corpus_file("legacy/a.xml")
    (tmp_path / "corpus" / "FETCHED.txt").unlink()
    assert not corpus_file("legacy/a.xml").exists()


def test_a_file_is_cut_out_of_another(fetch, tmp_path):
    assert fetch({"data/part": b"cde"}, {"data/part": b"abcdefg"}, offset=2) == 0
    assert (tmp_path / "corpus/data/part").read_bytes() == b"cde"


def test_the_list_describes_the_corpus():
    for source in read_sources():
        assert source.matches(corpus_file(source.file).read_bytes()), source.file
