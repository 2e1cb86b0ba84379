"""The largest things that Opscope accepts. Each is well above what real models need."""

from __future__ import annotations

import math
import os
from typing import NamedTuple

from opscope.engine.errors import LimitError


class Limit(NamedTuple):
    what: str
    most: int

    def check(self, value: int, subject: str = "it") -> None:
        if value > self.most:
            raise LimitError(f"{subject} has {value:,} {self.what}; the limit is {self.most:,}")


# A file that describes a graph: .onnx, .xml or .tza. Protobuf itself stops here.
FILE_BYTES = Limit("bytes", 2**31 - 1)
NODES = Limit("nodes", 2_000_000)
NESTING = Limit("levels of subgraphs and function calls", 24)
RANK = Limit("axes", 32)
TENSOR_BYTES = Limit("bytes", 2**38)
# Windows cannot tell, but it refuses an allocation that it could not back.
PHYSICAL_BYTES = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else None
)
MEMORY_BYTES = Limit("bytes", min(PHYSICAL_BYTES or math.inf, TENSOR_BYTES.most))  # type: ignore[arg-type]
