"""The manual's pages, and the code blocks in them."""

import re

from tests.support.data import ROOT

PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in (
        ROOT / "README.md",
        ROOT / "CHANGELOG.md",
        ROOT / "examples/README.md",
        ROOT / "tests/released/README.md",
        *sorted(ROOT.glob("docs/**/*.md")),
    )
}


def blocks(language, page=None):
    texts = [PAGES[ROOT / page]] if page else PAGES.values()
    found = [block for text in texts for block in re.findall(rf"(?s)```{language}\n(.*?)```", text)]
    assert found
    return found


def commands(page):
    """Gives each line of the page's `sh` blocks, with the output that the page shows below it, or None."""
    found = []
    for block, output in re.findall(r"(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", PAGES[ROOT / page]):
        *first, last = block.splitlines()
        found += [*((line, None) for line in first), (last, output or None)]
    return found
