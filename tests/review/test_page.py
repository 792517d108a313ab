"""The page in a real browser."""

import contextlib
import json
from pathlib import Path

import pytest
from PIL import Image

from dgcn_jax.review.server import serving
from tests.command_fixtures import HOSTILE
from tests.review.reviewing import (
    CAPTIONS,
    expect,
    glance,
    make_photos,
    opened,
    press,
    shows,
    table,
    write_captions,
)

OUT, PHOTOS = Path("out.csv"), Path("photos")
BOAT = "trip/c é.tif"
FACTS = 'image,place,people\nb.png,"Lagos, Nigeria",Zoë Obi; Tom\n'


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, since a new one takes longer than most of them."""
    return browser.new_page()


@pytest.fixture
def start(tab):
    """Starts a review, whose page must ask only its server and run no script of the data's."""
    complaints, own = [], ["blob:", "data:"]
    listeners = {
        "pageerror": lambda error: complaints.append(error),
        "dialog": lambda dialog: complaints.append(dialog),
        "request": lambda x: x.url.startswith(tuple(own)) or complaints.append(x.url),
    }

    def started(path=OUT, query="", facts=None, size=(1200, 700)):
        servers.close()
        server = servers.enter_context(serving(opened(path, PHOTOS, facts)))
        own.append(server.address)
        tab.set_viewport_size({"width": size[0], "height": size[1]})
        tab.goto(server.address + query)
        tab.wait_for_selector("main > section:not([hidden])")
        return tab

    with contextlib.ExitStack() as servers:
        for event, listener in listeners.items():
            tab.on(event, listener)
        yield started
        for event, listener in listeners.items():
            tab.remove_listener(event, listener)
        tab.goto("about:blank")
    assert not complaints


def drafts(captions=CAPTIONS, path=OUT):
    write_captions(path, make_photos(PHOTOS, captions), captions)
    return path


def facts(text=FACTS):
    Path("facts.csv").write_text(text)
    return Path("facts.csv")


def saved():
    """The checked captions."""
    return {row["image"]: row["caption"] for row in table(OUT) if not row["unchecked"]}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def holds(page, text):
    expect(page, "textarea").to_have_value(text)


def lists(page, names):
    expect(page, "#grid .name").to_have_text(names)


def test_a_whole_review_by_keyboard(start):
    page = start(drafts(), facts=facts())
    shows(page, "#facts", "Lagos")
    assert page.get_by_role("img", name="The photo b.png").evaluate("x => x.naturalWidth") == 61
    press(page, "ArrowDown", "A kitten sits.")
    press(page, "Enter", "Saved the caption of b.png.")
    assert "Lagos" not in page.inner_text("main")
    press(page, "PageDown", "a.jpg. Unchecked, 3 of 3. A dog runs.")
    press(page, "Shift+Delete", "Dropped the caption of a.jpg.")
    assert saved() == {"a.jpg": "", "b.png": "A kitten sits."}
    press(page, "PageUp", "a.jpg. Dropped")
    press(page, "ArrowDown", "A dog runs.")
    page.keyboard.type(" Fast.")
    press(page, "Enter", "Saved the caption of a.jpg.")
    press(page, "Enter", f"Accepted the caption of {BOAT}.")
    shows(page, "#verdict", "Every caption is checked")
    assert saved() == {
        "a.jpg": "A dog runs. Fast.",
        "b.png": "A kitten sits.",
        BOAT: "A boat, moored.",
    }


def test_corrections_that_an_editor_saved_over_are_offered_again(start):
    page, older = start(drafts()), OUT.read_bytes()
    for name in ("b.png", BOAT, "a.jpg"):
        page.fill("textarea", f"My {name}")
        press(page, "Enter", f"Saved the caption of {name}.")
    corrected = saved()
    OUT.write_bytes(older)
    shows(page, "#lost-count", "out.csv has lost 3 of your decisions")
    shows(page, "#progress", "3 left")
    shows(page, "#verdict", "The file has lost 3 decisions")
    button(page, "Look and restore").click()
    expect(page, "#losses ins").to_have_text(list(corrected.values()))
    button(page, "Restore").click()
    shows(page, "#verdict", "Every caption is checked")
    assert saved() == corrected and len(corrected) == 3


def test_a_dropped_or_replaced_caption_comes_back_after_a_restart(start):
    page, before = start(drafts()), OUT.read_bytes()
    page.fill("textarea", "Tom.")
    press(page, "Enter", "Saved")
    press(page, "Shift+Delete", "Dropped")
    start()
    press(page, "Control+z", f"Undid the last decision, on {BOAT}.")
    holds(page, "A boat, moored.")
    page.get_by_role("link", name="Previous photo").click()
    shows(page, "#alternatives", "A cat sits. Earlier")
    button(page, "Set to unchecked").click()
    shows(page, "#alternatives", "Tom. Earlier")
    shows(page, "#status", "Unchecked")
    assert OUT.read_bytes() == before


