"""Shapes as people type them."""

from __future__ import annotations

import re
import unicodedata

from opscope.engine.errors import EditError

_NAME = re.compile(r"[^\W\d][\w.:+*/ -]*")


def parse_shape(text: str) -> tuple[int | str | None, ...]:
    """Reads `4,3,224,224`, `4x3x224x224`, `[batch, 3, ?, -1]` or `4 3 224 224`.

    A name is a symbolic size; `?`, `None` and -1 are unknown ones. `[]` or `scalar` has rank 0.
    """
    body = unicodedata.normalize("NFKC", text).strip().removeprefix("torch.Size").strip("()[]{} ")
    if body in ("", "scalar"):
        if not text.strip():
            raise EditError("the shape is empty; write [] for a scalar")
        return ()
    if re.search("[,;]", body):
        parts = re.split("[,;]", body.removesuffix(","))
    else:
        # An x separates sizes only beside a number, so that names such as max_len survive.
        between = r"\s+[xX×*]\s+|×|(?<=[\d?])\s*[xX*]\s*|\s*[xX*]\s*(?=[\d?])|\s+"
        parts = re.split(between, body)
    return tuple(_parse_size(part.strip().strip("'\""), text) for part in parts)


def _parse_size(part: str, text: str) -> int | str | None:
    if part in ("?", "None", "null", "-1"):
        return None
    if part.isdecimal() and len(part) < 19:
        return int(part)
    if _NAME.fullmatch(part):
        return part
    raise EditError(
        f"'{part}' in the shape '{text}' is not a size: use a whole number, a name or ?"
    )
