"""`dgcn review` as a real process, between and beside the other commands."""

import contextlib
import dataclasses
import shlex
from collections.abc import Callable
from pathlib import Path

import pytest

from dgcn_jax.captioning.loop import PhotoReader
from dgcn_jax.cli import caption
from dgcn_jax.data.store import Dataset
from dgcn_jax.records import result_file
from tests.records.archive import Model, captions, put, read_subjects
from tests.review.reviewing import expect, press, shows, started

SUBJECTS = "ant", "bee", "cat", "dog", "eel", "fox"


@dataclasses.dataclass
class Interrupted(Model):
    """Waits for `meanwhile` when it has captioned three photos."""

    meanwhile: Callable[[], None] | None = None

    def describe(self, images, count=1):
        for done, described in enumerate(super().describe(images, count)):
            if done == 3:
                self.meanwhile()
            yield described


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def test_a_review_during_captioning_and_then_its_own_prepare(
    dgcn, browser, tiny, monkeypatch, stack
):
    put({f"my photos/{n}.png": subject for n, subject in enumerate(SUBJECTS)})
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, running = context.new_page(), []

    def review():
        running.extend(stack.enter_context(started("review", "c.csv", "--images", "my photos")))
        page.goto(running[1])
        shows(page, "#progress", "3 left")
        press(page, "Enter", "Accepted the caption of 0.png.")
        page.fill("textarea", "My bee")
        press(page, "Enter", "Saved the caption of 1.png.")
        press(page, "Shift+Delete", "Dropped the caption of 2.png.")
        page.goto(f"{running[1]}?photo=4.png")
        page.fill("textarea", "My eel")
        press(page, "Enter", "Saved the caption of 4.png.")

    monkeypatch.setattr(result_file, "SAVING_SHARE", 1)
    monkeypatch.setattr(caption, "load_captioner", lambda _: Interrupted(meanwhile=review))
    with monkeypatch.context() as patch:
        patch.setattr(PhotoReader, "inputs", read_subjects)
        dgcn("caption", "my photos", "--output", "c.csv")
    checked = {"0.png": "one ant", "1.png": "My bee", "4.png": "My eel"}
    assert captions("c.csv") == checked | {"2.png": "", "3.png": "one dog", "5.png": "one fox"}

    expect(page, "#counts a").to_have_text(
        ["1 Accepted", "2 Corrected", "1 Dropped", "2 Unchecked"]
    )
    shows(page, "#path", str(Path("c.csv").absolute()))
    page.get_by_role("button", name="Copy").first.click()
    shows(page, "#news", "Copied")
    _, *prepare = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    running[0].terminate()
    assert running[0].wait(60) == 0
    shows(page, "#trouble", "dgcn review has stopped")
    tiny_tower = "--extractor=resnet50", f"--weights={tiny['resnet50']}", "--input-size=64"
    dgcn(*prepare, *tiny_tower, "--grid=2", "--val-fraction=0", "--test-fraction=0")
    examples = Dataset(Path("data/reviewed")).examples
    assert {example.id: " ".join(example.captions) for example in examples} == checked
