"""What a release stored must open in every later one, so the archives here are never made again.

For a new format version, add one: `python -m tests.release.test_stored_formats VERSION`.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from dgcn_jax.cli.app import main
from dgcn_jax.data.scenes import write_scenes
from dgcn_jax.data.store import Dataset, writing
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.training_record import overlap_warnings
from dgcn_jax.values import CaptionedImage
from tests.release.archives import archives, enter, pack
from tests.tiny import SIZE_FLAGS

RUNS = {
    "dual_gcn": ["--config.curriculum.folds=2", "--config.curriculum.review_epochs=1"],
    "context_attention": ["--config.self_critical.epochs=1"],
}


def train(config):
    flags = [
        *SIZE_FLAGS,
        *RUNS[config],
        "--config.train.learning_rate=0.02",
        "--config.log.every_steps=1",
    ]
    return "train", f"--config={config}", *flags, "--config.data.dir=data", f"--workdir={config}"


def store(version):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_scenes(Path("data"), 60)
        np.save("features.npy", Dataset(Path("data")).regions(7).features)
        for config in RUNS:
            main(list(train(config)))
            shutil.rmtree(f"{config}/tensorboard")
        pack("format", version)


@pytest.fixture(params=archives("format"), ids=lambda path: path.name)
def unpacked(request, tmp_path, monkeypatch):
    return enter(request.param, tmp_path, monkeypatch)


def test_a_data_set_holds_what_was_stored(unpacked):
    dataset = Dataset(Path("data"))
    assert [len(dataset.split(name)) for name in ("train", "val", "test")] == [48, 6, 6]
    np.testing.assert_array_equal(dataset.regions(7).features, np.load("features.npy"))


@pytest.mark.parametrize("config", RUNS)
def test_a_model_gives_its_captions_and_its_run_goes_on(dgcn, unpacked, config):
    flags = "--model", f"{config}/model", "--data=data", "--meteor=none", "--save-captions=now.json"
    dgcn("evaluate", *flags)
    now, then = (
        [(one["image_id"], one["caption"]) for one in json.loads(Path(name).read_text())]
        for name in ("now.json", f"{config}/captions-test.json")
    )
    assert now == then

    journal = Path(config, "metrics.jsonl")
    before = journal.read_text().splitlines()
    dgcn(*train(config), "--config.self_critical.epochs=2")
    after = journal.read_text().splitlines()
    assert after[: len(before)] == before
    last, following = map(json.loads, after[len(before) - 1 : len(before) + 1])
    assert (following["phase"], following["step"]) == (last["phase"], last["step"] + 1)


def test_todays_small_preset_starts_from_a_stored_model(dgcn, unpacked):
    short = "train.epochs=1", "train.shapes=1", "decode.beam=1", "self_critical.epochs=0"
    fields = "init_from=dual_gcn/model", "data.dir=data", "log.report=False", "log.meteor=False"
    flags = (f"--config.{field}" for field in (*fields, *short))
    move_to_val(0, 1)
    said = dgcn("train", "--config=dual_gcn:small", *flags).err
    assert "Taking from dual_gcn/model" in said
    assert "2 of the 8 val images are images that the model of --config.init_from" in said
    child = TrainedModel.load(Path("runs/dual_gcn-small/model"))
    assert (child.record.images.own, len(child.record.images.ids)) == (46, 48)
    results = json.loads(Path("runs/dual_gcn-small/results.json").read_text())
    assert "2 of the 8 val images" in results["stages"]["cross-entropy"]["warnings"]["val"][0]


@pytest.mark.parametrize("config", RUNS)
def test_a_stored_model_knows_its_training_images(unpacked, config):
    # Version 1 kept the images' features only for the image graph.
    cause = "have the ids" if (unpacked, config) == (1, "context_attention") else "are images"
    model = TrainedModel.load(Path(config, "model"))
    assert not overlap_warnings([model.record], model.source, Dataset(Path("data")), "val")
    move_to_val(0)
    (warning,) = overlap_warnings([model.record], model.source, Dataset(Path("data")), "val")
    assert warning.startswith(f"1 of the 7 val images {cause}")


def move_to_val(*indices):
    dataset = Dataset(Path("data"))
    with writing(dataset.folder, dataset.source) as writer:
        images = (
            CaptionedImage(e.id, tuple(e.captions), split="val" if n in indices else e.split)
            for n, e in enumerate(dataset.examples)
        )
        writer.commit([(image, writer.shards.stored[image.id]) for image in images])


if __name__ == "__main__":
    store(sys.argv[1])
