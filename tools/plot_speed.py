"""Draws docs/performance.svg from the first table in docs/performance.md."""

from plots import read_table, text, write

COLOURS = {"puna": "#0b7285", "ik_llama.cpp": "#e8a33d", "llama.cpp": "#adb5bd"}
LEFT, WIDTH, BAR, TOP = 270, 440, 11, 44
GROUP = (len(COLOURS) + 1) * BAR


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 1}" fill="{colour}"/>'


def main() -> None:
    rows = read_table("performance")
    parts = [text(LEFT - 10, 24, "tokens a second, each row to its own scale", "end")]
    for index, (name, colour) in enumerate(COLOURS.items()):
        parts += [bar(LEFT + 130 * index, 15, 18, colour), text(LEFT + 130 * index + 24, 24, name)]
    for number, row in enumerate(rows):
        top, fastest = TOP + number * GROUP, max(float(row[name]) for name in COLOURS)
        parts.append(text(LEFT - 10, top + 1.8 * BAR, row["work"], "end"))
        for index, (name, colour) in enumerate(COLOURS.items()):
            y, width = top + index * BAR, WIDTH * float(row[name]) / fastest
            parts += [bar(LEFT, y, width, colour), text(LEFT + width + 4, y + BAR - 2, row[name], size=10)]
    write("performance", LEFT + WIDTH + 50, TOP + len(rows) * GROUP, parts)


if __name__ == "__main__":
    main()
