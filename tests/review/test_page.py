"""The page in a real browser."""

import contextlib

import pytest

from dgcn_jax.review.album import Album
from dgcn_jax.review.caption_file import CaptionFile
from dgcn_jax.review.server import serving
from tests.command_fixtures import HOSTILE
from tests.review.reviewing import CAPTIONS, chromium, make_photos, shows, table, write_captions


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def review(browser, tmp_path):
    """Opens a page that must ask only its server, and run no script of the data's."""
    complaints = []

    def opened(captions=CAPTIONS, facts="image,place\nb.png,Lagos\n", width=1200):
        write_captions(tmp_path / "out.csv", make_photos(tmp_path / "photos", captions), captions)
        (tmp_path / "facts.csv").write_text(facts)
        album = Album(tmp_path / "photos", tmp_path, tmp_path / "facts.csv")
        album.index((file := CaptionFile(tmp_path / "out.csv")).claims())
        server = stack.enter_context(serving(file, album))
        page = stack.enter_context(browser.new_page(viewport={"width": width, "height": 700}))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(what))
        own = server.address, server.ticket, "blob:"
        page.on("request", lambda r: r.url.startswith(own) or complaints.append(r.url))
        page.goto(server.ticket)
        shows(page, "#progress", "left to check")
        return page

    with contextlib.ExitStack() as stack:
        yield opened
    assert not complaints


def press(page, key, announced):
    page.keyboard.press(key)
    shows(page, "[role=status]", announced)


def saved(folder):
    return [(row["caption"], not row["unchecked"]) for row in table(folder / "out.csv")]


def test_a_whole_review_by_keyboard(review, tmp_path):
    page = review()
    shows(page, "#facts", "Lagos")
    assert page.get_by_role("img", name="The photo b.png").evaluate("x => x.naturalWidth") == 61
    field = page.get_by_role("textbox", name="Caption")
    page.keyboard.type(" 2")
    for text in ("A kitten sits.", "=A cat rests.", "A cat sits. 2", "A kitten sits."):
        press(page, "ArrowDown", text)
        assert field.input_value() == text
    press(page, "Enter", "Corrected the caption of b.png.")
    assert "Lagos" not in page.inner_text("main")
    press(page, "PageDown", "a.jpg. Unchecked, 3 of 3. A dog runs.")
    press(page, "Shift+Delete", "Dropped the caption of a.jpg.")
    assert saved(tmp_path) == [("", True), ("A kitten sits.", True), ("A boat, moored.", False)]
    press(page, "PageUp", "a.jpg. Dropped")
    press(page, "ArrowDown", "A dog runs.")
    page.keyboard.type(" Fast.")
    press(page, "Enter", "Corrected the caption of a.jpg.")

    page.reload()
    shows(page, "[role=status]", "trip/c é.tif. Unchecked, 2 of 3")
    press(page, "Enter", "Every caption is checked.")
    texts = "A dog runs. Fast.", "A kitten sits.", "A boat, moored."
    assert saved(tmp_path) == [(text, True) for text in texts]


def test_a_held_key_accepts_once_and_a_row_changed_elsewhere_is_shown_again(review, tmp_path):
    page, path = review(), tmp_path / "out.csv"
    page.keyboard.down("Enter")
    shows(page, "#name", "c é.tif")
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    path.write_text(path.read_text().replace("A boat, moored.", "A ferry."))
    page.keyboard.type(" Calm.")
    page.keyboard.press("Enter")
    shows(page, "[role=alert]", "Not saved. Another program has changed this row")
    assert page.input_value("textarea") == saved(tmp_path)[2][0] == "A ferry."
    page.get_by_role("button", name="A boat, moored. Calm.").click()
    page.get_by_role("button", name="Save", exact=True).click()
    shows(page, "#name", "a.jpg")
    assert saved(tmp_path)[2] == ("A boat, moored. Calm.", True)

    path.write_bytes(b"\xff")
    page.keyboard.type(" Mine.")
    page.keyboard.press("Enter")
    shows(page, "[role=alert]", "UTF-8")
    assert page.input_value("textarea") == "A dog runs. Mine."


def test_hostile_text_stays_text_and_a_phone_needs_no_sideways_scrolling(review):
    name, markup = "<img src=x onerror=alert(1)>&" + "w" * 80 + ".png", "<b>Lagos</b>"
    page = review({name: (HOSTILE, 0.5, (f"{HOSTILE}!",))}, f"image,place\n{name},{markup}", 320)
    shows(page, "#facts", markup)
    assert (page.inner_text("#name"), page.input_value("textarea")) == (name, HOSTILE)
    assert page.inner_text("#alternatives") == f"{HOSTILE}!"
    assert page.locator("img").count() == page.locator("script").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == 320
