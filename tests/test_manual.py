"""Links in the manual, and references to it from the source."""

import re
from functools import cache

import pytest

from support.paths import PROJECT_DIRECTORY

DOCS_DIRECTORY = PROJECT_DIRECTORY / "docs"
PAGES = [
    *(PROJECT_DIRECTORY / name for name in ("README.md", "CHANGELOG.md", "engines/MODEL_CARD.md")),
    *sorted(DOCS_DIRECTORY.glob("*.md")),
]
SOURCE_DIRECTORIES = (".ci", "benchmarks", "board_configs", "edge", "examples", "scripts", "tests", "tools")
SOURCE_SUFFIXES = {"", ".cu", ".html", ".jinja", ".js", ".py", ".service", ".yaml"}


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


@cache
def list_anchors(page):
    """Return the anchor of each heading, by GitHub's rules."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_relative_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(page)) if "://" not in link]


def is_resolvable(link, page):
    relative_path, _, anchor = link.partition("#")
    target = page.parent / relative_path if relative_path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_anchors_and_images_resolve(page):
    assert [link for link in list_relative_links(page) if not is_resolvable(link, page)] == []


def test_missing_pages_and_anchors_are_detected(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## 1. `edge run`\n[a](#1-edge-run) [b](page.md#comment) ![c](absent.png)\n```sh\n# comment\n```\n",
    )
    assert [is_resolvable(link, page) for link in list_relative_links(page)] == [True, False, False]


def test_references_from_the_source_resolve():
    paths = [PROJECT_DIRECTORY / "Makefile"]
    for directory in SOURCE_DIRECTORIES:
        paths += [path for path in (PROJECT_DIRECTORY / directory).rglob("*") if path.suffix in SOURCE_SUFFIXES]
    references = [
        (path, link)
        for path in paths
        if path.is_file()
        for link in re.findall(r"\bdocs/([\w-]+\.md(?:#[\w-]+)?)", path.read_text(encoding="utf-8", errors="replace"))
    ]
    assert references
    assert [(path, link) for path, link in references if not is_resolvable(link, DOCS_DIRECTORY / "config.md")] == []


def test_every_page_is_in_the_readme():
    linked_paths = {PROJECT_DIRECTORY / link for link in list_relative_links(PROJECT_DIRECTORY / "README.md")}
    assert set(DOCS_DIRECTORY.glob("*.md")) <= linked_paths


def test_every_image_is_used():
    linked_paths = {page.parent / link for page in PAGES for link in list_relative_links(page)}
    assert set((DOCS_DIRECTORY / "pictures").iterdir()) <= linked_paths
