"""The names of classes and the text of tokens, from the files that come with a model."""

from __future__ import annotations

import ast
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from opscope.engine.errors import FileError, OpscopeError
from opscope.engine.feeds.beside import find_beside
from opscope.engine.feeds.text import open_vocabulary
from opscope.engine.graph.model import Model

_LISTS = re.compile(r".*(label|class|synset).*\.(txt|json)|.*\.(names|labels)", re.I)
_CONFIGURATIONS = ("config.json", "tokenizer.json", "vocab.json", "vocab.txt")
_MOST_BYTES = 1 << 26
_SYNSET = re.compile(r"^n\d{8}\s+")
_NUMBERED = re.compile(r"(\d{1,9})[\s:,]+(\S.*)")
IMAGENET = 1000  # models and lists both come with and without a background before these


class _NoLabels(ValueError):
    pass


@dataclass(frozen=True, eq=False)
class Labels:
    """`source` names their file. The label of class `n` is `lookup(n + offset)`."""

    source: str
    count: int
    lookup: Callable[[int], str | None]
    are_tokens: bool = False
    offset: int = 0

    def __call__(self, index: int) -> str:
        """One line of text, which is empty if the class has no label."""
        inside = 0 <= (place := index + self.offset) < self.count
        if (text := self.lookup(place) if inside else None) is None:
            return ""
        return token_text(text) if self.are_tokens else printable(" ".join(text.split()))

    def along(self, size: int) -> Labels | None:
        """As they apply to an axis of that size; None if they do not fit it."""
        if self.are_tokens:  # models round their vocabulary up, and tokenizers add to it
            return self if 0.98 * self.count <= size <= 1.1 * self.count else None
        if {size, self.count} == {IMAGENET, IMAGENET + 1}:
            return replace(self, offset=self.count - size)
        return self if size == self.count else None


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def token_text(piece: str) -> str:
    """In quotes, since a token's spaces matter."""
    return f'"{printable(piece)}"'


def token_caption(piece: str) -> str:
    """Short, for the side of a map."""
    return printable(piece.strip(" ") or "␣" * len(piece))


def fitting(candidates: Iterable[Labels], size: int) -> Labels | None:
    return next(filter(None, (labels.along(size) for labels in candidates)), None)


def read_labels(path: Path) -> Labels:
    """A text file, a JSON list, vocabulary, tokenizer or config, or a model with labels packed."""
    try:
        if zipfile.is_zipfile(path):
            if packed := next(_packed(path), None):
                return packed
            raise FileError(path, "it holds no list of labels")
        if path.stat().st_size > _MOST_BYTES:
            raise FileError(path, "it is too large for a list of labels")
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() != ".json":
            return _from_lines(path.name, text)
        return _from_json(path, json.loads(text))
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    except UnicodeDecodeError:
        raise FileError(path, "it is not UTF-8 text: save it again in that encoding") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise FileError(path, f"it is not valid JSON: {error}") from None
    except _NoLabels:
        raise FileError(path, "it holds no labels") from None
    except (ValueError, AttributeError, IndexError):
        forms = "a list, names by number, whole numbers by token, or a config with id2label"
        raise FileError(path, f"its JSON has none of the forms of labels: {forms}") from None


def labels_within(model: Model) -> list[Labels]:
    """Ultralytics writes its classes into the metadata, as a Python dictionary."""
    with suppress(ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
        names = ast.literal_eval((model.properties or {}).get("names", ""))
        return [_listed("the model's metadata", {int(i): str(x) for i, x in names.items()})]
    return []


def labels_beside(model: Path | None, tokenizer: Path | None = None) -> list[Labels]:
    """All that can be read, the likeliest first. Nobody asked for them, so none is an error."""
    if model is None:
        return []
    found, paths = list(_packed(model)), [tokenizer]
    with suppress(OSError):
        lists = [path for path in model.parent.iterdir() if _LISTS.fullmatch(path.name)]
        paths += sorted(lists, key=lambda path: (not path.name.startswith(model.stem), path))[:8]
    paths += [find_beside(model, name) for name in _CONFIGURATIONS]
    for path in dict.fromkeys(filter(None, paths)):
        if path.name.startswith("vocab.") and any(labels.are_tokens for labels in found):
            continue
        with suppress(OpscopeError):
            found.append(read_labels(path))
    return found


def _packed(model: Path) -> Iterator[Labels]:
    """TensorFlow Lite's metadata appends its files to the model, as a zip archive."""
    damage = (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile)
    with suppress(*damage, zlib.error, lzma.LZMAError), zipfile.ZipFile(model) as archive:
        for member in archive.infolist()[:8]:
            if member.filename.endswith(".txt") and 0 < member.file_size < _MOST_BYTES:
                yield _from_lines(member.filename, archive.read(member).decode("utf-8-sig"))


def _from_lines(source: str, text: str) -> Labels:
    lines = [line.strip() for line in text.rstrip().split("\n")]
    if source.startswith("vocab"):
        return _listed(source, dict(enumerate(lines)), are_tokens=True)
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    numbered = {int(match[1]): match[2] for match in matches if match}
    if len(numbered) == len(matches) and min(numbered, default=2) < 2:
        return _listed(source, numbered)
    return _listed(source, {i: _SYNSET.sub("", line) for i, line in enumerate(lines)})


def _from_json(path: Path, data: Any) -> Labels:
    if isinstance(data, dict) and isinstance(data.get("model"), dict):
        vocabulary = open_vocabulary(path, None)
        # After another token, it keeps its leading space.
        return Labels(path.name, len(vocabulary), lambda i: vocabulary.pieces([i, i])[1], True)
    if isinstance(data, dict) and data and all(type(number) is int for number in data.values()):
        spelled = _from_bytes if any(token.startswith("Ġ") for token in data) else _from_pieces
        tokens = {number: token for token, number in data.items()}
        are_tokens = "vocab" in path.name.lower() or spelled is _from_bytes
        if not are_tokens:
            return _listed(path.name, tokens)
        return Labels(
            path.name, max(tokens) + 1, lambda i: spelled(tokens[i]) if i in tokens else None, True
        )
    pairs = enumerate(data) if isinstance(data, list) else data.get("id2label", data).items()
    names = {int(i): name[-1] if isinstance(name, list) else name for i, name in pairs}
    return _listed(path.name, {i: str(name) for i, name in names.items() if name is not None})


def _listed(source: str, names: Mapping[int, str], are_tokens: bool = False) -> Labels:
    if not any(names.values()):
        raise _NoLabels
    return Labels(source, max(names) + 1, names.get, are_tokens)


def _from_pieces(token: str) -> str:
    return token.replace("▁", " ")


def _from_bytes(token: str) -> str:
    codes = _byte_codes()
    if not all(letter in codes for letter in token):
        return token
    return bytes(codes[letter] for letter in token).decode(errors="backslashreplace")


@cache
def _byte_codes() -> dict[str, int]:
    """A byte-level vocabulary spells the bytes that are not visible as the letters from 256 on."""
    hidden = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    codes = {chr(byte): byte for byte in range(256) if byte not in hidden}
    return codes | {chr(256 + place): byte for place, byte in enumerate(hidden)}
