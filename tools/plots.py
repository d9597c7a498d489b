"""What the plots in the docs share: a page's first table goes in, and an SVG file beside it comes out."""

from collections.abc import Iterable
from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"


def read_table(page: str) -> list[dict[str, str]]:
    lines = dropwhile(lambda line: not line.startswith("|"), (DOCS / f"{page}.md").read_text("utf-8").splitlines())
    head, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in takewhile(bool, lines))
    return [dict(zip(head, row, strict=True)) for row in rows]


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-size="{size}">{escape(words)}</text>'


def write(page: str, width: int, height: int, parts: Iterable[str]) -> None:
    size = f'width="{width}" height="{height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif"><rect {size} fill="white"/>'
    (DOCS / f"{page}.svg").write_text("\n".join([opening, *parts, "</svg>\n"]), "utf-8")
