"""Recognises files that people take for models, and finds the file that belongs to another."""

from __future__ import annotations

from pathlib import Path

LFS_POINTER = "a Git LFS pointer, not the real file; run 'git lfs pull' to download it"
_HEAD_BYTES = 512

_PYTORCH = "a PyTorch file; export the model with torch.onnx.export"
_TENSORFLOW = "a TensorFlow model; convert it with tf2onnx (python -m tf2onnx.convert)"
_KERAS = "a Keras model; export it with model.export('model.onnx', format='onnx')"
_WEIGHTS = "which holds weights but no graph; export the model with optimum-cli export onnx"
_BY_SUFFIX = {
    **dict.fromkeys((".pt", ".pth", ".pt2", ".ptl"), _PYTORCH),
    **dict.fromkeys((".pb", ".pbtxt", ".meta"), _TENSORFLOW),
    **dict.fromkeys((".keras", ".h5"), _KERAS),
    ".ort": "in ONNX Runtime's own format; open the .onnx file that it was made from",
    ".blob": "compiled for a device; open the .xml file that it was made from",
}


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def is_lfs_pointer(path: Path) -> bool:
    return head_of(path).startswith(b"version https://git-lfs")


def foreign_kind(path: Path) -> str:
    """What a file that could not be read is, as far as that shows; otherwise empty."""
    head = head_of(path)
    is_zip, is_pickle = head.startswith(b"PK\3\4"), head[:1] == b"\x80" and head[1:2] in b"\2\3\4\5"
    kinds = (
        (is_lfs_pointer(path), LFS_POINTER),
        (
            (is_zip and (b"/data" in head or b".pkl" in head)) or b"\x8a\nl\xfc\x9cF" in head[:20],
            _PYTORCH,
        ),
        (head.startswith(b"\x89HDF") or (is_zip and b"keras_version" in head), _KERAS),
        (head[8:10] == b'{"', f"a safetensors file, {_WEIGHTS}"),
        (head.startswith(b"GGUF"), f"a GGUF file, {_WEIGHTS}"),
        (path.suffix.lower() in _BY_SUFFIX, _BY_SUFFIX.get(path.suffix.lower(), "")),
        (is_pickle, "a Python pickle; export the model with torch.onnx.export or skl2onnx"),
        (is_zip or head.startswith(b"\x1f\x8b"), "an archive; unpack it and open the model inside"),
        (b"<!doctype html" in head.lower(), "a web page; download the raw file instead"),
    )
    return next((kind for matches, kind in kinds if matches), "")


def sibling(path: Path, suffix: str) -> Path:
    """The file of the same name with that suffix, in whichever letter case it exists."""
    spellings = [path.with_suffix(s) for s in (suffix, suffix.upper(), suffix.title())]
    return next((other for other in spellings if other.exists()), spellings[0])
