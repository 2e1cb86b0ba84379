"""Saves a model in its own format, or exports it as standard ONNX.

The rule for every format: a save replaces the file that the user named, and no other. Weights stay
where they are, or go to a new file under a free name. `files/companion.py` is the one exception.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import FileError
from opscope.engine.formats.files.atomic import Files, restore_linked_files, write_atomically
from opscope.engine.formats.files.chunks import Chunks
from opscope.engine.formats.files.companion import write_with_companion
from opscope.engine.formats.record import Format
from opscope.engine.formats.registry import EXPORT_FORMAT, format_of, has_model_suffix
from opscope.engine.formats.signatures import sibling
from opscope.engine.graph.model import Model


class Saved(NamedTuple):
    path: Path  # after links
    weights: list[Path]  # every file that it reads
    added: list[Path]  # those of them that were given a free name


def is_export(model: Model, path: Path) -> bool:
    """Whether saving to this path means converting to ONNX."""
    return format_of(model) is not EXPORT_FORMAT and path.suffix.lower() in EXPORT_FORMAT.suffixes


def own_suffix(model: Model) -> str:
    return format_of(model).suffix


def export_suffix(model: Model) -> str:
    """One that keeps an export from taking the name of the model's own file."""
    return ".standard" * (format_of(model) is EXPORT_FORMAT) + EXPORT_FORMAT.suffix


def save_model(analysis: Analysis, path: Path, standard: bool = False) -> Saved:
    """With `standard`, as ONNX of standard operators only."""
    standard = is_export(analysis.model, path) or standard
    written = EXPORT_FORMAT if standard else format_of(analysis.model)
    title = written.name if standard else written.dialects[analysis.model.dialect]
    if written.write is None:
        raise FileError(path, f"{title} models cannot be written; export this one as ONNX")
    if has_model_suffix(path) and path.suffix.lower() not in written.suffixes:
        kind = f"{'an' if title[0] in 'AEIOU' else 'a'} {title} model"
        raise FileError(path, f"this would be {kind}, whose name ends in {written.suffix}")
    sources = list(format_of(analysis.model).weights_files(analysis.model))

    def before_replacing(weights: Path) -> None:
        for file in sources:
            if os.path.realpath(file.path) == os.path.realpath(weights):
                file.outlast_replacement()

    with _reporting(path):
        for folder in {path.parent, Path(os.path.realpath(path)).parent}:
            restore_linked_files(folder)
        locations = [] if written.weights_suffix else [file.location for file in sources]
        target = _writable(path, _finds_the_same_weights(path, written, locations))
        if target.suffix.lower() == (written.weights_suffix or None) or any(
            os.path.realpath(file.path) == os.path.realpath(target) for file in sources
        ):
            raise FileError(path, "that name is for the model's weights; choose another")
        chunks, added, kept, companion = written.write(
            _standard(analysis) if standard else analysis, target
        )
        if standard:
            _check_export(analysis, chunks)
        if taken := [file for file in added if os.path.lexists(file)]:
            raise FileError(path, f"its weights would replace '{taken[0].name}'")
        if companion:
            write_with_companion(target, chunks, companion, before_replacing)
            return Saved(target, [companion.path], [])
        write_atomically([added, {target: chunks}], like=target)
    return Saved(target, [*kept, *added], list(added))


def save_files(path: Path, files: Files) -> None:
    """Write a file that is no model, and any that go with it."""
    with _reporting(path):
        _writable(path)
        write_atomically([{file: chunks} for file, chunks in files.items()])


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise FileError(path, f"it could not be saved: {cause}") from error


def _finds_the_same_weights(link: Path, written: Format, locations: list[str]) -> bool:
    """Whether what is saved beside the link's target will be found through the link as well."""
    real = Path(os.path.realpath(link))
    if suffix := written.weights_suffix:
        own, theirs = sibling(link, suffix), sibling(real, suffix)
        if os.path.lexists(own):
            return Path(os.path.realpath(own)) == theirs
        return own.name == theirs.name or not theirs.exists()
    is_beside = real.parent == link.parent.resolve()
    return is_beside or not any(os.path.lexists(link.parent / each) for each in locations)


def _writable(path: Path, may_follow: bool = True) -> Path:
    """A link to a model is followed. One into a cache, whose files go by their hash, is not."""
    real = Path(os.path.realpath(path))
    follows = may_follow and real.suffix == path.suffix
    target = real if follows else path.parent.resolve() / path.name
    if not target.parent.is_dir():
        raise FileError(path, "its folder does not exist")
    if target.exists() and not target.is_file():
        raise FileError(path, "it is a folder or a device, not a file")
    if target.exists() and not target.is_symlink() and not os.access(target, os.W_OK):
        raise FileError(path, "it is read-only; save under another name")
    if not os.access(target.parent, os.W_OK):
        raise FileError(path, "its folder is read-only; save in another one")
    return target


def _check_export(analysis: Analysis, chunks: Chunks) -> None:
    """A model with errors is written as it is, since those already say why it is invalid."""
    from opscope.engine.formats.onnx.validity import check_standard

    if not analysis.faults:
        check_standard(chunks)


def _standard(analysis: Analysis) -> Analysis:
    from opscope.engine.analysis.invalidate import invalidate
    from opscope.engine.formats.to_onnx.lowering import lower_primitives

    analysis, _ = analysis.settled()
    if format_of(analysis.model) is EXPORT_FORMAT:
        model = lower_primitives(analysis)
        # A graph that counts as edited is written sorted, and with its stored shapes put right.
        return invalidate(analysis, replace(model, graph=model.graph.with_fields()))[0]
    from opscope.engine.formats.to_onnx.conversion import convert

    return Analysis(convert(analysis))