@pytest.mark.parametrize("name", ["Accept", "Drop"])
def test_a_double_click_decides_one_photo(start, name):
    page = start(drafts())
    button(page, name).hover()
    for count in (1, 2):  # The second comes after the next photo, as a slow hand's does.
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        shows(page, "#name", BOAT)
        glance(page)
    assert list(saved()) == ["b.png"]


def test_a_key_that_is_held_or_bounces_decides_one_photo(start):
    page = start(drafts())
    page.keyboard.down("Enter")
    shows(page, "#name", BOAT)
    glance(page)
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    # The key comes again as soon as the next caption does.
    page.evaluate("""new MutationObserver(() => setTimeout(() => document.activeElement
        .dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}))))
        .observe(document.getElementById("name"), {childList: true})""")
    press(page, "Enter", "Not decided, since this caption has only just appeared.")
    assert list(saved()) == ["b.png", BOAT]


def test_typing_goes_to_the_caption_wherever_one_has_clicked(start):
    page = start(drafts())
    for place, name in {"#viewer img": "b.png", "#name": BOAT}.items():
        page.click(place)
        page.keyboard.type(" Mine.")
        press(page, "Enter", f"Saved the caption of {name}.")
    assert saved() == {"b.png": "A cat sits. Mine.", BOAT: "A boat, moored. Mine."}


def test_typed_text_outlasts_an_alternative_a_skip_a_reload_and_a_restart(start):
    page = start(drafts())
    page.keyboard.type(" One")
    press(page, "ArrowDown", "A kitten sits.")
    page.keyboard.type(" Two")
    press(page, "PageDown", BOAT)
    with page.expect_response("**/typed"):
        page.keyboard.type("3")
    page.reload()
    holds(page, "A boat, moored.3")
    start(query="?screen=overview&status=unsaved")
    lists(page, ["b.png", BOAT])
    page.click("#grid a")
    holds(page, "A kitten sits. Two")
    page.get_by_role("button", name="A cat sits. One").click()
    press(page, "Enter", "Saved")
    button(page, "Discard what you typed").click()
    holds(page, "A boat, moored.")
    press(page, "Escape", "")
    lists(page, [])
    assert saved() == {"b.png": "A cat sits. One"}


def test_keys_just_after_enter_go_to_the_next_caption(start):
    page, held = start(drafts()), []
    page.route("**/decide", lambda route: held.append(route), times=1)
    with page.expect_request("**/decide"):
        page.keyboard.press("Enter")
    for key in ("Backspace", *" here"):
        page.keyboard.press(key)
    held[0].continue_()
    holds(page, "A boat, moored here")
    assert saved() == {"b.png": "A cat sits."}


def test_a_caption_keeps_its_spacing_and_gains_no_apostrophe(start):
    make_photos(PHOTOS)
    text = 'image,caption,unchecked\na.jpg,"Two\r\nlines\u3000wide",yes\nb.png,-5 degrees,yes\n'
    OUT.write_bytes(text.encode())
    page = start()
    page.keyboard.type("!")
    press(page, "Enter", "Saved")
    press(page, "Enter", "Accepted")
    assert saved() == {"a.jpg": "Two\r\nlines\u3000wide!", "b.png": "-5 degrees"}


def test_rows_that_are_added_meanwhile_are_counted_and_shown(start):
    page = start(drafts({"a.jpg": CAPTIONS["a.jpg"]}))
    more = {f"new/{n}.png": ("A bird.", 0.5, ()) for n in range(27)}
    drafts(more)
    press(page, "Enter", "Accepted")
    shows(page, "#name", "new/0.png")
    page.get_by_role("link", name="Finish").click()
    shows(page, "#verdict", "27 captions left to check")
    drafts({"last.png": ("A fish.", 0.5, ())})
    shows(page, "#verdict", "28 captions left to check")


def test_a_row_that_was_changed_elsewhere_is_shown_and_not_decided(start):
    page = start(drafts())
    page.keyboard.type(" Calm.")

    def edit_first(route):
        OUT.write_text(OUT.read_text().replace("A cat sits.", "Tom."))
        route.continue_()

    page.route("**/decide", edit_first, times=1)
    page.keyboard.press("Enter")
    shows(page, "#problem", "Not saved. Another program has changed the caption of b.png.")
    holds(page, "Tom.")
    OUT.write_text(OUT.read_text().replace("Tom.", "Tim."))
    holds(page, "Tim.")
    page.get_by_role("button", name="A cat sits. Calm.").click()
    press(page, "Enter", "Saved")
    assert saved() == {"b.png": "A cat sits. Calm."}


