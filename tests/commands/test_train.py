import json
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

from dgcn_jax.cli.app import main
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.training_record import id_hash
from dgcn_jax.storage.files import exclusive
from tests.tiny import TINY_FLAGS, tsv_row

FLAGS = [
    "--config=configs/dual_gcn.py:small",
    *TINY_FLAGS,
    "--config.data.words=all",
    "--config.train.epochs=3",
    "--config.train.decay_epochs=12",
    "--config.train.min_epoch_steps=0",
    "--config.decode.beam=3",
    "--config.train.learning_rate=0.01",
    "--config.curriculum.schedule=none",
    "--config.self_critical.epochs=0",
]
SHARES = "--val-fraction=0.25", "--test-fraction=0.1"
EXACT = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU adds in no fixed order")


@pytest.fixture(scope="module")
def trained(shared_sample):
    """A data set of imported features, and a finished run on it."""
    data, workdir = shared_sample.folder / "data", shared_sample.folder / "run"
    main([*map(str, shared_sample.prepare(data)), *SHARES])
    main(["train", *FLAGS, f"--config.data.dir={data}", f"--workdir={workdir}"])
    return data, workdir


def snapshot(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--config=nowhere.py", "no config file nowhere.py"),
        ("--config=dual_gcn:huge", "no preset 'huge'"),
        ("--config.model.widht=8", "Did you mean --config.model.width?"),
        ("--config.train.epochs=many", "config.train.epochs"),
        ("--config.train.epochs=0", "config.train.epochs is 0"),
        ("--config.model.dropout=nan", "config.model.dropout"),
        ("--config.model.heads=3", "heads (3) must divide"),
        ("--config.curriculum.schedule=easy", "annealing, literal, none"),
        ("--config.data.dir=", "--data"),
        ("--config.data.dir=nowhere", "nowhere is not a data set"),
        ("--config.curriculum.schedule=literal --config.curriculum.folds=9", "folds (M) is 9"),
        ("--config.model.neighbours=8", "neighbours (K) is 8"),
        ("--config.data.min_word_count=99", "min_word_count"),
        ("--variant=A_R", "no variant 'A_R'. It has F_obj"),
        ("--config.fine_tune.epochs=1", "image graph"),
        ("--config=context_attention:paper", "Fine-tuning trains a ResNet"),
        ("--config=context_attention:small --variant=gnn-4", "--grid 10"),
        ("--config.init_from=nowhere", "nowhere is not a model"),
        ("--hosts=2", "--coordinator"),
    ],
)
def test_impossible_settings_are_refused_by_name(dgcn, trained, tmp_path, flags, cause):
    where = f"--config.data.dir={trained[0]}", f"--workdir={tmp_path}"
    assert cause in dgcn("train", *FLAGS, *where, *flags.split(), fails=True).err
    assert not snapshot(tmp_path)


def test_features_without_boxes_are_refused_by_the_object_graph_only(dgcn, sample, tmp_path):
    (tmp_path / "grids").mkdir()
    for n in sample.regions:
        np.savez(tmp_path / f"grids/{n}.npz", feat=np.random.default_rng(n).random((2, 2, 8)))
    paths = "--captions", sample.json, "--features", tmp_path / "grids", "--out", tmp_path / "data"
    assert "no boxes" in dgcn("prepare", *paths, "--val-fraction=0", "--test-fraction=0").out
    flags = *FLAGS, f"--config.data.dir={tmp_path / 'data'}", f"--workdir={tmp_path / 'run'}"
    assert "object graph needs boxes" in dgcn("train", *flags, fails=True).err
    assert "last epoch" in dgcn("train", *flags, "--config.model.object_input=features").err
    assert (tmp_path / "run/model/weights.safetensors").exists()


def test_results_agree_with_evaluate_and_score(dgcn, trained, shared_sample):
    data, workdir = trained
    results = json.loads((workdir / "results.json").read_text())
    assert (results["how"]["stage"], results["how"]["beam"]) == ("cross-entropy", 3)
    assert results["val"]["BLEU-1"] > 50
    flags = "--model", workdir / "model", "--data", data, "--meteor=none", "--json"
    printed = json.loads(dgcn("evaluate", *flags, "--split=val").out)
    assert printed.items() >= results["val"].items() and printed["images"] > 1
    assert printed["CIDEr-low"] <= printed["CIDEr"] <= printed["CIDEr-high"]
    assert "degenerate" in dgcn("evaluate", *flags).err
    files = "--references", shared_sample.json, "--results", workdir / "captions-val.json"
    scored = json.loads(dgcn("score", *files, "--meteor=none", "--json").out)
    assert scored == pytest.approx(results["val"])


