import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.cli.app import main
from dgcn_jax.config.schema import Config, TrainConfig
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.pretrained.tunable import PREFIX, TunableResNet
from dgcn_jax.training.checkpoints import Progress
from dgcn_jax.training.loop import Outcome
from dgcn_jax.training.phases.fine_tune import _optimiser, fine_tune_phase
from dgcn_jax.training.step import State
from tests.tiny import TINY_FLAGS
from tests.training.phases import PAPERS, assert_runs_on_accelerators, tiny_setup

FLAGS = [
    "--config=context_attention:small",
    *TINY_FLAGS,
    "--config.model.graph_steps=1",
    "--config.train.epochs=1",
    "--config.fine_tune.epochs=4",
    "--config.fine_tune.learning_rate=0.01",
    "--config.fine_tune.cnn_learning_rate=0.001",
    "--config.self_critical.epochs=0",
    "--config.decode.beam=1",
]


@pytest.fixture(scope="module")
def prepared(tiny, picture, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("photos"), ["image,caption"]
    (folder / "photos").mkdir()
    for n, colour in enumerate(["red", "green", "blue"] * 7):
        photo = Image.blend(Image.new("RGB", (60, 40), colour), picture(60, 40, n), 0.1)
        photo.save(folder / f"photos/{n}.png")
        rows += [f"{n}.png,all {colour}"] * 5
    (folder / "captions.csv").write_text("\n".join(rows))
    inputs = "prepare", f"--captions={folder}/captions.csv", f"--images={folder}/photos"
    inputs += "--extractor=resnet50", "--input-size=64", "--grid=2", "--test-fraction=0.1"
    main([*inputs, f"--weights={tiny['resnet50']}", f"--out={folder}/data"])
    return folder, inputs


def losses(workdir, phase):
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["phase"].startswith(phase)]


def assert_tuned(workdir, published, photos):
    """The convolutions moved and nothing else did, the loss fell, and captioning uses them."""
    (tuned,) = (workdir / "model").glob("resnet-*")
    before, after = (load_file(folder / "model.safetensors") for folder in (published, tuned))
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert moved == {name for name in before if before[name].ndim == 4}
    assert losses(workdir, "fine-tuning")[-1]["loss"] < losses(workdir, "cross-entropy")[-1]["loss"]

    captioner = RegionCaptioner.load(workdir / "model")
    specs = [captioner.model.source.extractor.with_weights(w) for w in (tuned, published)]
    streams = [Extractor(s).extract([("", photos)]) for s in (captioner.extractor(None), *specs)]
    seen = [next(stream)[1].features for stream in streams]
    np.testing.assert_array_equal(seen[0], seen[1])
    assert np.linalg.norm(seen[0] - seen[2]) > 0.01 * np.linalg.norm(seen[2])
    return tuned


@pytest.mark.slow
def test_the_resnet_is_tuned_exported_and_used(dgcn, prepared, tiny, tmp_path):
    (folder, inputs), workdir = prepared, tmp_path / "run"
    flags = "train", *FLAGS, f"--config.data.dir={folder}/data", f"--workdir={workdir}"
    dgcn(*flags, "--config.self_critical.epochs=1")
    tuned = assert_tuned(workdir, tiny["resnet50"], folder / "photos/0.png")
    rates = [line["learning_rate"] for line in losses(workdir, "fine-tuning")]
    assert rates == pytest.approx([0.01, 0.01, 0.01, 0.008])
    results = json.loads((workdir / "results.json").read_text())
    assert list(results["stages"]) == ["cross-entropy", "fine-tuning", "self-critical"]

    model = shutil.move(workdir / "model", tmp_path / "elsewhere")
    scored = dgcn(
        "evaluate", "--model", model, "--data", folder / "data", "--meteor=none", "--json"
    )
    assert json.loads(scored.out).items() >= results["test"].items()
    expected = json.loads((workdir / "captions-test.json").read_text())
    captions = json.loads(dgcn("caption", "--model", model, folder / "photos", "--json").out)
    by_id = {one["image_id"]: one["caption"] for one in captions}
    assert all(by_id[one["image_id"]] == one["caption"] for one in expected)

    assert (
        "own fine-tuned"
        in dgcn("caption", "--model", model, folder / "photos", "--weights", folder, fails=True).err
    )

    flags = *flags[:-1], f"--workdir={tmp_path / 'next'}", f"--config.init_from={model}"
    assert tuned.name in dgcn(*flags, fails=True).err
    dgcn(*inputs, f"--weights={model / tuned.name}", f"--out={tmp_path}/bare", "--no-photos")
    assert "--no-photos" in dgcn(*flags, f"--config.data.dir={tmp_path}/bare", fails=True).err


