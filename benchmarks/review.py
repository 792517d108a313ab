"""How long `dgcn review` takes to show a large file in Chromium, to search it and to decide."""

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

from dgcn_jax.records.origins import ORIGIN_FIELD, Photo, Places
from dgcn_jax.records.record import MARK_FIELD, Mark
from dgcn_jax.records.result_layouts import layout_of
from dgcn_jax.storage.files import write_csv

DECISIONS, FOLDER_PHOTOS = 20, 500
TIMER = """([selector, text]) => {
    let began;
    addEventListener("keydown", (event) => (began = event.timeStamp), true);
    window.seconds = new Promise((done) => new MutationObserver((_, observer) => {
        if (!document.querySelector(selector).textContent.includes(text)) return;
        observer.disconnect();
        requestAnimationFrame(() => done((performance.now() - began) / 1000));
    }).observe(document.body, {subtree: true, childList: true}));
}"""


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
    layout = layout_of(file, ["alternative_1", "alternative_2", MARK_FIELD, ORIGIN_FIELD])
    assert layout
    layout.read("")
    lines, places, picture = [], Places(file.parent), Photo("", photo).picture
    for n, name in enumerate(names):
        best, *others = (f"A dog runs along the beach with {n + k} children." for k in range(3))
        origin = places.origin(Photo(name, file.parent / "photos" / name, name, picture))
        fields = {layout.id_key: name, "caption": best, "confidence": round(random.random(), 4)}
        fields |= {"alternatives": others, MARK_FIELD: str(Mark.of(best, "0000000a"))}
        lines.append(layout.row(fields | {ORIGIN_FIELD: str(origin)}).raw)
    file.write_text(layout.text(lines), encoding="utf-8")


def until(page: Page, selector: str, began: float) -> float:
    page.wait_for_function("(selector) => document.querySelector(selector)", arg=selector)
    return time.perf_counter() - began


def after_key(page: Page, key: str, selector: str, text: str) -> float:
    """By the browser's clock, from the key to the frame that shows the `text`."""
    time.sleep(0.7)  # A person's glance.
    page.evaluate(TIMER, [selector, text])
    page.keyboard.press(key)
    return float(page.evaluate("window.seconds"))


def work(page: Page, began: float) -> dict[str, float]:
    seconds = {"First photo and caption": until(page, "#viewer img", began)}
    seconds["Facts from a table"] = until(page, "#facts dd", began)
    seconds["A decision, until it is saved and the next photo is shown"] = statistics.median(
        after_key(page, "Enter", "#news", f"the caption of {page.inner_text('#name')}.")
        for _ in range(DECISIONS)
    )
    seconds["Undo"] = after_key(page, "Control+z", "#news", "Undid")
    began = time.perf_counter()
    page.keyboard.press("Escape")
    seconds["The overview, with ten thumbnails"] = until(page, "#grid li:nth-child(10) img", began)
    searches = []
    for digit in "12345":
        page.fill("#search", "")
        page.wait_for_selector("#found:not(:has-text(' of '))")
        searches.append(after_key(page, digit, "#found", " of "))
    return seconds | {"A search, the slowest of five": max(searches)}


def session(page: Page, file: Path) -> dict[str, float]:
    """Seconds, for the first two from the command's start."""
    command = [sys.executable, "-m", "dgcn_jax", "review", file.name, "--images=photos"]
    began = time.perf_counter()
    with subprocess.Popen(
        [*command, "--facts=facts.csv"], cwd=file.parent, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            page.goto(server.stdout.readline())
            return work(page, began)
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--suffix", choices=("csv", "jsonl", "json"), default="csv")
    parser.add_argument("--starts", type=int, default=3)
    args = parser.parse_args()
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        os.environ["XDG_STATE_HOME"] = f"{folder}/state"
        make_archive(file := Path(folder, f"captions.{args.suffix}"), args.rows)
        page = playwright.chromium.launch(executable_path=program, args=quiet).new_page()
        page.set_default_timeout(300_000)
        runs = [session(page, file) for _ in range(args.starts)]
    print(f"{args.rows:,} rows of {args.suffix}, the median of {args.starts} starts:")
    for name in runs[0]:
        print(f"{name}: {statistics.median(run[name] for run in runs):.2f} s")


if __name__ == "__main__":
    main()
