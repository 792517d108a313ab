"""`dgcn review` as a real process, a browser on its page, and files for it to open."""

import contextlib
import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.photo_list import list_photos
from dgcn_jax.readers.captions.tables import CaptionOptions
from dgcn_jax.records.record import Record, Status
from dgcn_jax.records.result_file import result_file
from dgcn_jax.records.text_sidecars import TextSidecars
from dgcn_jax.review.album import Album
from dgcn_jax.review.answers import Answers, Request
from dgcn_jax.review.decisions import Review
from dgcn_jax.review.undo import open_captions

CAPTIONS = {
    "a.jpg": ("A dog runs.", 0.9, ()),
    "b.png": ("A cat sits.", 0.1, ("A kitten sits.", "=A cat rests.")),
    "trip/c é.tif": ("A boat, moored.", 0.5, ()),
}


def make_photos(folder, names=CAPTIONS):
    for n, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (60 + n, 40), "teal").save(folder / name)
    return folder


def write_captions(path, folder, captions=CAPTIONS, model="0000000a", overwrite=False):
    """As `dgcn caption` does. Returns the photos that had none."""
    photos = list_photos([folder])
    with result_file(path, 3, photos, overwrite) as file:
        wanting = [x for x in photos if x.id in captions and file.wants(x, model)]
        for photo in wanting:
            caption, confidence, others = captions[photo.id]
            details = Description(caption, confidence, True, None, others, None).details()
            file.put(photo, Record(Status.DRAFT, caption, model), details)
            file.save_when_due()
    return [photo.id for photo in wanting]


def write_sidecars(path, folder, captions=CAPTIONS, model="0000000a"):
    """As `write_captions`, beside the photos if `path` is their folder."""
    photos = list_photos([folder])
    store = TextSidecars(None if path == folder else path, photos, overwrite=False)
    wanting = [x for x in photos if x.id in captions and store.wants(x, model)]
    for photo in wanting:
        store.put(photo, Record(Status.DRAFT, captions[photo.id][0], model), {})
    return [photo.id for photo in wanting]


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def opened(path, images, facts=None, **options):
    """As `dgcn review` does, but with no server."""
    path, images = Path(path), Path(images)
    captions = open_captions(path, images, CaptionOptions(split_column="", **options))
    return Answers(Review(captions, Album(images, path.parent, facts)))


def ask(answers, question, **request):
    return answers.answer(question, Request(**request))


def change(answers, question, id, **request):
    """Of an entry as it now is."""
    shown = ask(answers, "entry", id=id)["entry"]["shown"]
    return ask(answers, question, id=id, shown=shown, **request)


def decide(answers, id, caption):
    return change(answers, "decide", id, caption=caption)["decided"]


@contextlib.contextmanager
def started(*arguments, python=()):
    """Yields the process and the address that it printed."""
    command = [sys.executable, *python, "-m", "dgcn_jax", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@contextlib.contextmanager
def chromium():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which(os.environ.get("CHROMIUM", "chromium"))):
        pytest.skip("Chromium is not on PATH")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_api.sync_playwright() as playwright:
        sync_api.expect.set_options(timeout=20_000)
        yield playwright.chromium.launch(executable_path=program, args=quiet)


def expect(page, selector):
    from playwright import sync_api

    return sync_api.expect(page.locator(selector))


def shows(page, selector, text):
    expect(page, selector).to_contain_text(text)


def glance(page):
    """A decision that comes any sooner after the last is refused."""
    page.wait_for_timeout(270)


def press(page, key, announced):
    if key in ("Enter", "Shift+Delete"):
        glance(page)
    page.keyboard.press(key)
    shows(page, "footer", announced)