def test_a_missing_meteor_is_explained_once(dgcn, trained, tmp_path, monkeypatch):
    data, workdir = trained[0], shutil.copytree(trained[1], tmp_path / "run")
    monkeypatch.setenv("PATH", str(tmp_path))
    flags = *FLAGS, f"--config.data.dir={data}", f"--workdir={workdir}", "--config.log.meteor=True"
    assert dgcn("train", *flags).err.count("No METEOR:") == 1
    flags = "--model", workdir / "model", "--data", data
    assert dgcn("evaluate", *flags).err.count("No METEOR:") == 1


def test_a_reused_work_directory_is_refused_and_left_alone(dgcn, trained, sample, tmp_path):
    data, workdir = trained
    before = snapshot(workdir)
    flags = "train", *FLAGS, f"--workdir={workdir}"
    error = dgcn(*flags, f"--config.data.dir={data}", "--config.model.width=32", fails=True).err
    assert "config.model.width was 16 and is now 32" in error
    sample.captions[101] = ["edited"]
    sample.write()
    dgcn(*sample.prepare(tmp_path / "other"), *SHARES)
    other = f"--config.data.dir={tmp_path / 'other'}"
    error = dgcn(*flags, other, fails=True).err
    assert "the data differs" in error
    assert f"--config.init_from={workdir}/model" in error
    fewer = f"--config.data.dir={data}", "--config.train.epochs=2"
    assert "epochs was 3 and is now 2" in dgcn(*flags, *fewer, fails=True).err
    with exclusive(workdir, "config.json", "--workdir"):
        assert "Another run" in dgcn(*flags, f"--config.data.dir={data}", fails=True).err
    assert snapshot(workdir) == before


def test_a_users_own_project_is_not_taken_for_a_work_directory(
    dgcn, trained, tmp_path, monkeypatch
):
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    flags = "train", *FLAGS, f"--config.data.dir={trained[0]}", "--workdir=~"
    assert "dgcn did not write it" in dgcn(*flags, fails=True).err
    assert snapshot(tmp_path) == {tmp_path / "config.json": b"{}"}


def test_scoring_a_model_on_its_training_images_draws_a_warning(dgcn, trained, sample, tmp_path):
    dgcn(*sample.prepare(tmp_path / "data"), "--val-fraction=0.25", "--seed=1")
    flags = "--model", trained[1] / "model", "--split=val", "--meteor=none", "--data"
    assert "was trained on" in dgcn("evaluate", *flags, tmp_path / "data").err
    assert "was trained on" not in dgcn("evaluate", *flags, trained[0]).err


@EXACT
@pytest.mark.slow
def test_a_rerun_may_add_epochs_and_a_self_critical_stage(dgcn, trained, tmp_path):
    data, workdir = shutil.copytree(trained[0], tmp_path / "moved"), tmp_path / "run"
    shutil.copytree(trained[1], workdir)
    more = "--config.train.epochs=4", "--config.self_critical.epochs=1", "--config.decode.beam=1"
    flags = "train", *FLAGS, *more, f"--config.data.dir={data}"
    assert "Resuming cross-entropy at step 24" in dgcn(*flags, f"--workdir={workdir}").err
    dgcn(*flags, f"--workdir={tmp_path / 'unbroken'}")
    weights, lines = [], []
    for run in (workdir, tmp_path / "unbroken"):
        weights += [(run / "model/weights.safetensors").read_bytes()]
        entries = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        lines += [
            [entry | {"images_per_second": 0, "input_wait": 0, "seconds": 0} for entry in entries]
        ]
    assert weights[0] == weights[1]
    assert lines[0] == lines[1]
    assert {"reward", "dangling_share", "loss"} <= lines[0][-1].keys()
    stages = json.loads((workdir / "results.json").read_text())["stages"]
    assert list(stages) == ["cross-entropy", "self-critical"]


def test_captioning_features_for_the_test_server(dgcn, trained, sample, tmp_path):
    model, info = trained[1] / "model", tmp_path / "image_info.json"
    expected = json.loads((trained[1] / "captions-val.json").read_text())
    images = [{"id": r["image_id"], "file_name": f"{r['image_id']:012}.jpg"} for r in expected]
    info.write_text(json.dumps({"images": images}))
    flags = "caption", "--model", model, "--features", sample.tsv, "--ids", info, "--json"
    rows = sample.tsv.read_text()
    sample.tsv.write_text(rows + rows)
    printed = json.loads(dgcn(*flags).out)
    assert [{key: one[key] for key in expected[0]} for one in printed] == expected
    info.write_text(json.dumps({"images": [*images, {"id": 7, "file_name": "7.jpg"}]}))
    assert "first: 7" in dgcn(*flags, fails=True).err
    sample.tsv.write_text(tsv_row(7, np.ones((1, 5)), [(0, 0, 1, 1)]))
    assert "are 5 wide, and the model takes 8" in dgcn(*flags, fails=True).err


