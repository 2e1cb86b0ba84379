"""Reads values that someone has typed."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any

from opscope.engine.errors import FeedError

if TYPE_CHECKING:
    from opscope.engine.graph.graph import Graph

_SPELLINGS = {"true": True, "false": False}


def parse_values(text: str, subject: str, as_json: bool = False) -> Any:
    """One number, a flat list of several, or the nested lists of JSON."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if as_json or text.count("[") > 1:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise FeedError(f"{subject} has lists that are not JSON: {error}") from None
    inner = text.strip("[]()").strip().removesuffix(",")
    words = re.split(r"\s*[,;]\s*|\s+", inner)
    if re.search(r"\d,\d", inner) and re.search(r";|\d\s+[-\d]", inner):
        raise FeedError(f"{subject} has commas that may be decimal: write 0.5,1 and not '{text}'")
    numbers = [_number(word, subject) for word in words]
    return numbers if len(numbers) > 1 or text.startswith("[") else numbers[0]


def parse_numbers(text: str, subject: str) -> tuple[float, ...]:
    values = parse_values(text, subject)
    try:
        return tuple(map(float, values if isinstance(values, list) else [values]))
    except (TypeError, ValueError):
        raise FeedError(f"{subject} takes a flat list of numbers, not '{text}'") from None


def parse_pairs(texts: list[str], graph: Graph) -> dict[str, str] | None:
    """What to carry, from OUTPUT=INPUT. None if the one text is "none"."""
    if [text.lower() for text in texts] == ["none"]:
        return None
    pairs = {}
    for text in texts:
        known = [name for name in graph.outputs if text.startswith(f"{name}=")]
        output = max(known, key=len, default=text.partition("=")[0])
        if output == text or output.strip() in pairs:
            raise FeedError(f"write what to carry as OUTPUT=INPUT, each output once, not '{text}'")
        pairs[output.strip()] = text[len(output) + 1 :].strip()
    return pairs


def _number(word: str, subject: str) -> bool | int | float:
    if word.lower() in _SPELLINGS:
        return _SPELLINGS[word.lower()]
    try:
        return int(word) if re.fullmatch(r"[-+]?\d+", word) else float(word)
    except ValueError:
        raise FeedError(f"{subject} takes numbers such as 0.667,1,0.8, not '{word}'") from None