def test_the_overview_searches_filters_and_sorts_and_each_screen_has_an_address(start):
    many = {f"scans/{n}.png": (f"Page {n}.", 0.6 + n / 1000, ()) for n in range(62)}
    page = start(drafts(CAPTIONS | many), "?screen=overview")
    expect(page, "#grid li").to_have_count(60)
    assert page.locator("#grid img").first.evaluate("x => x.naturalWidth") == 61
    page.keyboard.press("PageDown")
    lists(page, [*list(many)[58:], "a.jpg"])
    page.keyboard.type("MOORED e.tif")
    lists(page, [BOAT])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    shows(page, "#name", BOAT)
    page.reload()
    holds(page, "A boat, moored.")
    press(page, "Enter", "Accepted")
    lists(page, [BOAT])
    page.fill("#search", "")
    page.get_by_label("Status").select_option("accepted")
    shows(page, "#found", "1 of 65 photos")
    page.get_by_label("Status").select_option("")
    page.get_by_label("Folder").select_option("scans")
    page.get_by_label("Order").select_option("surest")
    lists(page, list(many)[:1:-1])
    page.get_by_label("Order").select_option("path")
    lists(page, list(many)[:60])
    page.go_back()
    lists(page, list(many)[:1:-1])
    page.goto(page.url.partition("?")[0] + "?photo=b.png")
    shows(page, "#name", "b.png")
    press(page, "PageDown", "scans/0.png. Unchecked, 3 of 65")
    page.go_back()
    holds(page, "A cat sits.")


def test_a_selection_is_accepted_and_a_word_replaced_and_one_undo_takes_either_back(start):
    page, before = start(drafts(), "?screen=overview"), OUT.read_bytes()
    for key in ("ArrowDown", "Space", "ArrowRight", "ArrowRight", "Shift+Space"):
        page.keyboard.press(key)
    page.get_by_label(f"Select {BOAT}").uncheck()
    button(page, "Accept 2 selected").click()
    expect(page, "#grid .badge").to_have_text(["Accepted", "Unchecked", "Accepted"])
    accepted = OUT.read_bytes()

    button(page, "Find and replace").click()
    page.get_by_label("Find", exact=True).fill("A")
    page.get_by_label("Replace with").fill(r"\1")
    expect(page, "#replacing ins").to_have_text([r"\1"] * 3)
    assert OUT.read_bytes() == accepted
    button(page, "Replace").click()
    shows(page, "#grid", r"\1 boat, moored.")
    assert saved() == {"a.jpg": r"\1 dog runs.", "b.png": r"\1 cat sits."}
    for count, content in ((3, accepted), (2, before)):
        button(page, "Undo").click()
        shows(page, "#news", f"on {count} captions")
        assert OUT.read_bytes() == content


def test_doubtful_words_are_marked_and_missing_names_offered(start):
    records = list(map(json.loads, drafts(path=Path("out.jsonl")).read_text().splitlines()))
    records[0] |= {"caption": "A dog, edited.", "doubtful": ["dog"]}
    records[1] |= {"doubtful": ["sits", "at"]}
    Path("out.jsonl").write_text("\n".join(map(json.dumps, records)))
    page = start("out.jsonl", facts=facts())
    expect(page, "#marks mark").to_have_text(["sits"])
    assert page.locator("#marks").bounding_box() == page.locator("textarea").bounding_box()
    expect(page, "#lacks button").to_have_text(["Zoë Obi", "Tom", "Lagos, Nigeria"])
    page.fill("textarea", "Tomorrow zoe obi is in Lagos with")
    expect(page, "#lacks button").to_have_text(["Tom"])
    expect(page, "#doubtful").to_be_hidden()
    button(page, "Tom").click()
    holds(page, "Tomorrow zoe obi is in Lagos with Tom")
    expect(page, "#lacks").to_be_hidden()
    press(page, "Escape", "")
    expect(page, "#grid mark").to_have_text(["sits"])


def test_doubtful_words_in_a_table_are_one_cell(start):
    header, *rows = drafts().read_text().splitlines()
    OUT.write_text(f"{header},doubtful\n" + "".join(f"{row},cat sits\n" for row in rows))
    expect(start(), "#marks mark").to_have_text(["cat", "sits"])


