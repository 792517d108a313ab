"""How long `dgcn review` takes to show a large file in Chromium, and to save a decision."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from dgcn_jax.records.record import MARK_FIELD, Mark
from dgcn_jax.records.result_layouts import layout_of
from dgcn_jax.storage.files import write_csv

STARTS, DECISIONS, FOLDER_PHOTOS = 3, 20, 500


def make_archive(file: Path, count: int) -> None:
    """Beside `file`, facts.csv and photos/, whose photos are links to 12-megapixel JPEGs."""
    random, names = np.random.default_rng(0), []
    pixels = random.integers(256, size=(300, 400, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((4000, 3000)).save(file.with_name("photo.jpg"))
    for n in range(count):
        names.append(f"{n // FOLDER_PHOTOS}/IMG_{n}.jpg")
        photo = file.parent / "photos" / names[-1]
        photo.parent.mkdir(parents=True, exist_ok=True)
        photo.symlink_to(file.with_name("photo.jpg"))
    facts = [[name, "Lagos", "Jane Okafor"] for name in names]
    write_csv(file.with_name("facts.csv"), [["image", "place", "people"], *facts])
    layout, lines = layout_of(file, ["alternative_1", "alternative_2", MARK_FIELD]), []
    assert layout
    layout.read("")
    for n, name in enumerate(names):
        best, *others = (f"A dog runs along the beach with {n + k} children." for k in range(3))
        fields = {layout.id_key: name, "caption": best, "confidence": random.random()}
        fields |= {"alternatives": others, MARK_FIELD: str(Mark.of(best))}
        lines.append(layout.row(fields).raw)
    file.write_text(layout.text(lines), encoding="utf-8")


def until(page: Page, selector: str, text: str, began: float) -> float:
    page.wait_for_function(
        "([selector, text]) => document.querySelector(selector).textContent.includes(text)",
        arg=[selector, text],
    )
    return time.perf_counter() - began


def session(page: Page, file: Path, left: int) -> dict[str, float]:
    """Seconds from the command's start, and from a key to the next photo."""
    command = [sys.executable, "-m", "dgcn_jax", "review", file.name, "--images=photos"]
    began, decisions = time.perf_counter(), []
    with subprocess.Popen(
        [*command, "--facts=facts.csv"], cwd=file.parent, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            page.goto(server.stdout.readline())
            seconds = {"First photo and caption": until(page, "#progress", "left", began)}
            seconds["Facts from a table"] = until(page, "#facts", "Lagos", began)
            for n in range(1, DECISIONS + 1):
                time.sleep(0.5)  # A person's glance.
                began = time.perf_counter()
                page.keyboard.press("Enter")
                decisions.append(until(page, "#progress", f"{left - n:,} left", began))
        finally:
            server.kill()
    return seconds | {"A decision": statistics.median(decisions)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--suffix", choices=("csv", "jsonl", "json"), default="csv")
    args = parser.parse_args()
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        make_archive(file := Path(folder, f"captions.{args.suffix}"), args.rows)
        page = playwright.chromium.launch(executable_path=program, args=quiet).new_page()
        runs = [session(page, file, args.rows - n * DECISIONS) for n in range(STARTS)]
    print(f"{args.rows:,} rows of {args.suffix}, the median of {STARTS} starts:")
    for name in runs[0]:
        print(f"{name}: {statistics.median(run[name] for run in runs):.2f} s")


if __name__ == "__main__":
    main()
