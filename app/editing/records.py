"""A folder that holds one JSON record and its arrays. `docs/editing.md` gives the format."""

from __future__ import annotations

import hashlib
import io
import json
import threading
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.editing.arrays import storable
from opscope.engine.errors import FileError
from opscope.engine.formats.files.atomic import write_atomically
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.tensor import Tensor

VERSION = 1
_RECORD = "record.json"


class RecordFolder:
    """`kind` is the record's "format". An array is written once, however often the record is."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path, self._kind = path, kind
        self._lock = threading.Lock()
        self._written: dict[int, tuple[Any, dict[str, str]]] = {}

    def write(self, data: dict[str, Any]) -> None:
        with self._lock:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            earlier, self._written = self._written, {}

            def encode(value: Any) -> Any:
                if isinstance(value, np.generic):
                    return value.item()
                entry = self._written.get(id(value)) or earlier.get(id(value))
                self._written[id(value)] = entry = entry or (value, self._write_array(value))
                return entry[1]

            text = json.dumps({"format": self._kind, "version": VERSION, **data}, default=encode)
            write_atomically([{self.path / _RECORD: [text.encode()]}])
            wanted = {reference["$array"] for _, reference in self._written.values()}
            for file in self.path.glob("*.npy"):
                if file.name not in wanted:
                    file.unlink()

    def read(self) -> dict[str, Any] | None:
        """None if there is no record."""
        file = self.path / _RECORD
        if not file.is_file():
            return None
        try:
            record = json.loads(file.read_bytes())
            if (record["format"], record["version"]) != (self._kind, VERSION):
                raise FileError(file, "another version of Opscope wrote it")
            return self._with_arrays(record)
        except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
            raise FileError(file, f"it is damaged ({error})") from error

    def _write_array(self, value: Any) -> dict[str, str]:
        array, file = value.array if isinstance(value, Tensor) else value, io.BytesIO()
        np.save(file, storable(array), allow_pickle=False)
        name = f"{hashlib.sha256(file.getbuffer()).hexdigest()[:32]}.npy"
        if not (self.path / name).exists():
            write_atomically([{self.path / name: [file.getbuffer()]}])
        return {"$array": name, "dtype": type_name(array.dtype)}

    def _with_arrays(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._with_arrays(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys() != {"$array", "dtype"}:
            return {key: self._with_arrays(item) for key, item in value.items()}
        array = np.load(self.path / Path(value["$array"]).name, allow_pickle=False)
        return array.astype(object) if value["dtype"] == "string" else array.view(value["dtype"])
