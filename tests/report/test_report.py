import json
import os
import re
import shutil
from unittest import mock

import numpy as np
import pytest

import dgcn_jax
from dgcn_jax.captioning.explanation import Explanation, Graph
from dgcn_jax.data.scenes import write_scenes
from dgcn_jax.report import charts
from dgcn_jax.report.gallery import Ranked, _overlay, entries
from dgcn_jax.report.page import duration
from tests.command_fixtures import HOSTILE


@pytest.fixture
def page(photo_run):
    """The run's report in headless Chromium, which must ask for nothing else and log nothing."""
    sync_api = pytest.importorskip("playwright.sync_api")
    browser = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if browser is None:
        pytest.skip("Chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        page = playwright.chromium.launch(executable_path=browser, args=quiet).new_page()
        complaints, url = [], (photo_run / "run/report.html").as_uri()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(what))
        page.on("request", lambda r: r.url == url or complaints.append(r.url))
        page.goto(url)
        yield page
        assert not complaints


def test_a_word_lights_its_regions_by_pointer_and_by_keyboard(page):
    card = page.locator("article").first
    words, photo = card.locator(".word"), card.locator(".photo")

    def lights():
        return card.locator(".light").evaluate_all(
            "all => all.map(x => 100 * getComputedStyle(x).opacity)"
        )

    def weights(n):
        return pytest.approx(list(map(int, words.nth(n).get_attribute("data-light").split())))

    plain = photo.screenshot()
    words.nth(0).hover()
    assert (lights(), max(lights())) == (weights(0), 100)
    assert photo.screenshot() != plain
    page.mouse.move(0, 0)
    assert photo.screenshot() == plain
    words.nth(0).focus()
    page.keyboard.press("Tab")
    assert lights() == weights(1)
    card.get_by_role("checkbox").check()
    assert not any(lights())
    assert photo.screenshot() != plain
    assert card.locator(".neighbours img").count() == 6


def test_hostile_text_stays_text_and_a_phone_needs_no_sideways_scrolling(page):
    assert HOSTILE in page.locator("article li").all_inner_texts()
    assert page.locator("script").count() == 1
    assert page.locator("img").evaluate_all("all => all.every(image => image.naturalWidth > 0)")
    assert {"Scores", "Training", "Difficulty"} < set(page.locator("h2").all_inner_texts())
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_it_states_the_run_and_pages_through_the_captions_by_score(page, photo_run):
    assert page.locator("h1").inner_text() == "run"
    assert "18 images, 90 captions" in page.locator(".facts").inner_text()
    heads = page.locator(".heads th").all_inner_texts()
    assert heads[1:] == ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr"]
    page.get_by_text("Settings").click()
    assert "model.width\n16" in page.locator(".changed").all_inner_texts()

    # The run has six images, so the page is given five times as many.
    html = (photo_run / "run/report.html").read_text()
    page.goto("about:blank")
    page.set_content(re.sub(r"(?m)^ *<li><img.*\n", lambda line: line[0] * 5, html))
    shown, place = page.locator("#entries b"), page.locator("output")
    scores = shown.all_inner_texts()
    for _ in range(2):
        page.get_by_role("button", name="Next").click()
        scores += shown.all_inner_texts()
    assert (len(scores), place.inner_text()) == (30, "25 to 30 of 30")
    assert scores == sorted(scores, key=float)
    assert page.get_by_role("button", name="Next").is_disabled()
    last = page.locator("#entries span").last.inner_text()
    page.get_by_label("Order").select_option("best")
    assert page.locator("#entries span").first.inner_text() == last
    page.get_by_label("Find").fill("no such word")
    assert (shown.count(), place.inner_text()) == (0, "None found")


@pytest.mark.parametrize("kept_references", [True, False])
def test_the_report_is_written_again_after_the_data_has_changed(
    dgcn, photo_run, tmp_path, kept_references
):
    folder = shutil.copytree(photo_run, tmp_path / "copy")
    if not kept_references:  # As in a run of format 1.
        (folder / "run/references-val.json").unlink()
    held = [one["image_id"] for one in json.loads((folder / "run/captions-val.json").read_text())]
    gone = [held[0], *sorted({f"{n}.png" for n in range(24)} - set(held))[:9]]
    for name in gone:
        (folder / "photos" / name).unlink()
    dgcn_jax.prepare(folder / "captions.jsonl", folder / "data", images=folder / "photos")
    dgcn("report", "--workdir", folder / "run", "--data", folder / "data")
    html = (folder / "run/report.html").read_text()
    assert "data set has changed" in html and "18 images, 90 captions" in html
    assert sorted(re.findall(r"</b> · <span>(.*?)<", html)) == sorted(held[not kept_references :])
    assert html.count("<article>") == 5


