"""The pretrained decoder from end to end, on a tiny random checkpoint."""

import dataclasses
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from PIL import Image

import dgcn_jax
from dgcn_jax import Captioner, DgcnError
from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.config.fitting import DataSummary
from dgcn_jax.config.settings import Settings
from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset, writing
from dgcn_jax.experiment import pipeline, selection
from dgcn_jax.experiment.parts import used_part
from dgcn_jax.experiment.selection import winner
from dgcn_jax.experiment.study import runs
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.pretrained import hub
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.pretrained.smolvlm.family import NAME, REVISION
from dgcn_jax.pretrained.specs import make_spec
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.training_record import SeenImages, TrainingRecord, overlap_warnings
from dgcn_jax.storage.files import write_json
from dgcn_jax.storage.upgrade import BASE_OF_FORMAT_3
from dgcn_jax.values import CaptionedImage, Regions
from tests.release.test_stopped_runs import stop_half_way
from tests.smolvlm_fixtures import SENTENCES, as_published
from tests.tiny import SEED

COLOURS = {"green": SENTENCES[0], "white": SENTENCES[1]}
FIELDS = {"seed": SEED, "log.meteor": False, "train.shapes": 1, "model.width": 16}
GRAPHS = {"model.object_input": "graph", "model.image_input": "graph"}
LEARNS = GRAPHS | {"train.learning_rate": 0.03, "train.epochs": 8}


