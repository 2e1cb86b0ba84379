"""The orders in which a tensor's b, f, y and x axes can lie in memory."""

from __future__ import annotations

from dataclasses import dataclass

PLAIN = "bfyx"
AXES = "bfyx"


@dataclass(frozen=True)
class MemoryFormat:
    """`order` lists the axes from outermost to innermost.

    A blocked axis appears twice: in upper case it counts blocks, in lower case lanes.
    """

    order: str
    block: int = 1
    feature_alignment: int = 1

    def extents(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        """The b, f, y, x sizes rounded up to what is allocated."""
        steps = [self.block if axis.upper() in self.order else 1 for axis in AXES]
        steps[1] = max(steps[1], self.feature_alignment)
        return tuple(size + -size % step for size, step in zip(sizes, steps, strict=True))

    def split(self, extents: tuple[int, ...]) -> dict[str, int]:
        """The length of each letter of `order`, listed in logical order."""
        lengths = {}
        for axis, extent in zip(AXES, extents, strict=True):
            if axis.upper() in self.order:
                lengths[axis.upper()], lengths[axis] = extent // self.block, self.block
            else:
                lengths[axis] = extent
        return lengths


FORMATS: dict[str, MemoryFormat] = {
    **dict.fromkeys(("bfyx", "nchw", "oihw"), MemoryFormat("bfyx")),
    **dict.fromkeys(("byxf", "nhwc"), MemoryFormat("byxf")),
    "yxfb": MemoryFormat("yxfb"),
    "fyxb": MemoryFormat("fyxb"),
    "byxf_af32": MemoryFormat("byxf", feature_alignment=32),
    "b_fs_yx_fsv4": MemoryFormat("bFyxf", 4),
    "nChw8c": MemoryFormat("bFyxf", 8),
    "nChw16c": MemoryFormat("bFyxf", 16),
    "OIhw8i8o": MemoryFormat("BFyxfb", 8),
    "OIhw16i16o": MemoryFormat("BFyxfb", 16),
    "OIhw8o8i": MemoryFormat("BFyxbf", 8),
    "os_iyx_osv16": MemoryFormat("Bfyxb", 16),
    "os_iyx_osv32": MemoryFormat("Bfyxb", 32),
    "os_iyx_osv64": MemoryFormat("Bfyxb", 64),
}

PLAIN_FORMATS = frozenset(name for name, spec in FORMATS.items() if spec == FORMATS[PLAIN])
BLOCKED_BY_LANES = {4: "b_fs_yx_fsv4", 8: "nChw8c", 16: "nChw16c"}
