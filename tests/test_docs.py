"""The manual's command output and links. pytest runs its Python examples as doctests."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def transcripts():
    for page in PAGES:
        for language, block in FENCE.findall(page.read_text(encoding="utf-8")):
            if language == "console" and block.startswith("$ nodekit "):
                command, *output = block.replace("\\\n", "").splitlines()
                arguments = shlex.split(command)[2:]
                yield pytest.param(arguments, output, id=f"{page.name} {arguments[0]}")


@pytest.mark.parametrize(("arguments", "quoted"), list(transcripts()))
def test_quoted_output_is_what_the_command_prints(cli, monkeypatch, arguments, quoted):
    assert "--machine" in arguments, "a real host's output differs from machine to machine"
    monkeypatch.chdir(ROOT)
    outcome = cli(*arguments)
    assert (outcome.status, outcome.err) == (0, "")
    pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line) + "\n" for line in quoted)
    assert re.fullmatch(pattern, outcome.out), outcome.out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_the_readme_lists_every_page():
    assert {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} <= set(links(README))
