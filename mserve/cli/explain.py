"""`mserve explain`."""

import argparse
import asyncio
import itertools
import json
import statistics

from rich.color import Color, blend_rgb
from rich.color_triplet import ColorTriplet
from rich.console import Console
from rich.style import Style
from rich.text import Text

from mserve.cli.attributions import Grid, Pixels, Words, attributions
from mserve.cli.client import Client
from mserve.cli.inputs import Input, find_inputs, send
from mserve.cli.predict import print_replies
from mserve.logs import printable
from mserve_archiver.terminal import spinner

# Blue and orange, which colour-blind readers can tell apart too.
_FOR, _AGAINST = ColorTriplet(70, 150, 255), ColorTriplet(255, 130, 40)
_PAPER, _INK = ColorTriplet(240, 240, 240), Color.from_rgb(0, 0, 0)
_COLD, _HOT = ColorTriplet(15, 10, 50), ColorTriplet(255, 220, 60)
_SHADES = " .:-=+*#%@"
_STRONGEST = 5
_MAP_CELLS = 32


def main(arguments: argparse.Namespace) -> int:
    client, inputs = Client(arguments, "inference"), find_inputs(arguments)
    if arguments.json:
        asyncio.run(print_replies(client, "explanations", arguments, inputs))
        return 0
    console = Console()
    for index, item in enumerate(inputs):
        with spinner("Explaining"):
            body = asyncio.run(_ask(client, arguments, item))
        console.line(bool(index))
        _show(console, body)
    return 0


async def _ask(client: Client, arguments: argparse.Namespace, item: Input) -> bytes:
    async with send(client, "explanations", arguments, item) as response:
        return await response.read()


def _show(console: Console, body: bytes) -> None:
    try:
        found = attributions(json.loads(body))
    except (ValueError, RecursionError):
        found = []
    if not found:
        print(printable(body.decode(errors="backslashreplace").rstrip()))
    has_colour = console.color_system is not None and not console.no_color
    for each in found:
        if each.title:
            console.print(Text(_on_one_line(each.title), "bold"))
        if isinstance(each, Pixels):
            console.print(_heat_map(each.strength, has_colour), soft_wrap=True)
        elif has_colour:
            _show_coloured(console, each)
        else:
            print(_table(each.scored))


def _show_coloured(console: Console, words: Words) -> None:
    strongest = sorted(words.scored, key=lambda pair: -abs(pair[1]))[:_STRONGEST]
    most = abs(strongest[0][1]) or 1

    def coloured(word: str, score: float) -> Text:
        ground = blend_rgb(_PAPER, _FOR if score > 0 else _AGAINST, abs(score) / most)
        return Text(_on_one_line(word), Style(color=_INK, bgcolor=Color.from_triplet(ground)))

    console.print(Text(" ").join(itertools.starmap(coloured, words.scored)))
    console.print(Text.assemble("\n", coloured(" for ", most), " ", coloured(" against ", -most)))
    print(_table(strongest))


def _table(scored: list[tuple[str, float]]) -> str:
    return "\n".join(f"{score:+8.3f}  {_on_one_line(word)}" for word, score in scored)


def _heat_map(strength: Grid, has_colour: bool) -> Text:
    """Each cell is two characters wide, which makes it about square."""
    step = -(-max(len(strength), len(strength[0])) // _MAP_CELLS)
    cells = [
        [
            statistics.fmean(v for row in strength[y : y + step] for v in row[x : x + step])
            for x in range(0, len(strength[0]), step)
        ]
        for y in range(0, len(strength), step)
    ]
    most = max(map(max, cells)) or 1

    def draw(value: float) -> Text:
        if has_colour:
            heat = Color.from_triplet(blend_rgb(_COLD, _HOT, value / most))
            return Text("  ", Style(bgcolor=heat))
        return Text(2 * _SHADES[round(value / most * (len(_SHADES) - 1))])

    return Text("\n").join(Text().join(map(draw, row)) for row in cells)


def _on_one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
