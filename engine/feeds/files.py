"""Reads feeds from arrays, ONNX test tensors, pictures and sound. Nothing is ever unpickled."""

from __future__ import annotations

import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from opscope.engine.errors import FeedError, FileError, LimitError
from opscope.engine.feeds.audio import audio_feed, read_wav, resampled
from opscope.engine.feeds.conform import conform, input_layout
from opscope.engine.feeds.picture_options import ImageOptions
from opscope.engine.feeds.pictures import image_feed, read_pixels
from opscope.engine.feeds.samples import SAMPLE_RATE
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Array

_NPY, _ZIP, _RIFF = b"\x93NUMPY", b"PK", (b"RIFF", b"RF64")
_DAMAGED = (
    ValueError, TypeError, KeyError, EOFError, SyntaxError, TokenError, NotImplementedError,
    IndexError, struct.error, zipfile.BadZipFile, zlib.error, Image.DecompressionBombError,
)  # fmt: skip


def kind_of(path: Path) -> str:
    """One of "array", "arrays", "tensor", "sound" and "image", going by the first bytes."""
    with _reading(path), path.open("rb") as file:
        head = file.read(12)
    if not head:
        raise FileError(path, "the file is empty")
    if head.startswith(_NPY) or head.startswith(_ZIP):
        return "array" if head.startswith(_NPY) else "arrays"
    if head.startswith(_RIFF) and head.endswith(b"WAVE"):
        return "sound"
    return "tensor" if path.suffix.lower() == ".pb" else "image"


def kind_within(path: Path) -> str:
    """As `kind_of`. For a folder, the most common kind, going by the files' suffixes."""
    if not path.is_dir():
        return kind_of(path)
    kinds = dict.fromkeys(Image.registered_extensions(), "image")
    kinds |= {".wav": "sound", ".npy": "array", ".npz": "arrays", ".pb": "tensor"}
    found = [kinds.get(file.suffix.lower()) for file in folder_files(path)]
    return Counter(filter(None, found)).most_common(1)[0][0] if any(found) else "image"


def array_names(path: Path) -> list[str]:
    """The names in an `.npz`; none for any other file."""
    return list(read_named(path)) if kind_of(path) == "arrays" else []


def read_array(path: Path, name: str = "") -> Array:
    """From `.npy`, `.pb` or `.npz`. Of several arrays, the one of that name."""
    arrays = read_named(path)
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if name not in arrays:
        raise FileError(path, f"it has no array '{name}', only {', '.join(arrays) or 'none'}")
    return arrays[name]


class FileFeeds(NamedTuple):
    feeds: dict[str, Any]
    rate: int = 0
    notes: tuple[str, ...] = ()


def read_file(
    path: Path, model: Model, name: str, options: ImageOptions, rate: int = 0
) -> FileFeeds:
    """The feed for one input. A sound also feeds the model's sample-rate input, if it has one."""
    layout, kind = input_layout(model.graph, name), kind_of(path)
    notes: list[str] = []
    with _reading(path):
        if kind == "sound":
            sound, rate = read_sound(path, rate)
            try:
                return FileFeeds(sound_feeds(sound, rate, model, name), rate)
            except FeedError as error:
                is_long = any(isinstance(d, int) and 1 < d < sound.size for d in layout.shape or ())
                raise FeedError(f"{error}; cut it into chunks" if is_long else str(error)) from None
        if kind == "image":
            value = image_feed(read_pixels(path, notes), model, name, options)
        else:
            value = read_array(path, name)
        return FileFeeds(_conformed(model.graph, {name: value}), 0, tuple(notes))


def read_sound(path: Path, rate: int = 0) -> tuple[Array, int]:
    """Channels by frames, and their rate: the one given, or else the file's own."""
    with _reading(path):
        sound, own = read_wav(path.read_bytes())
        return (resampled(sound, own, rate), rate) if rate and rate != own else (sound, own)


def sound_feeds(sound: Array, rate: int, model: Model, name: str) -> dict[str, Any]:
    rates = dict.fromkeys(filter(SAMPLE_RATE.search, model.graph.inputs), rate)
    value = audio_feed(sound, input_layout(model.graph, name))
    return _conformed(model.graph, {**rates, name: value})


def folder_files(folder: Path) -> list[Path]:
    """In the order of their names, without hidden files and what lies in folders below."""
    with _reading(folder):
        paths = sorted(folder.iterdir(), key=lambda path: path.name)
        files = [p for p in paths if not p.name.startswith(".") and (p.is_file() or not p.exists())]
    if not files:
        raise FileError(folder, "the folder holds no files; those in folders below are not read")
    return files


def read_feeds(path: Path, model: Model) -> dict[str, Any]:
    """From an `.npz` keyed by input name, or a folder of ONNX test data (`input_0.pb`, ...).

    Arrays with no names go to the required inputs in order.
    """
    graph = model.graph
    if path.is_dir():
        files = sorted(path.glob("input_*.pb"), key=lambda file: (len(file.name), file.name))
        if not files:
            raise FileError(path, "the folder has no input_0.pb")
        pairs = [pair for file in files for pair in read_named(file).items()]
    else:
        pairs = list(read_named(path).items())
    required = list(graph.required_inputs)
    unnamed = all(n not in graph.inputs and re.fullmatch(r"(arr_\d+)?", n) for n, _ in pairs)
    with _reading(path):
        if pairs and unnamed:
            if len(pairs) != len(required):
                raise FeedError(
                    f"it holds {len(pairs)} unnamed arrays for the inputs {', '.join(required)}"
                )
            pairs = [(name, array) for name, (_, array) in zip(required, pairs, strict=True)]
        return _conformed(graph, dict(pairs))


def _conformed(graph: Graph, feeds: dict[str, Any]) -> dict[str, Any]:
    layouts = {name: input_layout(graph, name) for name in feeds}
    for name, layout in layouts.items():
        value, dtype = feeds[name], layout.dtype
        # .npy has no name for bfloat16 and its kin, and stores them as raw bytes.
        raw = isinstance(value, np.ndarray) and value.dtype.type is np.void
        if raw and dtype is not None and dtype.isbuiltin == 2 and dtype.itemsize == value.itemsize:
            feeds[name] = value.view(dtype)
    return {name: conform(name, feeds[name], layout) for name, layout in layouts.items()}


def read_named(path: Path) -> dict[str, Array]:
    kind = kind_of(path)
    with _reading(path):
        if kind == "tensor":
            return _read_tensor(path)
        if kind not in ("array", "arrays"):
            raise FeedError("it is not a .npy, .npz or .pb file")
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if kind == "array" else dict(loaded)
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise FeedError("it is an archive of something other than numpy arrays")
        return arrays


def _read_tensor(path: Path) -> dict[str, Array]:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.TensorProto.FromString(path.read_bytes())
    except DecodeError:
        proto = onnx.TensorProto()
    if not proto.data_type or proto.data_location == onnx.TensorProto.EXTERNAL:
        raise FeedError("it is not an ONNX tensor that holds its own data")
    return {proto.name: onnx.numpy_helper.to_array(proto)}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise FileError(path, "it is not an image, a WAV file, or a .npy, .npz or .pb") from None
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    except MemoryError:
        raise FileError(path, "its contents do not fit in memory") from None
    except (FeedError, LimitError) as error:
        raise FileError(path, str(error)) from None
    except _DAMAGED as error:
        if "allow_pickle" in str(error):
            cause = "it holds pickled objects, which are never loaded; save plain arrays"
            raise FileError(path, cause) from None
        raise FileError(path, f"it cannot be read: {error}") from None
