"""`model.regions=detr` from end to end, with a tiny random detector."""

import dataclasses
import shutil

import numpy as np
import pytest
from PIL import Image

import dgcn_jax
from dgcn_jax import Captioner, DgcnError
from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.explanation import explain
from dgcn_jax.config.settings import Settings
from dgcn_jax.data.store import Dataset
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.models.encoders.spatial import LABEL_NAMES
from dgcn_jax.models.model import Architecture
from dgcn_jax.pretrained import extractor
from dgcn_jax.pretrained.specs import make_spec
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.finished_run import FinishedRun
from dgcn_jax.training import data
from dgcn_jax.values import WHOLE_PHOTO
from tests.tiny import SEED

FIELDS = {"seed": SEED, "model.regions": "detr", "model.width": 16, "train.epochs": 2}
FROM_SCRATCH = FIELDS | {"model.encoder_layers": 0, "model.decoder_layers": 1}
FROM_SCRATCH |= {"curriculum.schedule": "none", "self_critical.epochs": 0}


@pytest.fixture(scope="module")
def detector(tiny):
    return make_spec("detr", weights=tiny["detr"], input_size=96, regions=3)


@pytest.fixture(scope="module")
def believing(detector):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(data, "DETECTOR", detector)
        patch.setattr(extractor, "LEAST_CONFIDENCE", 0)
        yield


@pytest.fixture(scope="module")
def run(believing, photo_run, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("objects") / "run"
    dgcn_jax.train("dual_gcn", data=photo_run / "data", workdir=workdir, overrides=FROM_SCRATCH)
    return workdir


def test_only_what_the_detector_believes_in_follows_the_whole_photo(detector, picture, monkeypatch):
    network, photo = extractor.Extractor(detector), picture(90, 60)
    ((_, guesses),) = network.extract([("", photo)])
    assert guesses.objects is None
    regions = dataclasses.replace(guesses, labels=("dog", "ball", "kite"))
    monkeypatch.setattr(extractor, "LEAST_CONFIDENCE", 0.7)
    found = extractor._objects(regions, np.array([0.99, 0.71, 0.69]))
    assert found.labels == (WHOLE_PHOTO, "dog", "ball")
    np.testing.assert_array_equal(found.boxes, [(0, 0, 90, 60), *guesses.boxes[:2]])
    assert extractor._objects(regions, np.zeros(3)).labels == (WHOLE_PHOTO,)


def test_a_copied_model_finds_the_objects_of_a_photo_as_its_run_did(run, photo_run, tmp_path):
    scored = FinishedRun(str(run)).captions("val")
    captioner = Captioner.load(shutil.copytree(run / "model", tmp_path / "model"))
    assert captioner.caption_all(photo_run / "photos" / x for x in scored) == [*scored.values()]
    assert "under DETR's boxes" in FinishedRun(str(run)).results["how"]["features"]
    with pytest.raises(DgcnError, match="Give it photos"):
        captioner.caption(Dataset(photo_run / "data").regions(0))
    whole = captioner.explain(photo_run / "photos/0.png").axes[0]
    assert len(whole.images) == 1 and "not at hand" in whole.get_title("right")


def test_the_figure_and_the_report_have_names_labels_and_neighbours(run, photo_run):
    whole = Captioner.load(run).explain(photo_run / "photos/0.png").axes[0]
    texts = [text.get_text() for text in whole.texts]
    assert sum(text.startswith("LABEL_") for text in texts) == len(whole.patches) == 3
    assert set(texts) & set(LABEL_NAMES) and len(whole.images) == 1 + 6
    report = (run / "report.html").read_text()
    assert report.count('class="graph name"') == 3 * report.count("<article>") > 0
    assert 'class="graph label"' in report


@pytest.mark.slow
def test_a_pretrained_model_takes_the_boxes_through_its_object_graph(
    believing, photo_run, tiny_smolvlm, tmp_path
):
    fields = FIELDS | {"base": tiny_smolvlm, "rivals": False, "train.epochs": 1}
    fields |= {"train.shapes": 1, "log.meteor": False, "log.report": False}
    dgcn_jax.train(
        "dual_gcn:pretrained", data=photo_run / "data", workdir=tmp_path, overrides=fields
    )
    model = TrainedModel.load(tmp_path / "model")
    assert list(model.definition.features) == ["visual_tokens", "boxes"]
    assert model.params["objects.ends.kernel"].any()
    whole = Captioner.load(tmp_path).explain(Image.open(photo_run / "photos/0.png")).axes[0]
    assert len(whole.patches) == 3


def test_a_model_that_sees_only_the_whole_image_is_explained(run, photo_run):
    trained = TrainedModel.load(run / "model")
    definition = trained.definition.with_config(
        dataclasses.replace(trained.config, object_input="none")
    )
    shapes = Architecture(definition).shapes
    params = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    model = RegionCaptioner([dataclasses.replace(trained, definition=definition, params=params)])
    image = ImageFeatures(Dataset(photo_run / "data"), model.features)[0]
    (found,) = explain(model, [image], ["it is red"])
    assert found.attention.shape == (3, len(found.boxes)) == (3, 1)


def test_what_cannot_have_objects_is_refused(dgcn, tmp_path):
    flags = "--config=dual_gcn", "--config.data.scenes=20", "--config.model.regions=detr"
    assert "built-in scenes" in dgcn("train", *flags, "--workdir", tmp_path, fails=True).err
    with pytest.raises(DgcnError, match="needs a grid of cells"):
        Settings.of("context_attention", {"model.regions": "detr"}).config("GNN-4")