@pytest.fixture(scope="module")
def folder(tiny, picture, tmp_path_factory):
    """With photos/ of two colours, and their data/."""
    folder, rows = tmp_path_factory.mktemp("pretrained"), ["image,caption"]
    (folder / "photos").mkdir()
    for n, colour in enumerate([*COLOURS] * 12):
        photo = Image.blend(Image.new("RGB", (900, 600), colour), picture(900, 600, n), 0.2)
        photo.save(folder / f"photos/holiday-{n}.jpg")
        rows.append(f"holiday-{n}.jpg,{COLOURS[colour]}")
    (folder / "captions.csv").write_text("\n".join(rows))
    how = {"weights": tiny["siglip"], "input_size": 60, "val_fraction": 0.25, "test_fraction": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        dgcn_jax.prepare(folder / "captions.csv", folder / "data", images=folder / "photos", **how)
        yield folder


def train(folder, base, workdir, config=None, **fields):
    overrides = FIELDS | {"base": base} | {f.replace("__", "."): x for f, x in fields.items()}
    return dgcn_jax.train(config, data=folder / "data", workdir=workdir, overrides=overrides)


@pytest.fixture(scope="module")
def results(folder, tiny_smolvlm):
    """Of a run that was given no config."""
    return train(folder, tiny_smolvlm, folder / "run", **LEARNS)


def test_photos_are_captioned_with_no_model(dgcn, folder, tiny_smolvlm):
    photo = folder / "photos/holiday-0.jpg"
    (record,) = json.loads(dgcn("caption", photo, f"--base={tiny_smolvlm}", "--json").out)
    captioner = Captioner.load(base=tiny_smolvlm)
    assert captioner.caption(photo) == record["caption"]
    assert record["caption"] and record["doubtful"] == []
    ruled = captioner.using(prefix="Two dogs", banned="play", max_words=4).caption(photo)
    assert ruled.startswith("Two dogs") and "play" not in ruled.split()
    asking = captioner.using(prompt="Two dogs", max_words=4, beam=1)
    first, second = asking.best(photo, 1), asking.using(prompt="A dog runs").best(photo, 1)
    assert len(first[0].text.split()) <= 4 and len(first[0].text) < 40
    assert first[0].score != second[0].score


def test_offline_the_message_says_what_to_fetch(dgcn, folder, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(hub.huggingface_hub, "hf_hub_download", offline)
    said = dgcn("caption", folder / "photos", fails=True).err
    assert f"hf download {NAME} " in said and f"tokenizer.json --revision {REVISION}" in said


def test_a_model_from_scratch_refuses_a_prompt(photo_run):
    with pytest.raises(DgcnError, match="pretrained decoder"):
        Captioner.load(photo_run / "run", prompt="Describe it.")
    with pytest.raises(DgcnError, match="pretrained decoder writes `style=long`"):
        Captioner.load(photo_run / "run", style="long")


def test_a_blank_picture_is_named_and_gets_no_caption(dgcn, folder, tiny_smolvlm, tmp_path):
    shutil.copy(folder / "photos/holiday-0.jpg", tmp_path)
    Image.new("RGBA", (90, 60)).save(tmp_path / "clear.png")
    printed = dgcn("caption", tmp_path, f"--base={tiny_smolvlm}")
    assert printed.out.startswith("holiday-0.jpg\t") and printed.out.count("\n") == 1
    assert "clear.png: The picture is blank" in printed.err


@pytest.mark.slow
def test_a_stopped_run_of_format_3_keeps_the_base_that_was_the_default(
    dgcn, folder, tiny_smolvlm, tmp_path, monkeypatch
):
    as_published(tiny_smolvlm, BASE_OF_FORMAT_3, tmp_path, monkeypatch)
    fields = FIELDS | {"rivals": False, "log.report": False, "train.epochs": 2}
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    command = "train", f"--data={folder}/data", f"--workdir={tmp_path}/run", *flags
    with stop_half_way("cross-entropy"):
        dgcn(*command, f"--config.base={BASE_OF_FORMAT_3}", fails=True)
    header = json.loads((tmp_path / "run/config.json").read_text())
    header["format_version"], header["config"]["base"] = 3, ""
    write_json(tmp_path / "run/config.json", header)
    assert "Resuming cross-entropy" in dgcn(*command).err
    base = TrainedModel.load(tmp_path / "run/model").definition.base
    assert f"{base.weights}@{base.revision}" == BASE_OF_FORMAT_3


def test_the_data_set_keeps_all_the_pixels_that_the_base_sees(folder):
    with Image.open(Dataset(folder / "data").photo(0)) as copy:
        assert min(copy.size) == 512


def test_held_out_captions_choose_among_three_models(folder, results):
    scores = {stage: found["val"]["CIDEr"] for stage, found in results["stages"].items()}
    assert list(scores) == ["cross-entropy", "pretrained", "from-scratch"]
    assert scores["cross-entropy"] > scores["pretrained"] + 100
    assert results["val"]["CIDEr"] == scores[results["how"]["stage"]] > 500
    assert TrainedModel.load(folder / "run/model").phase == results["how"]["stage"]
    assert "from-scratch" in (folder / "run/report.html").read_text()


@pytest.fixture(scope="module")
def adapted(folder, results):
    is_exported = results["how"]["stage"] == "cross-entropy"
    return folder / "run" / ("model" if is_exported else "model-cross-entropy")


def test_an_adapted_model_holds_no_base_and_no_data(dgcn, folder, adapted, tmp_path):
    shutil.copytree(adapted, tmp_path / "model")
    model = TrainedModel.load(tmp_path / "model")
    assert all("adapter" in name for name in model.params if name.startswith("decoder."))
    held = b"".join(file.read_bytes() for file in (tmp_path / "model").iterdir())
    assert not any(text.encode() in held for text in ("holiday", "grass", str(folder.parent)))

    saved = tmp_path / "captions.json"
    how = f"--model={tmp_path}/model", f"--data={folder}/data", f"--save-captions={saved}"
    assert "SigLIPScore" in dgcn("evaluate", *how, "--meteor=none").out
    stored = {one["image_id"]: one["caption"] for one in json.loads(saved.read_text())}
    photos = [folder / "photos" / name for name in stored]
    assert Captioner.load(tmp_path / "model").caption_all(photos) == [*stored.values()]
    assert {*stored.values()} == {*COLOURS.values()}


def test_the_graphs_and_adapters_start_as_no_change(folder, tiny_smolvlm, adapted, tmp_path):
    settings = Settings.of(
        selection.PRETRAINED, FIELDS | GRAPHS | {"base": tiny_smolvlm, "data.dir": folder / "data"}
    )
    run = settings.config(), settings.recorded(), tmp_path, Dataset(folder / "data")
    with pipeline.prepared(*run) as (setup, _):
        trained, fresh = TrainedModel.load(adapted), setup.first_params(0)
    base = TrainedModel.zero_shot(trained.definition)
    start = dataclasses.replace(
        base, definition=trained.definition, params=fresh, bank=trained.bank
    )
    images = [(n, setup.data.features[n]) for n in setup.data.images[:2]]
    ours, theirs = ([x for _, x in RegionCaptioner([m]).describe(images)] for m in (start, base))
    assert [x.caption for x in ours] == [x.caption for x in theirs]
    np.testing.assert_allclose(*([x.confidence for x in own] for own in (ours, theirs)), 1e-4)
    assert all(
        trained.params[name].any() and not fresh[name].any()
        for name in ("objects.ends.kernel", "image.ends.kernel")
    )


@pytest.mark.parametrize(
    ("data", "epochs", "rate"),
    [
        (DataSummary(100), 6, 2e-3),
        (DataSummary(2000), 1, 2e-3),
        (DataSummary(20, is_validated=False), 2, 7e-4),
    ],
)
def test_the_count_of_photos_limits_the_epochs_and_the_rate(data, epochs, rate):
    train = Settings.of(selection.PRETRAINED, {"data.dir": "data"}).fitted_to(data).config().train
    assert (train.epochs, train.learning_rate, train.decay_epochs) == (epochs, rate, 0)


def test_only_recurring_captions_bring_the_photos_embedding(folder):
    def image_input(cider, **fields):
        settings = Settings.of(selection.PRETRAINED, {"data.dir": "data"} | fields)
        return (
            settings.fitted_to(DataSummary(100, neighbour_cider=cider)).config().model.image_input
        )

    recurring = selection.neighbour_cider(Dataset(folder / "data"))
    assert (image_input(recurring), image_input(20)) == ("features", "none")
    assert image_input(recurring, init_from="a/model/of/lora/alone") == "none"


def test_lora_alone_knows_its_photos_by_their_features(folder, tiny_smolvlm):
    dataset, source = Dataset(folder / "data"), PretrainedModel.named(tiny_smolvlm).source
    pooled, (held, *_) = dataset.nodes(by_embedding=False)[0], dataset.split("val")

    def warnings(name, index):
        record = TrainingRecord(SeenImages.of([name], pooled[[index]]))
        return overlap_warnings([record], source, dataset, "val")

    assert "1 of the 6 val images are images" in warnings("renamed.jpg", held)[0]
    assert not warnings(dataset.examples[held].id, dataset.split("train")[0])


def test_a_studys_rows_share_visual_tokens_only_with_one_tower(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "TrainingData", lambda _, config, start: config.model.tower)
    settings = Settings.of(selection.PRETRAINED, {"data.dir": folder / "data"})
    study = runs.Runs(settings, tmp_path)
    for tower in ("int8", "exact"):
        assert study._data(settings.overriding({"model.tower": tower}).config()) == tower


@pytest.mark.slow
def test_lora_alone_with_few_val_photos_is_compared_on_test_and_its_report_outlives_the_data(
    dgcn, folder, tiny_smolvlm, tmp_path
):
    data, captions = shutil.copytree(folder / "data", tmp_path / "data"), tmp_path / "fewer.csv"
    captions.write_text((folder / "captions.csv").read_text().rpartition("\n")[0])
    how = {"images": folder / "photos", "val_fraction": 0.15, "test_fraction": 0.25}
    dgcn_jax.prepare(captions, data, **how)
    fields = {"model__image_input": "none", "train__epochs": 1, "log__report": False}
    found = train(tmp_path, tiny_smolvlm, tmp_path / "run", **fields)
    assert found["how"]["images"] == {"val": 3, "test": 6}
    assert found["before_after"]["split"] == "test"
    dgcn_jax.prepare(folder / "captions.csv", data, **how)
    dgcn("report", f"--workdir={tmp_path}/run")
    page = (tmp_path / "run/report.html").read_text()
    assert "The data set has changed" in page and "Best validation captions" in page


def test_a_rerun_keeps_its_choice_and_its_work(folder, tiny_smolvlm, results):
    lines = (folder / "run/metrics.jsonl").read_text()
    again = train(folder, tiny_smolvlm, folder / "run", **LEARNS)
    assert again == results and (folder / "run/metrics.jsonl").read_text() == lines


def test_the_default_is_from_scratch_where_the_base_cannot_help(
    folder, tiny_smolvlm, photo_run, tmp_path
):
    def chosen(data):
        given = Settings.of("dual_gcn", {"data.dir": data, "base": tiny_smolvlm})
        return selection.choose(given, str(tmp_path / "run"))[0]

    assert chosen(folder / "data") == selection.PRETRAINED
    assert chosen(photo_run / "data") == selection.FROM_SCRATCH  # It has no embeddings.
    chinese = shutil.copytree(folder / "data", tmp_path / "data")
    rows = (f"holiday-{n}.jpg,一只狗在草地上跑。" for n in range(24))
    (tmp_path / "zh.csv").write_text("\n".join(["image,caption", *rows]))
    dgcn_jax.prepare(tmp_path / "zh.csv", chinese, images=folder / "photos")
    assert chosen(chinese) == selection.FROM_SCRATCH
    begun = {"format_version": 4, "preset": {"name": selection.FROM_SCRATCH}}
    write_json(tmp_path / "run/config.json", begun)
    assert chosen(folder / "data") == selection.FROM_SCRATCH


def test_past_a_count_of_photos_a_cpu_fine_tunes_on_a_part(tiny_smolvlm, tmp_path):
    def part(count):
        with writing(tmp_path, Source("photos", make_spec("siglip"))) as writer:
            for n in range(len(writer.shards.stored), count):
                writer.shards.add(str(n), "", Regions(np.ones((1, 2)), embedding=np.ones(2)))
            writer.shards.finish()
            stored = writer.shards.stored
            images = [CaptionedImage(key, (SENTENCES[0],), split="train") for key in stored]
            writer.commit([(x, stored[x.id]) for x in images], dict.fromkeys(stored, "copy.jpg"))
        given, run = {"data.dir": tmp_path, "base": tiny_smolvlm}, str(tmp_path / "run")
        preset, _ = selection.choose(Settings.of("dual_gcn", given), run)
        assert preset == selection.PRETRAINED
        config = pipeline.settled(Settings.of(preset, given), run, Dataset(tmp_path)).config()
        return len(used_part(Dataset(tmp_path), config, None).split("train"))

    assert part(1999) == 1999
    assert part(2010) == (2000 if jax.default_backend() == "cpu" else 2010)


@pytest.mark.slow
def test_a_part_is_fine_tuned_on_and_all_candidates_share_the_scored_photos(
    folder, tiny_smolvlm, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    fields = {"data__train_images": 8, "data__scored_images": 5, "train__epochs": 1}
    found = train(folder, tiny_smolvlm, tmp_path / "run", **fields)
    learned = {name: stage["training_images"] for name, stage in found["stages"].items()}
    assert learned == {"cross-entropy": 8, "pretrained": 0, "from-scratch": 18}
    written = [json.loads(file.read_text()) for file in tmp_path.glob("run/captions-val*.json")]
    ids = {tuple(one["image_id"] for one in captions) for captions in written}
    assert len(written) == 3 and [len(same) for same in ids] == [5]
    tokens = tmp_path.glob("cache/dgcn_jax/features/visual_tokens/*/*/*")
    assert len({file.name for file in tokens}) == 8 + 5
    for file in ("results.json", "report.html", "model/README.md"):
        assert "5 of the 6 val images" in (tmp_path / "run" / file).read_text()


@pytest.mark.parametrize(
    ("images", "better", "is_adapted", "wins"),
    [(10, 1, True, False), (10, 4, True, True), (10, 1, False, True), (60, 1, True, True)],
)
def test_on_few_images_a_rival_must_clearly_lead_the_adapters(images, better, is_adapted, wins):
    references = [[f"a w{n} here now"] for n in range(images)]

    def result(right, is_pretrained):
        captions = [x[0] if n in right else "other" for n, x in enumerate(references)]
        found = SimpleNamespace(scores=Scorer(references).score(captions), examples=references)
        model = SimpleNamespace(config=SimpleNamespace(is_pretrained=is_pretrained), phase="")
        return SimpleNamespace(model=model, splits={"val": found})

    own, rival = result({0}, is_adapted), result({*range(1, 2 + better)}, False)
    assert (winner(own, [rival]) is rival) == wins
    assert winner(own, [rival], recurs=True) is rival


@pytest.mark.slow
def test_reviewers_and_self_critical_training_share_the_frozen_base(folder, tiny_smolvlm, tmp_path):
    fields = {"curriculum__folds": 2, "self_critical__epochs": 1, "train__epochs": 1}
    fields |= {"rivals": False, "fit_to_data": False, "log__report": False}
    found = train(folder, tiny_smolvlm, tmp_path / "a", selection.PRETRAINED, **fields)
    assert list(found["stages"]) == ["cross-entropy", "self-critical"]
    assert (tmp_path / "a/difficulty.csv").exists()
    more = train(folder, "", tmp_path / "b", init_from=tmp_path / "a", rivals=False)
    assert TrainedModel.load(tmp_path / "b/model").config.is_pretrained and more["how"]["init_from"]


SHARDED = """
import json, os, sys, jax
jax.config.update("jax_num_cpu_devices", 2)
os.environ["DGCN_SHARD_WEIGHTS"] = "1"
import dgcn_jax
from dgcn_jax.captioning.captioner import RegionCaptioner
data, workdir, fields = sys.argv[1:]
dgcn_jax.train("dual_gcn:pretrained", data=data, workdir=workdir, overrides=json.loads(fields))
captioner = RegionCaptioner.load(f"{workdir}/model")
head = captioner.generator.place(captioner.model.params)["decoder.layers.mlp.up_proj.weight"]
print(head.addressable_shards[0].data.size / head.size)
"""


@pytest.mark.slow
def test_a_base_that_is_sharded_over_two_devices_learns_alike(folder, tiny_smolvlm, tmp_path):
    fields = {"rivals": False, "log.report": False, "train.epochs": 1, "train.batch_images": 2}
    train(folder, tiny_smolvlm, tmp_path / "one", selection.PRETRAINED, **fields)
    fields |= FIELDS | {"base": str(tiny_smolvlm), "devices.shard_weights": True}
    arguments = folder / "data", tmp_path / "two", json.dumps(fields)
    assert float(subprocess.check_output([sys.executable, "-c", SHARDED, *arguments])) == 0.5
    logged = ((tmp_path / run / "metrics.jsonl").read_text() for run in ("one", "two"))
    one, two = (json.loads(text.splitlines()[-1])["val_loss"] for text in logged)
    assert one == pytest.approx(two, rel=5e-3)
