"""The corpus's public files, and how each is fetched."""

from __future__ import annotations

import csv
import hashlib
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

LIST = Path(__file__).with_name("sources.csv")
GITHUB = "https://github.com"
# Offsets hold for one build, so every system takes the same wheels. They are read, not installed.
_ONE_BUILD = (
    "--only-binary=:all:",
    "--python-version=3.11",
    "--platform=manylinux2014_x86_64",
    "--platform=manylinux_2_28_x86_64",
)


@dataclass(frozen=True)
class Source:
    file: str
    source: str  # github:OWNER/REPOSITORY or pypi:PACKAGE
    revision: str
    path: str
    offset: str  # of a file that lies inside another; otherwise empty
    size: str
    sha256: str
    licence: str

    def matches(self, contents: bytes) -> bool:
        return hashlib.sha256(contents).hexdigest() == self.sha256


def read_sources(path: Path = LIST) -> list[Source]:
    with path.open(encoding="utf-8-sig", newline="") as lines:
        return [Source(**row) for row in csv.DictReader(lines)]


def _wheel(package: str, version: str, wheels: Path) -> Path:
    if not (folder := wheels / package).exists():
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", *_ONE_BUILD]
        subprocess.run([*pip, f"--dest={folder}", f"{package}=={version}"], check=False)
    for wheel in folder.glob("*.whl"):
        return wheel
    raise OSError(f"pip could not download {package} {version}")


def fetch(source: Source, folder: Path, wheels: Path, github: str = GITHUB) -> None:
    """Writes the file, unless it is there already. Other contents than the listed ones raise."""
    target = folder / source.file
    if target.exists() and source.matches(target.read_bytes()):
        return
    host, _, name = source.source.partition(":")
    if host == "pypi":
        with zipfile.ZipFile(_wheel(name, source.revision, wheels)) as wheel:
            contents = wheel.read(source.path)
    else:
        # This form of address also leads to the files that are kept in Git LFS.
        address = f"{github}/{name}/raw/{source.revision}/{quote(source.path)}"
        with urlopen(address, timeout=60) as reply:
            contents = reply.read()
    if source.offset:
        contents = contents[int(source.offset) :][: int(source.size)]
    if not source.matches(contents):
        raise OSError(f"{source.source} gave other contents than the list's SHA-256 stands for")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(contents)
