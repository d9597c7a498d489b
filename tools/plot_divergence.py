"""Draws docs/quantization.svg from the first table in docs/quantization.md."""

from math import log

from plots import read_table, text, write

LEFT, TOP, WIDTH, HEIGHT = 70, 40, 600, 340
SIZES = range(600, 1501, 100)
DIVERGENCES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
COLOURS = {"named types": "#e8a33d", "--size": "#0b7285"}


def across(size: float) -> float:
    return LEFT + WIDTH * (size - SIZES[0]) / (SIZES[-1] - SIZES[0])


def down(divergence: float) -> float:
    return TOP + HEIGHT * log(DIVERGENCES[-1] / divergence) / log(DIVERGENCES[-1] / DIVERGENCES[0])


def line(points: list[tuple[float, float]], colour: str) -> str:
    corners = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    return f'<polyline points="{corners}" fill="none" stroke="{colour}" stroke-width="1.5"/>'


def dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4" fill="{colour}"/>'


def main() -> None:
    parts = [text(10, 22, "KL divergence: lower is better"), text(LEFT + WIDTH / 2, TOP + HEIGHT + 40, "MB", "middle")]
    parts += [text(across(size), TOP + HEIGHT + 20, str(size), "middle") for size in SIZES]
    for divergence in DIVERGENCES:
        y = down(divergence)
        parts += [line([(LEFT, y), (LEFT + WIDTH, y)], "#e9ecef"), text(LEFT - 8, y + 4, f"{divergence:g}", "end")]
    for index, (name, colour) in enumerate(COLOURS.items()):
        parts += [dot(460 + 120 * index, 18, colour), text(470 + 120 * index, 22, name)]
        rows = [row for row in read_table("quantization") if ("--size" in row["file"]) == (name == "--size")]
        points = [(across(float(row["MB"])), down(float(row["divergence"].split()[0]))) for row in rows]
        parts += [line(points, colour), *(dot(x, y, colour) for x, y in points)]
        if name != "--size":
            parts += [text(x + 6, y - 6, row["file"]) for (x, y), row in zip(points, rows, strict=True)]
    write("quantization", LEFT + WIDTH + 30, TOP + HEIGHT + 50, parts)


if __name__ == "__main__":
    main()
