import csv
import dataclasses
import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import dgcn_jax
from dgcn_jax.config.schema import Config
from dgcn_jax.data.scenes import write_scenes
from dgcn_jax.data.store import Example
from dgcn_jax.experiment.tables import Comparison, Grid
from dgcn_jax.metrics.measure import estimate
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.saved.finished_run import write_references
from dgcn_jax.storage.cloud import mirrored
from dgcn_jax.storage.files import write_json

WORDS = [
    "a",
    "the",
    "dog",
    "cat",
    "bird",
    "runs",
    "sits",
    "flies",
    "on",
    "under",
    "grass",
    "road",
    "roof",
    "red",
    "big",
]
REFERENCES = [
    [" ".join(np.random.default_rng([n, k]).choice(WORDS, 8)) for k in range(2)] for n in range(60)
]


def captions_of(seed, right, images):
    """Each image's first reference, with all but the first `right` words drawn anew."""
    random = np.random.default_rng([seed, right])
    drawn = [
        " ".join([*r[0].split()[:right], *random.choice(WORDS, 8 - right)]) for r in REFERENCES
    ]
    return drawn[:images]


def finished(folder, seed=0, right=4, images=40, **model):
    """The files of a run that `compare` reads. Returns its scores."""
    folder, captions = Path(folder), captions_of(seed, right, images)
    config = dataclasses.asdict(Config(seed=seed))
    config["model"] |= model
    config["log"]["every_steps"] += seed
    header = {"format_version": 2, "data_fingerprint": f"{images}abcdef", "init_from_digest": None}
    write_json(folder / "config.json", header | {"config": config})
    examples = [Example(n, "", "val", REFERENCES[n], (1, 1), 0) for n in range(images)]
    write_references(folder, "val", examples)
    results = [{"image_id": n, "caption": text} for n, text in enumerate(captions)]
    write_json(folder / "captions-val.json", results[::-1])
    scores = Scorer(REFERENCES[:images]).score(captions).corpus | {"METEOR": 20.0 + seed}
    how = {"data": "mine", "features": "some", "stage": "cross-entropy", "beam": 3}
    stages = {"cross-entropy": {"steps": 10, "checks": {"val": {}}}}
    write_json(folder / "results.json", {"val": scores, "how": how, "stages": stages})
    return scores


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_seeds_of_one_setting_share_a_row_and_are_paired_with_the_baselines(dgcn):
    plain = [finished(f"runs/plain-{seed}", seed) for seed in range(3)]
    wide = [finished(f"runs/wide/seed-{seed}", seed, 6, width=64) for seed in range(3)]
    runs = "runs/plain-2/", "runs/wide", "runs/plain-0", "runs/plain-1"
    first, second = dgcn_jax.compare(runs).rows
    assert [(r["run"], r["seeds"], r["model.width"]) for r in (first, second)] == [
        ("plain", 3, 512),
        ("wide", 3, 64),
    ]
    assert [name for name in first if "." in name] == ["model.width"]
    for name in ("BLEU-4", "METEOR", "CIDEr"):
        assert second[name] == pytest.approx(np.mean([scores[name] for scores in wide]))
        assert first[f"{name} sd"] == pytest.approx(np.std([s[name] for s in plain], ddof=1))
    cider = Scorer(REFERENCES[:40]).cider_by_image
    gain = estimate(
        np.array([cider(captions_of(n, 6, 40)) - cider(captions_of(n, 4, 40)) for n in range(3)])
    )
    assert (second["gain"], second["gain high"]) == pytest.approx((gain.value, gain.interval[1]))
    assert (first["gain"], second["within noise"]) == (None, False)

    printed = list(csv.DictReader(io.StringIO(dgcn("compare", *runs, "--format=csv").out)))
    assert float(printed[1]["gain"]) == second["gain"]
    assert f"{second['CIDEr']:.1f} ± {second['CIDEr sd']:.1f} (" in dgcn("compare", *runs).out


