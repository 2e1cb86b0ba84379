"""Draws docs/images/speed.svg from the first table of ratios in docs/performance.md."""

from __future__ import annotations

import re
from pathlib import Path

_DOCS = Path(__file__).parents[1] / "docs"
_SERIES = (
    ("Every tensor kept, over ONNX Runtime", "#8a94a6"),
    ("Optimised, over the best peer", "#2f6fde"),
)
_LEFT, _TOP, _UNIT, _BAR, _ROW = 150, 44, 200, 16, 46


def _ratios() -> list[tuple[str, ...]]:
    section = (_DOCS / "performance.md").read_text(encoding="utf-8").split("## Inference")[1]
    table = next(part for part in section.split("\n\n") if part.startswith("|"))
    return re.findall(r"^\| ([^|]+) \| ([\d.]+) \| ([\d.]+)", table, re.MULTILINE)


def _box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{fill}"/>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{text}</text>'


def chart() -> str:
    rows = _ratios()
    width, foot = 700, _TOP + len(rows) * _ROW
    parts = [
        _box(0, 0, width, foot + 24, "#ffffff"),
        _box(_LEFT + _UNIT, _TOP - 6, 1, foot - _TOP + 6, "#1c2330"),
        _text(_LEFT + _UNIT, foot + 14, "the peer's time; shorter is faster", "middle"),
    ]
    for index, (title, fill) in enumerate(_SERIES):
        x = _LEFT + 290 * index
        parts += [_box(x, 12, 12, 12, fill), _text(x + 18, 23, title)]
    for row, (name, *ratios) in enumerate(rows):
        top = _TOP + row * _ROW
        parts.append(_text(_LEFT - 10, top + _BAR + 5, name, "end"))
        for index, (ratio, (_, fill)) in enumerate(zip(ratios, _SERIES, strict=True)):
            y, length = top + index * (_BAR + 1), float(ratio) * _UNIT
            label = _text(_LEFT + max(length, _UNIT) + 6, y + 13, ratio)
            parts += [_box(_LEFT, y, length, _BAR, fill), label]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{foot + 24}" '
        'font-family="sans-serif" font-size="12" fill="#1c2330">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


if __name__ == "__main__":
    (_DOCS / "images" / "speed.svg").write_text(chart(), encoding="utf-8")
