"""In a small collection, every caption teaches, and no score is of photos that taught."""

import dataclasses
import json
import shutil
from unittest import mock

import numpy as np
import pytest

import dgcn_jax
from dgcn_jax.cli.app import main
from dgcn_jax.config.settings import Settings
from dgcn_jax.data.store import Dataset
from dgcn_jax.experiment.parts import learns_from_val, used_part, with_val_in_train
from dgcn_jax.experiment.pipeline import settled
from dgcn_jax.experiment.study.runs import Runs
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.training_record import LearnedVal, SeenImages, TrainingRecord, split_digest
from dgcn_jax.training.warm_start import warn_of_overlap
from tests.release.archives import STORED, enter
from tests.release.test_stopped_runs import stop_half_way
from tests.tiny import TINY_FLAGS, random_boxes, tsv_row

TRAIN = "train", "--config=dual_gcn:small", *TINY_FLAGS, "--config.train.min_epoch_steps=0"
TRAIN += "--config.train.epochs=2", "--config.decode.beam=1", "--config.log.every_steps=1"


def prepare(folder, images, **options):
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    rows = (tsv_row(n, random.random((2, 8)), random_boxes(random, 2)) for n in range(images))
    (folder / "f.tsv").write_text("".join(rows))
    captions = (f"{n}.jpg,a w{n % 3} by w{n % 5}\n" for n in range(images))
    (folder / "c.csv").write_text("".join(["image,caption\n", *captions]))
    dgcn_jax.prepare(folder / "c.csv", folder / "data", features=folder / "f.tsv", **options)
    return Dataset(folder / "data")


def config_of(preset, dataset):
    return Settings.of(preset, {"data.dir": dataset.folder}).config()


def sizes(dataset):
    return [len(dataset.split(name)) for name in ("train", "val", "test")]


def where(folder, run="run"):
    return f"--data={folder}/data", f"--workdir={folder}/{run}"


def evaluate(dgcn, model, folder, **expect):
    return dgcn("evaluate", f"--model={model}", f"--data={folder}/data", "--meteor=none", **expect)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    prepare(folder := tmp_path_factory.mktemp("retrained"), 50)
    main([*TRAIN, *where(folder), "--config.log.report=True"])
    return folder


def test_only_a_val_split_that_nobody_asked_for_is_lent(tmp_path):
    first, again = prepare(tmp_path, 20), prepare(tmp_path, 30)
    assert (sizes(first), sizes(again)) == ([18, 2, 0], [27, 3, 0])
    assert first.lends_val and again.lends_val
    asked = prepare(tmp_path, 30, val_fraction=0.1)
    assert not asked.lends_val and asked.fingerprint != again.fingerprint
    assert not prepare(tmp_path, 30).lends_val
    tested = prepare(tmp_path / "new", 20, test_fraction=0.2)
    assert tested.lends_val and sizes(tested) == [14, 2, 4]


def test_a_released_data_set_that_is_prepared_again_lends_nothing(tmp_path, monkeypatch):
    enter(STORED / "photos-3.tar.xz", tmp_path, monkeypatch)
    dgcn_jax.prepare("c.csv", "data", images="photos", weights="siglip", input_size=60)
    dataset = Dataset(tmp_path / "data")
    assert sizes(dataset) == [16, 2, 2] and not dataset.lends_val


def test_too_few_val_images_to_choose_by_teach_at_once(tmp_path):
    dataset = prepare(tmp_path, 20)
    small, paper = (config_of(f"dual_gcn:{name}", dataset) for name in ("small", "paper"))
    assert sizes(used_part(dataset, small, None)) == [20, 0, 0]
    assert sizes(used_part(dataset, paper, None)) == [18, 2, 0]
    study = Runs(Settings.of("dual_gcn:small", {"data.dir": dataset.folder}), tmp_path / "study")
    assert not learns_from_val(dataset, study.base)


def test_a_view_has_the_neighbours_of_a_data_set_with_its_splits(tmp_path):
    view = with_val_in_train(prepare(tmp_path / "a", 30))
    stored = prepare(tmp_path / "b", 30, val_fraction=0)
    np.testing.assert_array_equal(view.nodes(False)[1], stored.nodes(False)[1])
    assert sizes(view.whole) == [27, 3, 0]