def test_a_model_of_imported_features_refuses_photos(dgcn, trained, tmp_path):
    error = dgcn("caption", "--model", trained[1] / "model", tmp_path, fails=True).err
    assert "imported files" in error
    assert "--features" in error
    assert dgcn("caption", "--model", trained[1], tmp_path, fails=True).err == error


@pytest.mark.slow
def test_every_stage_runs_on_eight_devices_and_scores_seven_images_once(tmp_path):
    flags = [
        "--config=configs/dual_gcn.py",
        *TINY_FLAGS,
        "--config.data.scenes=70",
        "--config.train.epochs=1",
        "--config.curriculum.folds=3",
        "--config.curriculum.review_epochs=1",
        "--config.decode.beam=1",
        f"--workdir={tmp_path}",
    ]
    command = [sys.executable, "-m", "dgcn_jax.main", *flags]
    devices = {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    run = subprocess.run(command, env=os.environ | devices, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "built-in scenes" in run.stderr.splitlines()[0]
    assert "8 x cpu" in run.stderr
    assert all(part in run.stdout for part in ("CIDEr", "reference:", str(tmp_path / "model")))
    ids = [
        result["image_id"] for result in json.loads((tmp_path / "captions-val.json").read_text())
    ]
    assert ids == [f"scene-{n:06}" for n in range(8, 70, 10)]
    lines = list(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()))
    stages = [f"Stage {n} of 4" for n in (1, 2, 3)]
    expected = ["Reviewers 1-3", *stages, "Epoch 1", "Self-critical epoch 1"]
    assert [line["stage"] for line in lines] == expected
    assert all("val_CIDEr" in line for line in lines[1:])


@pytest.mark.parametrize(
    "command", ["prepare", "train", "evaluate", "caption", "score", "study", "report", "review"]
)
def test_help_imports_nothing_heavy(command):
    argv = [sys.executable, "-X", "importtime", "-m", "dgcn_jax", command, "--help"]
    run = subprocess.run(argv, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"jax", "numpy", "nltk", "tensorflow_datasets"}


def test_a_start_from_a_model_keeps_its_words_and_adds_new_ones(dgcn, trained, sample, tmp_path):
    sample.captions = {
        n: ["a zebra is here", "the zebra sleeps"] for n in list(sample.captions)[:11]
    }
    sample.write()
    dgcn(*sample.prepare(tmp_path / "data"), "--val-fraction=0", "--test-fraction=0")
    where = f"--config.data.dir={tmp_path / 'data'}", f"--workdir={tmp_path / 'run'}"
    flags = "train", *FLAGS, *where, "--config.train.learning_rate=0"
    start = f"--config.init_from={trained[1]}"
    assert (
        "add --config.model.width=16"
        in dgcn(
            *flags, start, "--config.model.width=32", "--config.model.embedding=32", fails=True
        ).err
    )
    assert "and 2 are added" in dgcn(*flags, start).err
    assert "it started from" in dgcn(*flags, fails=True).err

    old, new = (TrainedModel.load(run / "model") for run in (trained[1], tmp_path / "run"))
    assert new.tokenizer.entries == [*old.tokenizer.entries, "zebra", "sleeps"]
    for name, weights in old.params.items():
        np.testing.assert_array_equal(new.params[name][tuple(map(slice, weights.shape))], weights)
    assert (len(old.bank.vectors), len(new.bank.vectors)) == (8, 11)
    assert {*new.record.images.ids} == {*old.record.images.ids, *map(id_hash, sample.captions)}
    assert (
        "the built-in scenes"
        in dgcn(
            *flags[:1],
            "--config=dual_gcn",
            "--config.data.scenes=20",
            start,
            f"--workdir={tmp_path / 'other'}",
            fails=True,
        ).err
    )


@EXACT
def test_data_runs_and_models_may_lie_in_a_bucket(dgcn, trained, shared_sample, bucket, storage):
    dgcn(*shared_sample.prepare(f"{bucket}/data"), *SHARES)
    dgcn("train", *FLAGS, f"--config.data.dir={bucket}/data", f"--workdir={bucket}/run")
    weights = (trained[1] / "model/weights.safetensors").read_bytes()
    assert storage.files("run/")["model/weights.safetensors"] == weights
    flags = f"--model={bucket}/run", f"--data={bucket}/data", "--meteor=none", "--json"
    assert (
        json.loads(dgcn("evaluate", *flags).out).items()
        >= json.loads(storage.files("run/")["results.json"])["test"].items()
    )
