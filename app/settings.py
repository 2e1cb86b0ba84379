"""Where preferences and per-model state are kept. `OPSCOPE_STATE` names another folder."""

from __future__ import annotations

import os
from pathlib import Path

from platformdirs import user_state_path
from PySide6.QtCore import QSettings


def state_folder() -> Path:
    return Path(os.environ.get("OPSCOPE_STATE") or user_state_path("opscope"))


def settings() -> QSettings:
    return QSettings(str(state_folder() / "settings.ini"), QSettings.Format.IniFormat)