def test_a_model_that_has_left_its_run_still_knows_the_val_split_that_taught_it(
    dgcn, photo_run, tmp_path
):
    learned = LearnedVal(6, split_digest(Dataset(photo_run / "data"), "val"), "model-x")
    model = dataclasses.replace(TrainedModel.load(photo_run / "run/model"), learned_val=learned)
    model.save(tmp_path / "model")
    assert "--model RUN/model-x" in evaluate(dgcn, tmp_path / "model", photo_run, fails=True).err


def test_a_run_is_never_validated_on_the_val_that_its_start_learned(tiny_smolvlm, tmp_path):
    dataset = prepare(tmp_path, 50)
    record = TrainingRecord(SeenImages.in_split(with_val_in_train(dataset), "train"))
    learned = LearnedVal(5, split_digest(dataset, "val"), "")
    model = TrainedModel.zero_shot(PretrainedModel.named(tiny_smolvlm))
    dataclasses.replace(model, record=record, learned_val=learned).save(tmp_path / "run/model")
    record.save(tmp_path / "run")
    shutil.copytree(tmp_path / "run/model", tmp_path / "away")

    def run_from(name, dataset):
        """Its val images and its epochs, and whether it warns."""
        given = {"data.dir": dataset.folder, "init_from": tmp_path / name}
        settings = settled(Settings.of("dual_gcn:pretrained", given), f"{tmp_path}/next", dataset)
        start = TrainedModel.load(tmp_path / name)
        used = used_part(dataset, config_of("dual_gcn:pretrained", dataset), start)
        with mock.patch("dgcn_jax.training.warm_start.log") as log:
            warn_of_overlap(start, used)
        return len(used.split("val")), settings.values["train.epochs"], log.warning.called

    assert run_from("run/model", dataset) == run_from("away", dataset) == (0, 2, False)
    assert run_from("run/model", grown := prepare(tmp_path, 70)) == (0, 2, False)
    assert run_from("away", grown) == (7, 6, True)
    assert run_from("run/model", prepare(tmp_path, 100)) == (5, 6, False)


@pytest.mark.slow
def test_the_export_learns_from_val_and_the_scores_say_whose_they_are(folder):
    results = json.loads((folder / "run/results.json").read_text())
    assert results["how"]["scores_of"] == {"val": "model-cross-entropy"}
    chosen, retrained = (results["stages"][name] for name in ("cross-entropy", "retrained"))
    assert "val" not in retrained and results["val"] == chosen["val"]
    assert retrained["steps"] == chosen["step"]  # An epoch has eight steps in both.
    models = (TrainedModel.load(folder / "run" / name) for name in ("model", "model-cross-entropy"))
    assert [model.record.images.own for model in models] == [50, 45]
    for file in ("report.html", "model/README.md"):
        assert "val scores are of model-cross-entropy/" in (folder / "run" / file).read_text()
    assert "model-index" not in (folder / "run/model/README.md").read_text()


@pytest.mark.slow
def test_the_export_is_never_scored_on_what_it_learned(dgcn, folder, tmp_path, offline):
    away = shutil.copytree(folder / "run/model", tmp_path / "away")
    for model in (folder / "run", away):
        assert "--model RUN/model-cross-entropy" in evaluate(dgcn, model, folder, fails=True).err
    assert "Split val, 5 images" in evaluate(dgcn, folder / "run/model-cross-entropy", folder).out

    shutil.copytree(folder / "data", tmp_path / "data")
    grown = prepare(tmp_path, 100)
    done = evaluate(dgcn, folder / "run", tmp_path)
    assert "Split val, 5 images" in done.out and "5 of the 10 val images" in done.err
    assert "only its run knows them" in evaluate(dgcn, away, tmp_path).err
    start = TrainedModel.load(folder / "run/model")
    assert sizes(used_part(grown, config_of("dual_gcn:small", grown), start)) == [95, 5, 0]


@pytest.mark.slow
def test_a_run_that_is_stopped_while_it_retrains_ends_in_the_same_weights(dgcn, folder):
    run = shutil.copytree(folder / "run", folder / "stopped")
    shutil.rmtree(run / "retrained")
    with stop_half_way("cross-entropy"):
        dgcn(*TRAIN, *where(folder, "stopped"), fails=True)
    printed = dgcn(*TRAIN, *where(folder, "stopped"))
    assert "Resuming cross-entropy" in printed.err and "never saw val" in printed.out
    ours, theirs = (x / "model/weights.safetensors" for x in (run, folder / "run"))
    assert ours.read_bytes() == theirs.read_bytes()
    dgcn("report", f"--workdir={run}")
