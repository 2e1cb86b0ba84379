"""The largest things that Opscope accepts. Each is well above what real models need."""

from __future__ import annotations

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
