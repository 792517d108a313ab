"""Draws pictures such as a web site has, whose headline and numbers are known."""

import io
import random
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
_FACES = ("DejaVuSans-Bold", "DejaVuSerif-Bold", "DejaVuSans", "STIXGeneralBol")
_DARK = ("#14324f", "#6b1d3a", "#1d5c3f", "#3d2b6b", "#8a3b12", "#22262b")
_LIGHT = ("#fdf3d7", "#e4f1fb", "#f4f4f0", "#e7f6e3", "#fde8e4")
_NAMES = "Maple Harbor Juniper Copper Willow Summit Lantern Meadow Falcon Granite Orchard Cedar"
_TRADES = "Bakery Books Dental Coffee Cycles Studio Gardens Plumbing Pottery Travel"
_SEASONS = "Spring Summer Autumn Winter Weekend Holiday"
_EVENTS = "Sale|Book Fair|Jazz Night|Food Market|Open House|Film Festival|Fun Run|Craft Show"
_MEASURES = "Visitors Rainfall Orders Revenue Downloads Members Complaints Donations"
_GROUPS = {
    "Region": ("North", "South", "East", "West"),
    "Month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun"),
    "Weekday": ("Mon", "Tue", "Wed", "Thu", "Fri"),
    "Channel": ("Web", "Shop", "Phone", "Post"),
}
_NOTICES = (
    "Notice of Rent Increase|Change of Opening Hours|Annual General Meeting|Offer of Employment|"
    "Water Supply Interruption|Renewal of Membership|Parking Permit Reminder|Order Confirmation"
)
_WARNINGS = "Road Closed|Wet Paint|No Parking|Staff Only|Keep Gate Shut|Quiet Please|Deep Water"
_TOPICS = "Project Goals|Next Steps|Lessons Learned|Safety Rules|Hiring Plan|Budget Review"
_POINTS = (
    "Ask customers what they need|Keep the team small|Test every change|Write things down|"
    "Meet once a week|Share the results|Fix the oldest faults first"
)


class Drawn(NamedTuple):
    picture: Image.Image
    headline: str
    text: str
    """All that is written in it."""

    @property
    def numbers(self) -> set[str]:
        return set(NUMBER.findall(self.text))


class _Canvas:
    """It remembers what is written on it."""

    def __init__(self, size: tuple[int, int], ground: str | None, face: str) -> None:
        self._picture = Image.new("RGBA" if ground is None else "RGB", size, ground or (0, 0, 0, 0))
        self.draw, self._face = ImageDraw.Draw(self._picture), face
        self._written: list[str] = []

    def write(self, text: str, x: float, y: float, size: int, ink: str, anchor: str = "mm") -> None:
        """`x` and `y` are shares of the canvas. A line that is too long is made smaller."""
        width, height = self._picture.size
        font = ImageFont.truetype(_FONTS / f"{self._face}.ttf", size)
        if (excess := font.getlength(text) / (0.88 * width)) > 1:
            font = font.font_variant(size=size / excess)
        self.draw.text((x * width, y * height), text, ink, font, anchor)
        self._written.append(text)

    def done(self, headline: str) -> Drawn:
        return Drawn(self._picture, headline, "\n".join(self._written))


def _firm(rng: random.Random) -> str:
    return f"{rng.choice(_NAMES.split())} {rng.choice(_TRADES.split())}"


def _event(rng: random.Random) -> str:
    return f"{rng.choice(_SEASONS.split())} {rng.choice(_EVENTS.split('|'))}"


def _day(rng: random.Random) -> str:
    return f"{rng.choice(['March', 'June', 'August', 'October'])} {rng.randint(2, 28)}"


