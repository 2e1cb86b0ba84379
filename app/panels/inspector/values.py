"""Says in a line what a tensor holds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from opscope.engine.runtime.statistics import Statistics

_MOST_LISTED = 8


def is_listed(content: Any) -> bool:
    """Whether it has few enough values to be read at a glance."""
    return bool(content.size <= _MOST_LISTED * (1 if content.dtype.kind in "fcV" else 2))


def listed(content: Any) -> str:
    texts = [str(item) for item in np.ravel(content)]
    return f"[{', '.join(texts)}]" if content.ndim else texts[0]


def in_columns(content: Any, columns: int = 3) -> str:
    """Each line begins with the flat index of its first value."""
    texts = [str(item) for item in np.ravel(content)]
    width = max(map(len, texts), default=0)
    return "\n".join(
        f"{first:>2}: " + " ".join(text.rjust(width) for text in texts[first : first + columns])
        for first in range(0, len(texts), columns)
    )


def spread(found: Statistics) -> str:
    """Such as "-0.5 to 2, mean 0.1, 3 NaN"."""
    low, high = (_figure(x, found.dtype) for x in (found.minimum, found.maximum))
    if found.mean is None:
        return found.nonfinite_text
    if found.minimum == found.maximum:
        text = f"all {low}" if found.count > 1 and not found.nonfinite else low
    else:
        text = f"{low} to {high}, mean {found.mean:.4g}"
    return ", ".join(filter(None, (text, found.nonfinite_text)))


def _figure(value: float | None, dtype: str) -> str:
    return "" if value is None else f"{value:.0f}" if "int" in dtype else f"{value:.4g}"
