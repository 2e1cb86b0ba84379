"""ONNX operators. Each other module of this package registers one family of them."""

import importlib
import pkgutil

from opscope.engine.dialects.onnx.dialect import OnnxDialect

for _module in pkgutil.iter_modules(__path__):
    if not _module.ispkg:
        importlib.import_module(f"{__name__}.{_module.name}")

DIALECT = OnnxDialect()
