"""Fetches the real models that the tests use, and computes their reference results."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from scripts.corpus.inputs import draw_print
from scripts.corpus.references import compute_results, quantise_mobilenet, runnable_models
from scripts.corpus.sources import GITHUB, LIST, Source, fetch, read_sources

# Its presence tells the tests to skip what the folder lacks.
_NOTE = "FETCHED.txt"
# Each file that is made here, with one that it needs beside it, and what makes it.
_MADE = {
    "images/printed.png": ("images/astronaut.png", draw_print),
    "onnx/mobilenetv2_qdq.onnx": ("onnx/mobilenetv2_keras_tf2onnx.onnx", quantise_mobilenet),
}


def _steps(
    sources: list[Source], folder: Path, wheels: Path, github: str
) -> Iterator[tuple[str, Callable[[], None]]]:
    for source in sources:
        yield source.file, partial(fetch, source, folder, wheels, github)
    for file, (needed, make) in _MADE.items():
        if (folder / needed).exists() and not (folder / file).exists():
            yield file, partial(make, folder / file)
    for model in runnable_models(folder):
        yield f"results of {model.relative_to(folder).as_posix()}", partial(compute_results, model)


def _drop_parts(sources: list[Source], folder: Path) -> None:
    """A model whose weights did not come would fail its tests, where it should skip them."""
    for source in sources:
        if (path := folder / source.file).suffix in (".bin", ".data") and not path.exists():
            path.with_suffix(".xml" if path.suffix == ".bin" else ".onnx").unlink(missing_ok=True)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="scripts/fetch_corpus", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the corpus goes, outside the checkout")
    parser.add_argument("--sources", type=Path, default=LIST, help="another list of files")
    parser.add_argument("--github", default=GITHUB, metavar="URL", help="a mirror to fetch from")
    options = parser.parse_args(arguments)
    folder, sources, failures = options.folder.resolve(), read_sources(options.sources), []
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _NOTE).write_text("Tests skip the models and results that are missing here.\n")
    with tempfile.TemporaryDirectory() as wheels:
        for name, step in _steps(sources, folder, Path(wheels), options.github):
            print(name, flush=True)
            try:
                step()
            except Exception as error:  # each host and runtime has errors of its own
                failures.append(f"{name}: {error}")
    _drop_parts(sources, folder)
    for failure in failures:
        print(f"failed: {failure}", file=sys.stderr)
    print(f"{len(failures)} failed. To use the corpus, set OPSCOPE_CORPUS to {folder}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
