"""The operators of IR versions 2 to 7."""

from opscope.engine.dialects.ir.table import LEGACY, declare_all

declare_all()
DIALECT = LEGACY
