"""That the manual's state diagrams are the code's tables, and that its links lead somewhere."""

import re
import unittest
from collections.abc import Iterator

from lib import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
TABLE = re.compile(r'name = "([^"]+)";.*?rows = (.*?)\}\);', re.DOTALL)
ROW = re.compile(r"KEEL_ROW\((\w+),\s+(\w+),\s+(\w+),")
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


def diagrams() -> Iterator[str]:
    """One for each table, without the rows that leave the state as it is."""
    for header in sorted(ROOT.glob("src/**/*.hpp")):
        for name, rows in TABLE.findall(header.read_text()):
            edges: dict[str, list[str]] = {}
            for start, event, end in ROW.findall(rows):
                if start != end:
                    edges.setdefault(f"{start} --> {end}", []).append(event)
            lines = "".join(f"  {edge}: {', '.join(events)}\n" for edge, events in edges.items())
            yield f"```mermaid\nstateDiagram-v2\n  accTitle: {name}\n  direction LR\n{lines}```\n"


def anchors(text: str) -> set[str]:
    headings = re.findall(r"^#+ (.*)$", FENCED.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


class Manual(unittest.TestCase):
    def test_the_state_diagrams_are_the_tables(self) -> None:
        page = (ROOT / "docs/architecture.md").read_text()
        wanted = list(diagrams())
        for diagram in wanted:
            self.assertTrue(diagram in page, f"docs/architecture.md must have:\n{diagram}")
        self.assertEqual(page.count("stateDiagram"), len(wanted))

    def test_every_link_leads_somewhere(self) -> None:
        for page in PAGES:
            for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", FENCED.sub("", page.read_text())):
                with self.subTest(page=page.name, link=link):
                    path, _, anchor = link.partition("#")
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(target.read_text()))

    def test_the_readme_lists_every_page(self) -> None:
        listed = set(re.findall(r"\]\(docs/([^)#]+)", (ROOT / "README.md").read_text()))
        self.assertEqual({page.name for page in ROOT.glob("docs/*.md")} - listed, set())
