"""What a save needs to know of an .xml and its .bin."""

from __future__ import annotations

import os
from pathlib import Path

from opscope.engine.formats.files.chunks import Chunks
from opscope.engine.formats.files.companion import Companion
from opscope.engine.formats.ir.xml_text import EditableXml, parse_xml
from opscope.engine.formats.signatures import sibling

_HEAD_BYTES = 1 << 16  # room for a licence in a comment


def bin_beside(path: Path, text: bytes, weights: Chunks) -> Companion:
    def shifted(by: int) -> Chunks:
        document = EditableXml(text, parse_xml(text, path))
        for holder in document.root.iterfind(".//*[@offset][@size]"):
            is_constant = holder.tag != "data" or holder.getparent().get("type") == "Const"
            if is_constant and (offset := holder.get("offset").strip()).isdecimal():
                holder.set("offset", str(int(offset) + by))
        return [document.serialise()]

    return Companion(sibling(path, ".bin"), weights, shifted, _is_ir)


def _is_ir(path: Path) -> bool:
    """A file that cannot be looked into may be one. A .mapping or a drawing is not."""
    if not os.access(path, os.R_OK):
        return True
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"").lower()  # it may be UTF-16
    return b"<net " in b" ".join(head.split())
