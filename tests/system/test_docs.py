"""Every link in the docs, and every page that the product names, leads somewhere."""

import re

import pytest
from harness import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# Other folders may hold a build.
SOURCES = (
    "base bench cli client cmake compiler deploy memnode policies preload proto scripts transport"
)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def links_of(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert [link for link in links_of(page) if not resolves(link, page)] == []


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    assert {ROOT / link for link in links_of(readme)} >= set(PAGES) - {readme}


def test_every_page_that_the_product_names_exists():
    paths = [path for name in SOURCES.split() for path in (ROOT / name).rglob("*")]
    text = "\n".join(path.read_text(errors="replace") for path in paths if path.is_file())
    # A man page escapes its hyphens.
    text = text.replace("\\-", "-")
    named = set(re.findall(r"\b(?:docs|share/doc/far)/([\w-]+\.md(?:#[\w-]+)?)", text))
    assert named
    assert [link for link in named if not resolves(f"docs/{link}", ROOT / "README.md")] == []
