import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

import dgcn_jax
from dgcn_jax.cli.app import main
from tests.tiny import SEED, random_boxes, tsv_row


@dataclasses.dataclass
class Finished:
    code: int
    out: str
    err: str


@pytest.fixture
def dgcn(capsys):
    """Runs the program in this process, where a traceback would fail the test."""

    def run(*argv, fails=False):
        capsys.readouterr()
        try:
            code = main([str(word) for word in argv]) or 0
        except SystemExit as stop:
            code = stop.code
        finished = Finished(code, *capsys.readouterr())
        assert bool(code) == fails, finished.err
        return finished

    return run


@pytest.fixture
def offline(tmp_path_factory, monkeypatch):
    """With no published weights, `evaluate` leaves out SigLIPScore, which would take seconds."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(
        "huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub"))
    )


@dataclasses.dataclass
class Sample:
    """Twelve images with three to five regions, as COCO JSON and bottom-up TSV."""

    folder: object
    captions: dict
    regions: dict

    def __post_init__(self):
        self.json, self.tsv = self.folder / "captions.json", self.folder / "features.tsv"
        self.write()

    def write(self):
        images = [{"id": n, "file_name": f"{n}.jpg"} for n in self.captions]
        notes = [{"image_id": n, "caption": c} for n in self.captions for c in self.captions[n]]
        self.json.write_text(json.dumps({"images": images, "annotations": notes}))
        self.tsv.write_text("".join(tsv_row(n, *self.regions[n]) for n in self.regions))

    def prepare(self, out):
        return "prepare", "--captions", self.json, "--features", self.tsv, "--out", out


def make_sample(folder):
    random, ids = np.random.default_rng(0), range(101, 113)
    animals = ("dog", "cat", "bird")
    captions = {
        n: [f"A {animals[n % 3]} runs, fast.", f"The {animals[n % 3]} is here"] for n in ids
    }
    regions = {n: (random.random((3 + n % 3, 8)), random_boxes(random, 3 + n % 3)) for n in ids}
    for _, boxes in regions.values():
        boxes[0, 2:] = 100
    return Sample(folder, captions, regions)


@pytest.fixture
def sample(tmp_path):
    return make_sample(tmp_path)


@pytest.fixture(scope="session")
def shared_sample(tmp_path_factory):
    return make_sample(tmp_path_factory.mktemp("sample"))


HOSTILE = '</li><script>alert("$x^$")</script><img src=x onerror=alert(1)> =1+1'


@pytest.fixture(scope="session")
def photo_run(tiny, picture, tmp_path_factory):
    """A folder with photos/, and the data/ and run/ that the Python API made of them."""
    folder, rows = tmp_path_factory.mktemp("api"), []
    (folder / "photos").mkdir()
    for n, colour in enumerate(["red", "green", "blue"] * 8):
        photo = Image.blend(Image.new("RGB", (60, 40), colour), picture(60, 40, n), 0.05)
        photo.save(folder / f"photos/{n}.png")
        texts = [f"it is {colour}"] * 4 + [HOSTILE]
        rows += [json.dumps({"image": f"{n}.png", "caption": text}) for text in texts]
    (folder / "captions.jsonl").write_text("\n".join(rows))
    extractor = {"extractor": "resnet50", "weights": tiny["resnet50"], "input_size": 64, "grid": 2}
    dgcn_jax.prepare(
        folder / "captions.jsonl",
        folder / "data",
        images=folder / "photos",
        val_fraction=0.25,
        test_fraction=0,
        **extractor,
    )
    fields = {
        "seed": SEED,
        "train.learning_rate": 0.02,
        "curriculum.folds": 2,
        "self_critical.epochs": 0,
        "model.encoder_layers": 0,
        "model.decoder_layers": 1,
        "model.width": 16,
    }
    results = dgcn_jax.train(
        "dual_gcn", data=folder / "data", workdir=folder / "run", overrides=fields
    )
    assert results["val"]["BLEU-1"] > 60
    return folder
