"""Shortcuts on each system."""

from collections import Counter
from types import SimpleNamespace

import pytest

from opscope.app.shell import keys


@pytest.mark.parametrize(
    ("system", "taken"), [("linux", ()), ("darwin", ("Ctrl+F5", "F11", "Shift+F11", "Alt+3"))]
)
def test_no_key_is_the_systems_or_serves_two_commands(ui, monkeypatch, system, taken):
    monkeypatch.setattr(keys, "sys", SimpleNamespace(platform=system))
    records = ui.window.commands.records.values()
    used = Counter(key.toString() for each in records for key in keys.shortcuts(each.shortcut))
    assert "" not in used and max(used.values()) == 1
    assert not used.keys() & taken and ("F11" in used) == (system == "linux")
