"""Puts Opscope in a Linux desktop's applications menu."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from platformdirs import user_data_path

from opscope.engine.errors import FileError
from opscope.resources import DESKTOP_ENTRY, ICON


def install_desktop_entry() -> Path:
    """It starts this very installation, which need not be on the PATH."""
    # The format escapes twice: once for its quoted arguments, and once for any value.
    python = re.sub(r'["`$\\]', r"\\\g<0>", sys.executable).replace("\\", "\\\\").replace("%", "%%")
    entry = DESKTOP_ENTRY.read_text("utf-8")
    entry = entry.replace("Exec=opscope", f'Exec="{python}" -m opscope.app')
    entry = entry.replace("Icon=opscope", f"Icon={ICON}")
    path = user_data_path() / "applications" / DESKTOP_ENTRY.name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(entry, "utf-8")
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    return path