def test_a_stage_that_took_no_step_is_reported_without_curves(dgcn, photo_run, tmp_path):
    workdir = shutil.copytree(photo_run / "run", tmp_path / "run")
    results = json.loads((workdir / "results.json").read_text())
    results["stages"]["pretrained"] = results["stages"]["cross-entropy"] | {"step": 0, "steps": 0}
    results["how"]["stage"] = "pretrained"
    (workdir / "results.json").write_text(json.dumps(results))
    for has_curves in (True, False):
        dgcn("report", "--workdir", workdir)
        html = (workdir / "report.html").read_text()
        assert "<th>pretrained<small>exported</small></th>" in html
        assert "<dd>pretrained</dd>" in html and ("loss by step" in html) == has_curves
        (workdir / "metrics.jsonl").unlink(missing_ok=True)


def test_phases_follow_one_another_and_the_exported_step_is_marked():
    def line(phase, step, **values):
        return {"phase": phase, "stage": "Epoch 1", "step": step, "loss": 1 / step, **values}

    lines = [line("cross-entropy", 2, val_CIDEr=5), line("cross-entropy", 4, val_CIDEr=7)]
    lines += [line(f"self-critical-{n}", 3, reward=n, val_CIDEr=9) for n in (2, 4)]
    loss, cider, reward = charts.curves(lines, "self-critical", 3).values()
    assert loss.lines[0].get_xydata().tolist() == [[2, 0.5], [4, 0.25]]
    assert reward.lines[0].get_xydata().tolist() == [[7, 4]]
    assert cider.lines[-1].get_xydata().tolist() == [[7, 9]]
    assert [text.get_text() for text in cider.texts] == ["cross-entropy", "self-critical"]


def test_other_data_is_refused(dgcn, photo_run, tmp_path):
    write_scenes(tmp_path, 3)
    flags = "--workdir", photo_run / "run", "--data", tmp_path
    assert "not the data that this run had" in dgcn("report", *flags, fails=True).err


def test_of_many_images_the_pages_keep_the_worst_and_reach_the_best():
    ranking = [Ranked(n, "", (), n) for n in range(5000)]
    ids = [one.id for one, _ in entries(ranking, mock.Mock())]
    assert (len(set(ids)), ids[:250], ids[-1]) == (1000, list(range(250)), 4999)


def test_the_duration_adds_up_what_was_timed():
    timed = [{"seconds": 40.2}, {"seconds": 3900}]
    cases = [], [{}], timed[:1], timed[:1] * 2, [{}, *timed]
    expected = ["not recorded", "not recorded", "40 s", "1 min 20 s", "over 1 h 5 min"]
    assert list(map(duration, cases)) == expected


def test_the_report_is_written_again_and_draws_boxes_without_photos(dgcn, photo_run, tmp_path):
    workdir = shutil.copytree(photo_run / "run", tmp_path / "run")
    data = shutil.copytree(
        photo_run / "data", tmp_path / "data", ignore=shutil.ignore_patterns("photos")
    )
    assert 'class="photo bare"' not in (workdir / "report.html").read_text()
    dgcn("report", "--workdir", workdir, "--data", data)
    assert 'class="photo bare"' in (workdir / "report.html").read_text()
    refused = dgcn("report", "--workdir", workdir, "--data=nowhere", fails=True)
    assert "nowhere is not a data set" in refused.err
    assert "finished run" in dgcn("report", "--workdir", data, fails=True).err


def test_a_card_has_a_limit_however_many_words_and_regions_there_are():
    random = np.random.default_rng(0)
    boxes = np.sort(random.random((1000, 2, 2)), axis=1).reshape(-1, 4)
    attention, edges = random.random((512, 1000)), random.random((1000, 1000))
    card = _overlay(
        Explanation("", ["word"] * 512, attention, boxes, (1, 1), Graph(boxes, (), edges), ())
    )
    assert [len(card[part]) for part in ("words", "boxes", "edges")] == [100, 100, 200]
    assert len(card["words"][0][1]) == 100
