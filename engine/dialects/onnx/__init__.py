"""ONNX operators. Most other modules of this package register one family of them."""

from opscope.engine.dialects.onnx.dialect import OnnxDialect
from opscope.engine.dialects.onnx.table import COMMON_FAMILIES, load_families

load_families(COMMON_FAMILIES)

DIALECT = OnnxDialect()
