"""Draws speed-ups as an SVG bar chart."""

import math
from html import escape

COLOURS = ("#2563eb", "#f59e0b", "#10b981")
LEFT, PLOT, RIGHT, TOP, BAR, GAP = 130, 480, 50, 52, 12, 10


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    # XML has no way at all to write most control characters.
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in words)
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(shown)}</text>'


def bar(x: float, y: float, width: float, peer: int) -> str:
    colour = COLOURS[peer % len(COLOURS)]
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 1}" fill="{colour}"/>'


def speedup_chart(title: str, peers: list[str], speedups: dict[str, list[float]]) -> str:
    """A group of bars for each model, with one for each peer. A line marks equal speed."""
    scale = PLOT / (math.ceil(2 * max(1, *map(max, speedups.values()))) / 2)
    group = BAR * len(peers) + GAP
    width, height = LEFT + PLOT + RIGHT, TOP + group * len(speedups) + GAP
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>', text(LEFT, 18, title)]
    for peer, name in enumerate(peers):
        parts += [bar(LEFT + 150 * peer, 28, BAR, peer), text(LEFT + 150 * peer + 18, 38, name)]
    for row, (model, values) in enumerate(speedups.items()):
        top = TOP + row * group
        parts.append(text(LEFT - 8, top + BAR * len(peers) / 2 + 3, model, "end"))
        for peer, value in enumerate(values):
            y = top + peer * BAR
            parts += [bar(LEFT, y, value * scale, peer), text(LEFT + value * scale + 4, y + 10, f"{value:.2f}")]
    parts.append(f'<path d="M{LEFT + scale:.0f} {TOP - 4}V{height - GAP}" stroke="black" stroke-dasharray="3"/>')
    size = f'width="{width}" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