def test_the_average_follows_the_resnets_slower_steps():
    setup = SimpleNamespace(config=Config(train=TrainConfig(average_weights=True)))
    params = {name: np.zeros(2, np.float32) for name in (f"{PREFIX}bias", "decoder.bias")}
    transform, gradient = _optimiser(setup, 1).transform, {n: x + 1 for n, x in params.items()}
    changes, moments = transform.update(gradient, transform.init(params), params)
    assert changes[f"{PREFIX}bias"][0] != changes["decoder.bias"][0]
    for name, average in State(params, moments).model.items():
        np.testing.assert_allclose(average, changes[name], rtol=1e-6)


def test_only_our_own_stale_copies_of_photos_are_deleted(dgcn, prepared, tiny, tmp_path):
    data = shutil.copytree(prepared[0] / "data", tmp_path / "data")
    (data / "photos/ab").mkdir(exist_ok=True)
    (data / "photos/ab/mine.jpg").touch()
    assert len(list(data.glob("photos/*/*.jpg"))) == 22
    dgcn(*prepared[1], f"--weights={tiny['resnet50']}", f"--out={data}", "--no-photos")
    assert [path.name for path in data.glob("photos/*/*.jpg")] == ["mine.jpg"]


def test_the_step_computes_in_bfloat16_and_reads_no_stored_features(prepared, tmp_path):
    dataset = Dataset(shutil.copytree(prepared[0] / "data", tmp_path / "data"))
    setup = tiny_setup(dataset, PAPERS[2], precision="bfloat16")
    start = Outcome(setup.first_params(0), Progress())
    phase = fine_tune_phase(setup, TunableResNet(dataset.source.extractor), start)
    indices = setup.data.images[:3]
    stored = setup.data.regions.take(indices, 3)
    for shard in dataset.folder.glob("features/*record*"):
        shard.write_bytes(b"")
    with pytest.raises(DgcnError, match="damaged"):
        dataset.read(setup.data.images)
    batch = phase.batch(0)[0]
    text = assert_runs_on_accelerators(
        phase.update, *phase.arguments(phase.first_state(), batch, 0)
    )
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert convolutions and not any("xf32>" in line for line in convolutions)
    np.testing.assert_allclose(batch.images.boxes[0], stored.boxes[0], atol=1e-3)


@pytest.mark.slow
def test_resnet_50_is_tuned_on_real_photos(dgcn, real_data, tmp_path):
    from dgcn_jax.pretrained.weights import Checkpoint

    photos = sorted((real_data / "coco/images").iterdir())[:30]
    (tmp_path / "photos").mkdir()
    for photo in photos:
        shutil.copy(photo, tmp_path / "photos")
    inputs = "--captions", real_data / "coco/captions_sample.json", "--images", tmp_path / "photos"
    dgcn(
        "prepare",
        *inputs,
        "--extractor=resnet50",
        "--input-size=128",
        "--grid=4",
        "--test-fraction=0.1",
        "--out",
        tmp_path / "data",
    )
    short = "--config.train.epochs=2", "--config.fine_tune.epochs=2", "--config.log.meteor=False"
    where = f"--config.data.dir={tmp_path}/data", f"--workdir={tmp_path}/run"
    dgcn(
        "train",
        "--config=context_attention:small",
        "--config.train.shapes=1",
        "--config.self_critical.epochs=0",
        *short,
        *where,
    )
    assert_tuned(tmp_path / "run", Checkpoint("microsoft/resnet-50").folder, photos[0])
    assert dgcn("caption", "--model", tmp_path / "run/model", photos[0]).out.split("\t")[1].strip()