def banner(rng: random.Random, size: tuple[int, int] = (1200, 400)) -> Drawn:
    canvas, headline = _Canvas(size, rng.choice(_DARK), rng.choice(_FACES)), _event(rng)
    canvas.write(headline, 0.5, 0.4, size[1] // 4, "white")
    canvas.write(f"{rng.randrange(15, 65, 5)}% off tickets", 0.5, 0.74, size[1] // 8, "#ffd866")
    return canvas.done(headline)


def panorama(rng: random.Random) -> Drawn:
    return banner(rng, (2400, 300))


def logo(rng: random.Random) -> Drawn:
    """On a transparent ground, and white as often as not."""
    canvas, headline = _Canvas((800, 500), None, rng.choice(_FACES)), _firm(rng)
    ink = rng.choice(["white", rng.choice(_DARK)])
    canvas.draw.regular_polygon((400, 160, 100), rng.choice([3, 6, 40]), fill=ink)
    canvas.write(headline, 0.5, 0.72, 84, ink)
    return canvas.done(headline)


def poster(rng: random.Random) -> Drawn:
    canvas, headline = _Canvas((700, 1000), rng.choice(_LIGHT), rng.choice(_FACES)), _event(rng)
    ink = rng.choice(_DARK)
    canvas.write(headline, 0.5, 0.14, 76, ink)
    canvas.draw.ellipse((190, 270, 510, 590), rng.choice(_DARK))
    canvas.write(f"{_day(rng)}, {rng.randint(2, 8)} pm", 0.5, 0.7, 50, ink)
    canvas.write(f"{rng.randint(11, 240)} {rng.choice(_NAMES.split())} Street", 0.5, 0.8, 34, ink)
    return canvas.done(headline)


def sign(rng: random.Random) -> Drawn:
    canvas = _Canvas((800, 600), rng.choice(["#f7d117", "white"]), _FACES[0])
    headline = rng.choice(_WARNINGS.split("|")).upper()
    canvas.draw.rounded_rectangle((25, 25, 775, 575), 40, outline="#b01212", width=18)
    canvas.write(headline, 0.5, 0.42, 90, "black")
    canvas.write(f"Until {_day(rng)}", 0.5, 0.66, 44, "black")
    return canvas.done(headline)


def slide(rng: random.Random) -> Drawn:
    canvas, ink = _Canvas((1280, 720), "white", "DejaVuSans"), rng.choice(_DARK)
    headline = rng.choice(_TOPICS.split("|"))
    canvas.draw.rectangle((0, 0, 1280, 160), ink)
    canvas.write(headline, 0.06, 0.11, 68, "white", "lm")
    for n, point in enumerate(rng.sample(_POINTS.split("|"), 3)):
        canvas.write(f"• {point}", 0.08, 0.38 + 0.16 * n, 42, "#222222", "lm")
    return canvas.done(headline)


def letter(rng: random.Random) -> Drawn:
    canvas = _Canvas((1240, 1754), "white", rng.choice(["DejaVuSerif", "DejaVuSansMono"]))
    headline, firm = rng.choice(_NOTICES.split("|")), _firm(rng)
    body = (
        f"We are writing about your account, number {rng.randint(10_000, 99_999)}. Please read "
        f"this letter with care, and keep it. The change takes effect on {_day(rng)}. If you have "
        f"a question, call us within {rng.randint(10, 30)} days, and we will be glad to help."
    )
    lines = ["Dear Customer,", "", *textwrap.wrap(body, 60), "", "Yours faithfully,", firm]
    canvas.write(headline, 0.5, 0.12, 54, "black")
    for n, line in enumerate(lines):
        canvas.write(line, 0.1, 0.22 + 0.03 * n, 27, "black", "lm")
    return canvas.done(headline)


def _chart(rng: random.Random, kind: str) -> Drawn:
    group = rng.choice(list(_GROUPS))
    headline, names = f"{rng.choice(_MEASURES.split())} by {group}", _GROUPS[group]
    values, figure = [rng.randint(12, 95) for _ in names], Figure((8, 5), 110)
    axes = figure.subplots()
    axes.set_title(headline, size=20)
    if kind == "pie":
        axes.pie(values, labels=names, autopct="%.0f%%")
    elif kind == "bar":
        axes.bar(names, values, color=rng.choice(_DARK))
    else:
        axes.plot(names, values, "o-", color=rng.choice(_DARK))
    figure.savefig(file := io.BytesIO())
    low, high = axes.get_ylim()
    ticks = [x for x in axes.get_yticklabels() if low <= x.get_position()[1] <= high]
    written = [headline, *names, *(one.get_text() for one in [*axes.texts, *ticks])]
    return Drawn(Image.open(file).convert("RGB"), headline, "\n".join(written))


KINDS: dict[str, Callable[[random.Random], Drawn]] = {
    "banner": banner,
    "logo": logo,
    "bar-chart": lambda rng: _chart(rng, "bar"),
    "letter": letter,
    "poster": poster,
    "line-chart": lambda rng: _chart(rng, "line"),
    "slide": slide,
    "sign": sign,
    "pie-chart": lambda rng: _chart(rng, "pie"),
    "panorama": panorama,
}


def draw_all(folder: Path, count: int, seed: int) -> dict[str, Drawn]:
    """Each kind in turn, by the name of its file."""
    folder.mkdir(parents=True, exist_ok=True)
    kinds, found = list(KINDS), {}
    for n in range(count):
        kind = kinds[n % len(kinds)]
        found[name := f"{n:02}-{kind}.png"] = KINDS[kind](random.Random(f"{seed} {n}"))
        found[name].picture.save(folder / name)
    return found
