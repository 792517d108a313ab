"""Where the user's own splits part copies of a photo, the scores without them are given too."""

import json

import pytest

import dgcn_jax
from dgcn_jax.cli.app import main
from tests.command_fixtures import make_sample
from tests.commands.test_train import FLAGS

SPLITS = {107: "val", 108: "val", 109: "val", 110: "val", 111: "test", 112: "test"}
ORIGINALS = {107: 101, 111: 102, 112: 103}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    sample = make_sample(tmp_path_factory.mktemp("copies"))
    for copy, original in ORIGINALS.items():
        sample.regions[copy] = sample.regions[original]
    sample.captions[107] = ["Nothing like any other"]
    sample.write()
    rows = [
        {"image": n, "caption": texts, "split": SPLITS.get(n, "train")}
        for n, texts in sample.captions.items()
    ]
    sample.json.write_text(json.dumps(rows))
    main(list(map(str, sample.prepare(sample.folder / "data"))))
    return sample.folder / "data"


@pytest.mark.slow
def test_the_score_without_copies_stands_beside_the_full_one(dgcn, data, tmp_path):
    run = tmp_path / "run"
    flags = f"--config.data.dir={data}", f"--workdir={run}", "--config.log.report=True"
    trained = dgcn("train", *FLAGS, *flags)
    found = dgcn_jax.evaluate(run, data, split="val")
    fair = found["checks"]["CIDEr-without-copies"]
    others = [one["CIDEr"] for one in found["per_image"] if str(one["image_id"]) != "107"]
    assert len(others) == 3 and fair == pytest.approx(sum(others) / 3, abs=1e-3)
    assert fair > found["scores"]["CIDEr"]

    stored = json.loads((run / "results.json").read_text())["stages"]["cross-entropy"]["checks"]
    assert {f"{name}-without-copies" for name in found["scores"]} < stored["val"].keys()
    assert stored["val"]["CIDEr-without-copies"] == pytest.approx(fair)
    assert f"{fair:.1f} without copies" in (run / "report.html").read_text()
    command = "evaluate", "--model", run, "--data", data, "--meteor=none"
    for done in (trained, dgcn(*command, "--split=val")):
        assert f"without copies {fair:.2f}" in done.out
        assert "1 of the 4 val images are copies" in done.err

    all_copies, training = dgcn(*command, "--split=test"), dgcn(*command, "--split=train")
    assert "2 of the 2 test images are copies" in all_copies.err
    assert "copies" not in all_copies.out + training.out + training.err
