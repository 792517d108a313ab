"""Counts what captions of drawn pictures carry and invent, and which long captions are not whole.

python benchmarks/truth.py draw DIR          then caption DIR, by any system, into a .json
python benchmarks/truth.py count FILE.json
python benchmarks/truth.py whole FILE.json   for `--style long`, of any pictures
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks.drawn import NUMBER, draw_all

SMALL_WORDS = {"of", "by"}


def carries(caption: str, headline: str) -> bool:
    """Each word of the headline begins a word of the caption, as "month" does "monthly"."""
    words = set(headline.lower().split()) - SMALL_WORDS
    return all(re.search(rf"\b{word}", caption.lower()) for word in words)


def count(captions: dict[str, str], pictures: int, seed: int) -> dict[str, list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        drawn = draw_all(Path(folder), pictures, seed)
    texts = {name: captions.get(name, "") for name in drawn}
    return {
        "lack their headline": [x for x in drawn if not carries(texts[x], drawn[x].headline)],
        "invent a number": [x for x in drawn if {*NUMBER.findall(texts[x])} - drawn[x].numbers],
    }


def faults(captions: dict[str, str]) -> dict[str, list[str]]:
    patterns = {
        "are cut": r"""[^.!?"]$|[^.!?"]"$""",
        "loop": r"(?i)\b(\w+(?: \w+){0,7}) \1\b|\b((?:\w+ ){6}).*\2",
        "have Markdown": r"[*`|\n]|#\s|(?:^|[.:] )[-•] ",
        "begin with the image": r"(?i)^(?:in )?(?:the|this) (?:image|picture|photo)",
    }
    return {
        fault: [name for name, text in captions.items() if re.search(pattern, text)]
        for fault, pattern in patterns.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("step", choices=("draw", "count", "whole"))
    parser.add_argument("path", type=Path)
    parser.add_argument("--pictures", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="settings were chosen with 1")
    args = parser.parse_args()
    if args.step == "draw":
        draw_all(args.path, args.pictures, args.seed)
        return
    captions = {row["image_id"]: row["caption"] for row in json.loads(args.path.read_bytes())}
    found = faults(captions) if args.step == "whole" else count(captions, args.pictures, args.seed)
    for fault, names in found.items():
        print(f"{len(names)} of {len(captions)} {fault}", *names, sep="\n  ")


if __name__ == "__main__":
    main()
