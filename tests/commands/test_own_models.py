"""The worked example of `docs/how-to/own-models.md`."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from dgcn_jax import Captioner, DgcnError, make_scene
from dgcn_jax.config.files import parse_field
from dgcn_jax.config.settings import Settings
from dgcn_jax.saved.export import TrainedModel
from tests.tiny import TINY_FLAGS

OWN = (
    "--config.model.encoder=own_model:RegionEncoder",
    "--config.model.decoder=own_model:GatedDecoder",
)
FLAGS = [
    *("train", "--config=dual_gcn", *TINY_FLAGS, "--config.curriculum.schedule=none"),
    *("--config.data.scenes=400", "--config.train.learning_rate=0.02", "--config.decode.beam=1"),
    "--config.self_critical.epochs=0",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[2] / "docs/examples/own_model.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("own_model", None)


def test_the_example_learns_and_its_model_imports_nothing_unless_allowed(dgcn, project):
    dgcn(*FLAGS, *OWN, "--config.model.hidden=24", "--workdir=run")
    assert TrainedModel.load("run/model").params["encoder.hide.kernel"].shape[1] == 24
    assert json.loads(Path("run/results.json").read_text())["val"]["BLEU-1"] > 40

    del sys.modules["own_model"]
    with pytest.raises(DgcnError, match="allow_import=True"):
        Captioner.load("run/model")
    evaluate = "evaluate", "--model=run/model", "--data=run/.scenes", "--meteor=none"
    assert "--allow-import" in dgcn(*evaluate, fails=True).err
    assert "--allow-import" in dgcn("report", "--workdir=run", fails=True).err
    start = *FLAGS, "--config.init_from=run/model", "--workdir=next"
    assert OWN[1] in dgcn(*start, fails=True).err
    assert "own_model" not in sys.modules

    assert "CIDEr" in dgcn(*evaluate, "--allow-import").out
    assert Captioner.load("run/model", allow_import=True).explain(make_scene(0).regions).axes[1:]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nowhere:Decoder", "Cannot import nowhere:Decoder"),
        ("own_model:Memory", "no flax.nnx.Module named Memory"),
        ("own_model:RegionEncoder", "lacks the method start"),
        ("own_model.GatedDecoder", "or package.module:Class"),
    ],
)
def test_a_wrong_name_is_explained(dgcn, project, name, cause):
    flags = f"--config.model.decoder={name}", "--config.data.scenes=20"
    assert cause in dgcn(*FLAGS, *flags, fails=True).err


def test_a_declared_setting_has_a_default_and_is_checked(project):
    def model(**given):
        fields = {f"model.{name}": parse_field(f"model.{name}", x) for name, x in given.items()}
        return Settings.of("dual_gcn", fields).config().model

    own = "own_model:RegionEncoder"
    assert (model(encoder=own).hidden, model(encoder=own, hidden="4").hidden) == (128, 4)
    assert model(encoder=own, hidden="128") == model(encoder=own)
    for given, cause in [
        ({"hidden": "4"}, "no `config.model.hidden`"),
        ({"encoder": own, "hiden": "4"}, "Did you mean `config.model.hidden`"),
        ({"encoder": own, "hidden": "many"}, "is 'many', unlike its 128"),
    ]:
        with pytest.raises(DgcnError, match=cause):
            model(**given)


@pytest.mark.slow
def test_the_example_trains_in_every_stage(dgcn, project):
    stages = "--config.curriculum.schedule=annealing", "--config.self_critical.epochs=1"
    dgcn(*FLAGS, *OWN, *stages, "--config.log.report=True", "--workdir=run")
    assert len(json.loads(Path("run/results.json").read_text())["stages"]) == 2
