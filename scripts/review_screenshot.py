"""Makes the screenshots in docs/how-to: `dgcn review` on pictures that are drawn here.

The captions and their scores are written here too, and are no model's. It needs Playwright, and
`chromium` on the PATH.
"""

import io
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright

from dgcn_jax.captioning.photo_list import list_photos
from dgcn_jax.records.record import Record, Status
from dgcn_jax.records.result_file import result_file

OUTPUT = Path(__file__).parents[1] / "docs/how-to"
WIDTH, HEIGHT = 1500, 1000
LIGHTS = {  # The sky, the sun, the hills and the water.
    "at noon": ("#a9d8f2", "#fff6cf", "#6fa583", "#3f88b5"),
    "at sunset": ("#f7c59a", "#fff1d0", "#9a6a7c", "#4d6491"),
    "at night": ("#27345c", "#eef0f7", "#1b2542", "#324a78"),
}
SAILS = {"red": "#d9483b", "yellow": "#f2c14e", "white": "#f8f8f4", "green": "#3d9a6c"}
BOATS = {1: "A {} sailing boat", 2: "Two {} sailing boats", 3: "Three {} sailing boats"}


def harbour(light: str, sail: str, boats: int, seed: int) -> Image.Image:
    (sky, sun, hills, water), chance = LIGHTS[light], random.Random(seed)
    draw = ImageDraw.Draw(image := Image.new("RGB", (WIDTH, HEIGHT), sky))
    draw.circle((chance.randint(250, 900), chance.randint(170, 300)), 85, sun)
    for x in range(-100, WIDTH, 380):
        draw.ellipse((x, chance.randint(400, 500), x + 700, 900), hills)
    draw.rectangle((0, 600, WIDTH, HEIGHT), water)
    for _ in range(26):
        x, y = chance.randint(0, WIDTH), chance.randint(630, HEIGHT)
        draw.line((x, y, x + chance.randint(40, 120), y), sky, 4)
    draw.ellipse((1130, 590, 1600, 720), "#4b4f5c")
    draw.polygon([(1270, 620), (1290, 290), (1360, 290), (1380, 620)], "#f8f8f4")
    draw.polygon([(1278, 490), (1283, 410), (1367, 410), (1372, 490)], "#d9483b")
    draw.rectangle((1295, 240, 1355, 290), "#f2c14e")
    draw.polygon([(1275, 240), (1325, 190), (1375, 240)], "#4b4f5c")
    for n in range(boats):
        x, y = 230 + 340 * n + chance.randint(0, 70), chance.randint(720, 860)
        draw.polygon([(x - 130, y), (x + 140, y), (x + 95, y + 50), (x - 95, y + 50)], "#5a3b2e")
        draw.polygon([(x, y - 310), (x, y - 14), (x + 130, y - 14)], SAILS[sail])
        draw.polygon([(x - 12, y - 250), (x - 12, y - 14), (x - 110, y - 14)], SAILS[sail])
    return image


def make_archive(folder: Path) -> None:
    """photos/, facts.csv and captions.jsonl. The least sure caption has the wrong tower."""
    scenes = [(light, sail) for sail in SAILS for light in LIGHTS] * 2
    drafts = {}
    for n, (light, sail) in enumerate(scenes):
        name, boats = f"{1987 + n % 2}/harbour_{n:02}.png", 1 + (n + n // 3 + 1) % 3
        (folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        harbour(light, sail, boats, n).save(folder / "photos" / name)
        subject, tower = BOATS[boats].format(sail), "church" if n % 5 == 1 else "lighthouse"
        drafts[name] = (
            f"{subject} near a {tower} {light}.",
            {
                "confidence": round(0.21 + 0.03 * ((n - 1) * 7 % 24), 2),
                "alternatives": [f"{subject} passing a lighthouse.", f"A harbour {light}."],
                "doubtful": ["church"] * (tower == "church"),
            },
        )
    rows = "".join(f"{name},Bergen,{name[:4]}\n" for name in drafts)
    (folder / "facts.csv").write_text(f"image,place,date\n{rows}")
    photos = list_photos([folder / "photos"])
    with result_file(folder / "captions.jsonl", 3, photos, overwrite=False) as file:
        for photo in photos:
            caption, details = drafts[photo.key]
            file.put(photo, Record(Status.DRAFT, caption, "00000000"), details)


def screenshots(address: str) -> list[bytes]:
    """Of one photo in the light scheme, and of the overview in the dark one."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1120, "height": 640})
        page.goto(f"{address}?screen=overview&sort=surest")
        for n in (0, 4, 5, 6, 8):
            page.locator("#grid input").nth(n).click()
        page.click("#accept-selected")
        page.wait_for_selector("#grid .accepted")
        page.goto(address)
        page.wait_for_selector("#lacks")
        shots = [page.screenshot()]
        page.emulate_media(color_scheme="dark")
        page.goto(f"{address}?screen=overview&sort=surest")
        page.locator("#grid img").nth(7).wait_for()
        page.locator("#grid input").nth(2).click()
        return [*shots, page.screenshot()]


def main() -> None:
    command = ["review", "captions.jsonl", "--images=photos", "--facts=facts.csv"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        make_archive(Path(folder))
        program = [sys.executable, "-m", "dgcn_jax", *command]
        with subprocess.Popen(program, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                shots = screenshots(server.stdout.readline().strip())
            finally:
                server.terminate()
    for shot, name in zip(shots, ("review.png", "review-overview.png"), strict=True):
        image = Image.open(io.BytesIO(shot)).convert("RGB")
        few = image.quantize(255, Image.Quantize.MEDIANCUT, kmeans=1, dither=Image.Dither.NONE)
        few.save(OUTPUT / name, optimize=True)


if __name__ == "__main__":
    main()
