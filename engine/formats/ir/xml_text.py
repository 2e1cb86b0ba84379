"""Parses XML safely, and writes an edited tree back with the untouched text as it was."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from xml.sax.saxutils import escape, quoteattr

from lxml import etree

from opscope.engine.errors import FileError, UnsupportedError

Element: TypeAlias = Any

_MARKUP = re.compile(
    r"<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>"
    r"""|(?P<tag><(?![!?])(?:[^>"']+|"[^"]*"|'[^']*')*+>)""",
    re.DOTALL,
)


def parse_xml(data: bytes, path: Path) -> Element:
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        cause = " ".join(str(error.msg).split())
        raise FileError(path, f"its XML is truncated or damaged: {cause}") from error
    doctype = root.getroottree().docinfo.internalDTD
    if doctype is not None and (doctype.entities() or doctype.system_url):
        raise FileError(path, "it declares XML entities, which Opscope never resolves")
    return root


def set_attributes(element: Element, values: Mapping[str, Any]) -> None:
    """A value of None removes the attribute."""
    for name, value in values.items():
        if value is None:
            element.attrib.pop(name, None)
        else:
            element.set(name, str(value))


def set_children(parent: Element, children: list[Element]) -> None:
    if list(parent) != children:
        parent[:] = children


def child(parent: Element, tag: str, index: int | None = None) -> Element:
    """The first child with this tag, added if there is none."""
    found = parent.find(tag)
    if found is None:
        found = parent.makeelement(tag)
        parent.insert(len(parent) if index is None else index, found)
    return found


@dataclass
class _Written:
    """An element's text: what precedes it, its start tag, and all that follows its last child."""

    lead: str
    start: str
    end: str
    attributes: dict[str, str]
    text: str | None
    is_leaf: bool


class EditableXml:
    """Change `root` and its descendants, then call `serialise`.

    Serialising a tree would respell every tag and drop comments, so each element that is left
    alone is written from the file's own text.
    """

    def __init__(self, data: bytes, original: Element) -> None:
        self.root = copy.deepcopy(original)
        self._twins = dict(zip(original.iter(), self.root.iter(), strict=True))
        self._codec = json.detect_encoding(data)
        if self._codec == "utf-8":
            self._codec = original.getroottree().docinfo.encoding
        try:
            text = data.decode(self._codec)
        except LookupError:
            raise UnsupportedError(f"the encoding '{self._codec}' cannot be written") from None
        self._written: dict[Element, _Written] = {}
        self._trailer = text[self._split(text) :]
        first = self._written[self.root[0]].lead
        self._newline = "\r\n" if "\r\n" in first else "\n"
        self._indent = re.split(r"[^ \t]", first)[-1]

    def take(self, original: Element) -> Element:
        """The editable twin of an element. A second request, or a stranger, gets a copy."""
        twin = self._twins.pop(original, None)
        return copy.deepcopy(original) if twin is None else twin

    def serialise(self) -> bytes:
        text = "".join(self._pieces(self.root, 0)) + self._trailer
        return text.encode(self._codec, "xmlcharrefreplace")

    def _split(self, text: str) -> int:
        elements, unclosed, position = self.root.iter(), list[_Written](), 0
        for match in _MARKUP.finditer(text):
            if not (tag := match["tag"]):
                continue
            before, position = text[position : match.start()], match.end()
            if tag.startswith("</"):
                unclosed.pop().end = before + tag
                continue
            element = next(elements)
            written = _Written(
                before, tag, "", dict(element.attrib), element.text, not len(element)
            )
            self._written[element] = written
            if not tag.endswith("/>"):
                unclosed.append(written)
        return position

    def _pieces(self, element: Element, depth: int) -> Iterator[str]:
        old, line = self._written.get(element), self._newline + self._indent * depth
        is_leaf, text = not len(element), (element.text or "").strip()
        same_form = old is not None and old.is_leaf == is_leaf and old.text == element.text
        if old is not None and same_form:
            end = old.end
        else:
            end = f"{escape(text) if is_leaf else line}</{element.tag}>"
            end = end if text or not is_leaf else ""
        yield old.lead if old else line
        if old is not None and bool(end) == bool(old.end) and old.attributes == element.attrib:
            yield old.start
        else:
            pairs = "".join(f" {name}={quoteattr(value)}" for name, value in element.items())
            empty = " />" if old and old.start.endswith(" />") else "/>"
            yield f"<{element.tag}{pairs}{'>' if end else empty}"
        for inner in element:
            yield from self._pieces(inner, depth + 1)
        yield end
