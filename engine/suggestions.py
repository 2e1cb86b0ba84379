"""Guesses the name that someone meant."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_MOST = 3


def suggestion(asked: object, known: Iterable[str]) -> str:
    """The end of an error's text, such as "; did you mean 'conv1'?". Empty if nothing is close."""
    wanted, names = str(asked).casefold(), [name for name in dict.fromkeys(known) if name]
    close = [name for name in names if name.casefold() == wanted.strip()]
    if not close and len(wanted) > 2:  # exporters put long paths before a name
        close = sorted((name for name in names if wanted in name.casefold()), key=len)
    close = close[:_MOST] or difflib.get_close_matches(str(asked), names, 1)
    return f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
