"""Draws the README's picture from a real run: python tests/tui/screenshot.py"""

import os
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

from conftest import Terminal

ROOT = Path(__file__).parents[2]
CELL = (8.4, 18)
DARK = {"fg": "#d8dee9", "bg": "#1b1f27", "red": "#ff6b6b", "cyan": "#56b6c2"}
LIGHT = {"fg": "#24292f", "bg": "#ffffff", "red": "#cf222e", "cyan": "#1b7c83"}

PROGRAM = """\
import torch
from torch import nn


class Norm(nn.Module):
    def forward(self, x):
        mean = x.mean(0)
        variance = (x * x).mean(0) - mean * mean
        return (x - mean) / (variance + 1e-6).sqrt()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Linear(8, 64), Norm(), nn.Linear(64, 4)

    def forward(self, x):
        return self.head(self.norm(self.embed(x)).relu())


torch.manual_seed(0)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
for step in range(100):
    x = torch.randn(32, 8) + 1.2**step  # a sensor that drifts
    loss = nn.functional.cross_entropy(model(x), torch.randint(4, (32,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def as_svg(screen, palette):
    def colour(name, default):
        return palette[default] if name == "default" else palette.get(name, f"#{name}")

    across, down = CELL
    shapes = []
    for y in range(screen.lines):
        cells = [(x, screen.buffer[y][x]) for x in range(screen.columns)]
        for look, run in groupby(cells, lambda pair: pair[1]._replace(data="")):
            columns, characters = zip(*run, strict=True)
            text = "".join(character.data for character in characters)
            ink, ground = colour(look.fg, "fg"), colour(look.bg, "bg")
            ink, ground = (ground, ink) if look.reverse else (ink, ground)
            if ground != palette["bg"]:
                box = f'x="{columns[0] * across:.1f}" y="{y * down}" height="{down}"'
                shapes.append(
                    f'<rect {box} width="{len(columns) * across + 0.5:.1f}" fill="{ground}"/>'
                )
            if word := text.strip():
                x = (columns[0] + text.index(word)) * across
                font = (
                    ' font-weight="bold"' * look.bold
                    + ' text-decoration="underline"' * look.underscore
                )
                place = f'x="{x:.1f}" y="{y * down + 14}" textLength="{len(word) * across:.1f}"'
                shapes.append(f'<text {place} fill="{ink}"{font}>{escape(word)}</text>')
    width, height = round(screen.columns * across) + 24, screen.lines * down + 24
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="-12 -12 {width} {height}" xml:space="preserve" font-size="14" '
        "font-family=\"Menlo, 'DejaVu Sans Mono', Consolas, monospace\">\n"
        f'<rect x="-12" y="-12" width="{width}" height="{height}" rx="8" fill="{palette["bg"]}"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    ).replace("<text ", '<text style="white-space:pre" ')


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(PROGRAM)
        os.environ |= {"XDG_DATA_HOME": folder, "XDG_CONFIG_HOME": folder}
        command = [sys.executable, "-m", "tensorstep", "run", "train.py"]
        terminal = Terminal(command, folder, (24, 92)).until("made it here")
        picture = ROOT / "docs" / "images" / "terminal.svg"
        picture.parent.mkdir(exist_ok=True)
        picture.write_text(as_svg(terminal.screen, DARK), "utf-8")
        terminal.child.close(force=True)
