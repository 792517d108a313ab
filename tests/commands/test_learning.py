"""Whole runs at real sizes."""

import json

import numpy as np
import pytest

from dgcn_jax.data.scenes import make_scene
from tests.tiny import SEED, tsv_row

PLAIN = "--config.curriculum.schedule=none", "--config.self_critical.epochs=0"


def train(dgcn, workdir, *flags):
    dgcn("train", *flags, f"--workdir={workdir}")
    return json.loads((workdir / "results.json").read_text())


@pytest.mark.slow
def test_the_object_graph_learns_relations_in_a_short_run(dgcn, tmp_path):
    """A guess is right one time in four, and the slow test shows that no graph is no better."""
    sizes = (
        "model.encoder_layers=0",
        "model.image_input=none",
        "model.width=32",
        "model.embedding=32",
    )
    length = "data.scenes=1500", "train.epochs=12", "train.decay_epochs=12", "train.patience=12"
    fields = *sizes, *length, "decode.beam=1", "log.report=False", f"seed={SEED}"
    results = train(dgcn, tmp_path, "--config=dual_gcn", *PLAIN, *(f"--config.{f}" for f in fields))
    assert results["stages"]["cross-entropy"]["checks"]["test"]["true_relation"] > 60


@pytest.mark.parametrize(("objects", "low", "high"), [("graph", 90, 100), ("features", 15, 35)])
@pytest.mark.slow
def test_only_the_object_graph_learns_the_relations(dgcn, tmp_path, objects, low, high):
    results = train(dgcn, tmp_path, "--config=dual_gcn", f"--config.model.object_input={objects}")
    for stage in results["stages"].values():
        assert low <= stage["checks"]["test"]["true_relation"] <= high


@pytest.mark.slow
def test_the_second_paper_learns_the_relations(dgcn, tmp_path):
    results = train(dgcn, tmp_path, "--config=context_attention")
    assert results["stages"]["cross-entropy"]["checks"]["test"]["true_relation"] >= 90


@pytest.mark.slow
def test_scenes_captioned_in_chinese_are_learned(dgcn, tmp_path):
    english = "red green blue yellow purple black circle square triangle diamond"
    chinese = "红色 绿色 蓝色 黄色 紫色 黑色 圆形 方形 三角形 菱形"
    words = dict(zip(english.split(), chinese.split(), strict=True))
    with (tmp_path / "f.tsv").open("w") as rows, (tmp_path / "c.csv").open("wb") as table:
        table.write(b"image,caption\n")
        for n in range(1000):
            regions = make_scene(n).regions
            rows.write(tsv_row(n, regions.features[:1], regions.boxes[:1]))
            name = "".join(words[word] for word in regions.labels[0].split())
            table.write(f"{n}.png,图中有一个{name}。\n".encode())
    files = "--captions", tmp_path / "c.csv", "--features", tmp_path / "f.tsv"
    dgcn("prepare", *files, "--out", tmp_path / "data")
    data = f"--config.data.dir={tmp_path / 'data'}"
    results = train(dgcn, tmp_path / "run", "--config=dual_gcn", data, PLAIN[0])
    assert results["test"]["CIDEr"] > 900
    last = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert min(last["reward"], last["val_CIDEr"]) > 900


@pytest.mark.slow
def test_the_paper_preset_takes_steps_on_bottom_up_features(dgcn, real_data, tmp_path):
    (features,) = (real_data / "bottom-up").glob("*.tsv")
    ids = [line.split("\t", 1)[0] for line in features.read_text().splitlines()]
    rows = [f"{n}.jpg,a made up caption of picture {n}\n" for n in ids] * 5
    (tmp_path / "c.csv").write_text("image,caption\n" + "".join(rows))
    dgcn(
        "prepare", "--captions", tmp_path / "c.csv", "--features", features, "--out", tmp_path / "d"
    )
    short = "--config.train.epochs=1", "--config.log.every_steps=1", "--config.log.meteor=False"
    data = f"--config.data.dir={tmp_path / 'd'}"
    results = train(dgcn, tmp_path / "run", "--config=dual_gcn:paper", data, *PLAIN, *short)
    lines = (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["loss"] for line in lines]
    assert np.mean(losses[-2:]) < np.mean(losses[:2])
    assert results["how"]["beam"] == 5


LONG = (
    "İpek Işık drew a {} for NASA in Diyarbakır. It lies on a pale sheet, far from every edge, "
    "and whoever looks closely (as Dr. Çınar did) will see that its outline is sharp, its colour "
    "is even, nothing touches it, no shadow falls beside it, and the whole drawing took just "
    "12.5 minutes: a very fine {}!"
)


@pytest.mark.slow
def test_long_captions_with_capitals_and_turkish_names_come_back_as_written(dgcn, tmp_path):
    scenes = [make_scene(number).regions for number in range(500)]
    captions = {str(n): LONG.format(*[one.labels[0]] * 2) for n, one in enumerate(scenes)}
    assert {len(text.split()) for text in captions.values()} == {60}
    rows = (tsv_row(n, one.features[:1], one.boxes[:1]) for n, one in enumerate(scenes))
    (tmp_path / "f.tsv").write_text("".join(rows))
    lines = (json.dumps({"image": name, "caption": text}) for name, text in captions.items())
    (tmp_path / "c.jsonl").write_text("\n".join(lines))
    data = tmp_path / "data"
    dgcn(
        "prepare",
        "--captions",
        tmp_path / "c.jsonl",
        "--features",
        tmp_path / "f.tsv",
        "--out",
        data,
        "--test-fraction=0.1",
    )
    fields = f"data.dir={data}", f"seed={SEED}", "self_critical.epochs=1", "log.meteor=False"
    train(dgcn, tmp_path / "run", "--config=dual_gcn:small", *(f"--config.{f}" for f in fields))
    written = json.loads((tmp_path / "run/captions-test.json").read_text())
    assert np.mean([one["caption"] == captions[str(one["image_id"])] for one in written]) >= 0.96