def test_one_seed_gets_the_intervals_that_scoring_gives():
    finished("a"), finished("b", right=5, width=64)
    row = dgcn_jax.compare(["a", "b"], metric="BLEU-4").rows[1]
    ours, theirs = (Scorer(REFERENCES[:40]).score(captions_of(0, n, 40)) for n in (5, 4))
    gain = ours.compare(theirs)["BLEU-4"].interval
    assert (row["gain low"], row["gain high"]) == pytest.approx(gain)
    assert (row["BLEU-4 low"], row["BLEU-4 high"]) == pytest.approx(ours.intervals()["BLEU-4"])


@pytest.mark.parametrize("images", [19, 20])
def test_under_twenty_images_the_table_has_no_intervals(images):
    finished("a", images=images), finished("b", right=5, images=images, width=64)
    table = dgcn_jax.compare(["a", "b"]).table("latex")
    assert (" to " in table) == (r"95\% intervals" in table) == (images == 20)


def test_runs_before_and_after_the_data_grew_are_scored_on_the_images_that_they_share(dgcn):
    before = finished("before")
    finished("after", images=60)
    printed = dgcn("compare", "after", "before")
    assert "40 val images that they share" in printed.err
    assert "mine (60abcd)" in printed.out and "METEOR" not in printed.out
    rows = dgcn_jax.compare(["after", "before"]).rows
    assert [row["CIDEr"] for row in rows] == pytest.approx([before["CIDEr"]] * 2)


def test_a_repeated_run_is_not_taken_for_another_seed():
    finished("a"), finished("again")
    assert [row["run"] for row in dgcn_jax.compare(["a", "again"]).rows] == ["a", "again"]


def test_a_run_in_a_bucket_is_read_where_it_lies(bucket):
    with mirrored(f"{bucket}/far") as (folder, _):
        scores = finished(folder, right=6, width=64)
    finished("near")
    assert dgcn_jax.compare(["near", f"{bucket}/far/"]).rows[1]["CIDEr"] == scores["CIDEr"]


def test_format_1_runs_compare_also_once_their_data_has_grown_or_moved(dgcn, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "release/stored/format-1.tar.xz") as archive:
        archive.extractall("old", filter="data")
    runs = "old/dual_gcn", "old/context_attention"
    stored = [json.loads(Path(run, "results.json").read_text())["test"]["CIDEr"] for run in runs]
    found = dgcn_jax.compare(runs)
    assert [row["CIDEr"] for row in found.rows] == stored
    assert "| model.encoder | dual_gcn | gated_graph |" in " ".join(found.table("markdown").split())
    write_scenes(Path("old/data"), 80)
    assert dgcn_jax.compare(runs).rows == found.rows
    shutil.move("old/data", "moved")
    assert "--data" in dgcn("compare", *runs, fails=True).err
    assert dgcn("compare", *runs, "--data=moved").out == str(found)


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("a ./a/", "given twice"),
        ("a nowhere", "nowhere is not a run"),
        ("a study", "give study/runs/*"),
        ("a begun", "not a finished run"),
        ("a --split=test", "no scores on a test split"),
        ("a tiny", "there are 1"),
    ],
)
def test_mistakes_are_named(dgcn, argv, cause):
    finished("a"), finished("begun"), finished("tiny", images=1)
    Path("begun/results.json").unlink()
    Path("study").mkdir()
    Path("study/study.json").touch()
    assert cause in dgcn("compare", *argv.split(), fails=True).err


def test_a_users_text_stays_text():
    name = "=[a]|<b>_50%\n*"
    table = Comparison([{"run": name}], [Grid(name, [["Run", "x"], [name, "1 ± 2"]])]).table
    assert list(csv.reader(io.StringIO(table("csv")))) == [["run"], ["'" + name]]
    assert r"| =\[a\]\|\<b\>\_50%\\n\* | 1 ± 2 |" in table("markdown").splitlines()
    latex = (
        r"={[}a]\textbar{}\ensuremath{<}b\ensuremath{>}\_50\%\textbackslash{}n{*} & 1 $\pm$ 2 \\"
    )
    assert latex in table("latex")
    assert len(table("text").splitlines()) == 5
