"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from opscope.resources import sample_path
from tests.support.cli import opscope

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


@pytest.fixture
def beside_the_samples(tmp_path, monkeypatch):
    shutil.copytree(sample_path("digits").parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples(page, beside_the_samples):
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)
    assert len(names) > 1


@pytest.mark.parametrize("page", pages_with("console"))
def test_command_examples(page, beside_the_samples):
    """The lines under a command must be in its output. A comment gives an exit status but 0."""
    for example in re.split(r"^\$ opscope ", "".join(blocks(page, "console")), flags=re.M)[1:]:
        command, *lines = example.splitlines()
        status = re.search(r"# exit (\d)", command)
        outcome = opscope(*shlex.split(command, comments=True))
        assert outcome.status == (int(status[1]) if status else 0), (command, outcome.err)
        for line in lines:
            assert line.rstrip(" …") in outcome.out + outcome.err, command


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
