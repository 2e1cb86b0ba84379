"""The zip that may follow a model, with its labels and vocabularies."""

from __future__ import annotations

import io
import zipfile
import zlib

from opscope.engine.formats.tflite.origins import MalformedError

_MOST_BYTES = 1 << 28
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)


def with_files_of(old: bytes, model: bytes | bytearray) -> bytes | bytearray:
    """A zip's directory counts from the start of the file, so it is written anew."""
    if not zipfile.is_zipfile(io.BytesIO(old)):
        return model
    result = io.BytesIO(model)
    result.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(io.BytesIO(old)) as source, zipfile.ZipFile(result, "w") as target:
            if sum(entry.file_size for entry in source.infolist()) > _MOST_BYTES:
                raise MalformedError("the files appended to it would take over 256 MiB")
            target.comment = source.comment
            for entry in source.infolist():
                target.writestr(entry, source.read(entry))
    except _DAMAGE as error:
        raise MalformedError(f"the zip appended to it is damaged: {error}") from error
    return result.getvalue()
