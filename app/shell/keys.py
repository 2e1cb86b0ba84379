"""A command's keys on this system. On macOS, Qt reads Ctrl as Command and Alt as Option."""

from __future__ import annotations

import sys

from PySide6.QtGui import QKeySequence

# Keys that macOS keeps for itself, and what takes their place.
_ON_MACOS = {
    "Ctrl+F5": "Ctrl+Alt+R",  # VoiceOver
    "Ctrl+Tab": "Meta+Tab",  # the switcher of applications; Meta is the Control key
    "F11": "Ctrl+I",  # Show Desktop
    "Shift+F11": "Ctrl+Shift+I",  # the same, in slow motion
    "Ctrl+Shift+M": "Ctrl+Alt+L",  # the service that opens a man page
    **{f"Alt+{digit}": f"Ctrl+Alt+{digit}" for digit in "1234"},  # these type signs, such as #
}


def shortcuts(listed: str) -> list[QKeySequence]:
    """Several are separated by "; "."""
    swaps = _ON_MACOS if sys.platform == "darwin" else {}
    return [QKeySequence(swaps.get(keys, keys)) for keys in listed.split("; ") if keys]


def spelled(keys: str) -> str:
    """As this system writes them, for a sentence that names them."""
    return shortcuts(keys)[0].toString(QKeySequence.SequenceFormat.NativeText)
