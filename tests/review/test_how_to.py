"""The commands and the table of docs/how-to/archive.md, on tiny random checkpoints."""

import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

from dgcn_jax.data.store import Dataset
from dgcn_jax.records.origins import Photo
from dgcn_jax.records.to_metadata import MetadataStore
from tests.review.reviewing import chromium, press, shows, started, table
from tests.smolvlm_fixtures import SENTENCES
from tests.tiny import SEED

PAGE = Path(__file__).parents[2] / "docs/how-to/archive.md"
MORE = dict.fromkeys((f"1988/{n}.jpg" for n in range(14)), "Kano")
PLACES = {"1987/harbour.jpg": "Lagos", "1987/market.jpg": "Ibadan", **MORE}
NAMES = list(PLACES)
CORRECTED = 10


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


def reviewed(command):
    """Corrects the least sure, accepts one, drops one, and kills the server."""
    decisions = {}
    with started(*command) as (_, address), chromium() as browser:
        page = browser.new_page()
        page.goto(address)
        for n, key in enumerate(["Enter"] * (CORRECTED + 1) + ["Shift+Delete"]):
            shows(page, "#progress", f"{len(NAMES) - n} left")
            page.wait_for_selector("#known")
            shows(page, "#facts", PLACES[name := page.inner_text("#name")])
            if n < CORRECTED:
                page.fill("textarea", SENTENCES[0])
            decisions[name] = page.input_value("textarea") if key == "Enter" else ""
            press(page, key, f"the caption of {name}.")
        shows(page, "#progress", f"{len(NAMES) - len(decisions)} left")
    return decisions


@pytest.mark.slow
def test_the_page_runs(dgcn, tiny, tiny_smolvlm, picture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    photos = {name: Path("photos", name) for name in NAMES}
    for n, photo in enumerate(photos.values()):
        photo.parent.mkdir(parents=True, exist_ok=True)
        Image.blend(Image.new("RGB", (90, 60), "green"), picture(90, 60, n), 0.5).save(photo)
    originals = {photo: photo.read_bytes() for photo in photos.values()}
    Path("facts.csv").write_text(block("csv") + "".join(f"{n},{MORE[n]},,\n" for n in MORE))
    commands = (shlex.split(line.removeprefix("dgcn ")) for line in block("sh").splitlines())
    draft, review, prepare, train, finish = commands
    base = f"--base={tiny_smolvlm}"

    dgcn(*draft, base)
    drafts = table(Path("captions.csv"))
    decisions = reviewed(review)
    confidence = {row["image"]: float(row["confidence"]) for row in drafts}
    assert [confidence[name] for name in decisions] == sorted(confidence.values())[: len(decisions)]

    dgcn(*prepare, f"--weights={tiny['siglip']}", "--input-size=60")
    examples = Dataset(Path("data/archive")).examples
    checked = {name: PLACES[name] for name in decisions if decisions[name]}
    assert {example.id: example.facts.place for example in examples} == checked
    fields = f"base={tiny_smolvlm} seed={SEED} train.learning_rate=0.03 train.epochs=4"
    dgcn(*train, *(f"--config.{field}" for field in f"{fields} log.meteor=False".split()))
    dgcn(*finish, base)

    captions = {row["image"]: row["caption"] for row in table(Path("captions.csv"))}
    rest = [row for row in drafts if row["image"] not in decisions]
    assert captions == captions | decisions and len(captions) == len(NAMES)
    assert rest and all(captions[row["image"]] not in ("", row["caption"]) for row in rest)
    for name, photo in photos.items():
        record = MetadataStore(True, False, "utf-8").get(Photo(name, photo))
        assert re.findall(r"\w+", record.text) == re.findall(r"\w+", captions[name])
        assert record.is_decision == (name in decisions)
        assert photo.read_bytes() == originals[photo]
