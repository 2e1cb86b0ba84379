"""The operators of IR versions 10 and 11."""

from opscope.engine.dialects.ir.table import MODERN, declare_all

declare_all()
DIALECT = MODERN