def test_a_photo_zooms_to_its_full_detail_and_a_panorama_opens_readable(start):
    PHOTOS.mkdir()
    Image.new("RGB", (2400, 1600)).save(PHOTOS / "a.jpg")
    Image.new("RGB", (6000, 400)).save(PHOTOS / "b.jpg")
    write_captions(OUT, PHOTOS, dict.fromkeys(["a.jpg", "b.jpg"], ("Night.", 0.5, ())))
    page = start()
    photo = page.locator("#viewer img")
    assert photo.evaluate("x => x.naturalWidth") < 2400
    page.keyboard.press("F2")
    expect(page, "#viewer img").to_have_js_property("naturalWidth", 2400)
    before = photo.bounding_box()
    page.mouse.move(400, 300)
    page.mouse.down()
    page.mouse.move(300, 250)
    page.mouse.up()
    assert photo.bounding_box() == before | {"x": before["x"] - 100, "y": before["y"] - 50}
    assert before["width"] == 2400
    button(page, "Fit").click()
    assert photo.bounding_box()["width"] <= page.locator("#viewer").bounding_box()["width"]
    press(page, "PageDown", "b.jpg")
    assert photo.bounding_box()["height"] > 300 < photo.evaluate("x => x.naturalHeight")
    expect(page, "#map").to_be_visible()


@pytest.mark.parametrize("size", [(640, 340), (320, 560)], ids=["200%", "phone"])
def test_the_photo_the_field_and_an_error_stay_in_view_and_text_stays_text(start, size):
    name, markup = "<img src=x onerror=alert(1)>&" + "w" * 80 + ".png", "<b>Lagos</b>"
    drafts({name: (HOSTILE, 0.5, (f"{HOSTILE}!",))})
    page = start(facts=facts(f"image,place\n{name},{markup}"), size=size)
    shows(page, "#facts", markup)
    assert (page.inner_text("#name"), page.input_value("textarea")) == (name, HOSTILE)
    shows(page, "#alternatives", f"{HOSTILE}!")
    content = OUT.read_bytes()
    OUT.write_bytes(content + b"\xff")
    page.keyboard.type(" Mine.")
    page.keyboard.press("Enter")
    shows(page, "#problem", "UTF-8")
    holds(page, f"{HOSTILE} Mine.")
    for part in ("#viewer img", ".field", "#problem", "#accept"):
        expect(page, part).to_be_in_viewport(ratio=0.99)
    assert page.locator("#viewer img").bounding_box()["height"] > 150
    OUT.write_bytes(content)
    page.keyboard.press("Escape")
    lists(page, [name])
    assert page.locator("script").count() == 1 and not page.locator("[onerror], b").count()
    assert (
        page.evaluate("[...document.querySelectorAll('html, #overview')].map(x => x.scrollWidth)")
        == [size[0]] * 2
    )


@pytest.mark.parametrize("path", ["mine.csv", "photos"])
def test_captions_of_ones_own_open_and_a_photo_with_none_is_given_one(start, path):
    make_photos(PHOTOS, ["a.jpg", "b.png"])
    Path("mine.csv").write_text("image,caption\na.jpg,A dog.\n")
    Path("photos/a.txt").write_text("A dog.")
    page = start(path)
    press(page, "Enter", "Accepted the caption of a.jpg.")
    page.get_by_role("link", name="1 No caption").click()
    lists(page, ["b.png"])
    page.click("#grid a")
    shows(page, "#status", "No caption")
    glance(page)
    page.keyboard.press("Enter")
    shows(page, "#problem", "Type a caption first")
    page.keyboard.type("A cat.")
    press(page, "Enter", "Saved the caption of b.png.")
    if path == "photos":
        assert [Path(f"photos/{x}.txt").read_text() for x in "ab"] == ["A dog.", "A cat.\n"]
    else:
        assert Path(path).read_text() == "image,caption\na.jpg,A dog.\nb.png,A cat.\n"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing_on_any_screen(start, scheme):
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    make_photos(PHOTOS, ["none.png"])
    page, older = start(drafts(), facts=facts()), OUT.read_bytes()
    page.emulate_media(color_scheme=scheme)
    page.evaluate(axe.axe_script)

    def check(selector):
        page.wait_for_selector(selector)
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        assert [(x["id"], [node["target"] for node in x["nodes"]]) for x in found] == []

    check("#lacks")
    press(page, "Enter", "Accepted")
    OUT.write_bytes(older)
    button(page, "Look and restore").click()
    check("#losses img")
    button(page, "Later").click()
    press(page, "Shift+Delete", "Dropped")
    page.keyboard.type("!")
    press(page, "Enter", "Saved")
    page.keyboard.press("Escape")
    check("#grid img")
    button(page, "Find and replace").click()
    page.keyboard.type("cat")
    check("#replacing del")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Finish").click()
    check("#counts a")
