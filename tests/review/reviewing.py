"""`dgcn review` as a real process, a browser on its page, and files for it to open."""

import contextlib
import csv
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.photo_list import list_photos
from dgcn_jax.records.record import Record, Status
from dgcn_jax.records.result_file import result_file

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


def write_captions(path, folder, captions=CAPTIONS, model="0000000a"):
    """As `dgcn caption` does. Returns the photos that had none."""
    photos = list_photos([folder])
    with result_file(path, 3, photos, overwrite=False) as file:
        wanting = [x for x in photos if x.id in captions and file.wants(x, model)]
        for photo in wanting:
            caption, confidence, others = captions[photo.id]
            details = Description(caption, confidence, True, None, others, None).details()
            file.put(photo, Record(Status.DRAFT, caption, model), details)
            file.save_when_due()
    return [photo.id for photo in wanting]


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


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
        sync_api.expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=program, args=quiet)


def shows(page, selector, text):
    from playwright.sync_api import expect

    expect(page.locator(selector)).to_contain_text(text)
