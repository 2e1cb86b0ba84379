"""Where preferences and per-model state are kept. `OPSCOPE_STATE` names another folder."""

from __future__ import annotations

import os
from pathlib import Path

from platformdirs import user_state_path
from PySide6.QtCore import QSettings

# Whether each choice is dark; None follows the system.
THEMES = {"system": None, "light": False, "dark": True}


def state_folder() -> Path:
    return Path(os.environ.get("OPSCOPE_STATE") or user_state_path("opscope"))


def settings() -> QSettings:
    return QSettings(str(state_folder() / "settings.ini"), QSettings.Format.IniFormat)


def chosen_theme() -> str:
    name = str(settings().value("theme"))
    return name if name in THEMES else "system"


def recent_files() -> list[Path]:
    """The newest first."""
    stored = settings().value("recent", [], list)
    return [Path(path) for path in stored] if isinstance(stored, list) else []
