import html
import json
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import dgcn_jax
from dgcn_jax.experiment import pipeline
from dgcn_jax.experiment.before_after import NONE_HELD_OUT, verdict
from dgcn_jax.metrics.measure import Measure
from dgcn_jax.metrics.scores import Scores
from dgcn_jax.saved.export import TrainedModel
from tests.command_fixtures import HOSTILE
from tests.smolvlm_fixtures import SENTENCES
from tests.tiny import SEED


@pytest.mark.parametrize(
    ("gains", "said"),
    [
        ([1], "too few held-out photos (1)"),
        ([1, 1.1, 1, 1.1], "too few held-out photos (4)"),
        ([1, -0.5] * 5, "too few held-out photos (10)"),
        ([0.1] * 9 + [-0.01], "got better: of 10 held-out photos"),
        ([-0.1] * 25 + [0] * 4 + [0.1], "got worse"),
        ([-0.1] * 25 + [0] * 4 + [0.1], "on 1, and further on 25."),
        ([1, -0.9] * 15, "neither clearly better nor clearly worse"),
    ],
)
def test_the_sentence_rests_on_each_photos_own_gain(gains, said):
    before = np.linspace(1, 8, len(gains))  # Photos differ far more than the models do.
    scores = (Scores({"CIDEr": Measure.mean_of(x)}) for x in (before, before + gains))
    assert said in verdict(*scores, "fine-tuned")


@pytest.fixture
def train(dgcn, tiny, tiny_smolvlm, picture, tmp_path, monkeypatch):
    """Prepares and trains with the defaults, and gives what was printed, and the results."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()

    def run(photos):
        for n in range(photos):
            plain = Image.new("RGB", (90, 60), ("green", "white")[n % 2])
            Image.blend(plain, picture(90, 60, n), 0.3).save(f"photos/{n}.jpg")
        rows = ({"image": f"{n}.jpg", "caption": SENTENCES[n % 2]} for n in range(photos))
        rows = [row | {"caption": HOSTILE} if row["image"] == "0.jpg" else row for row in rows]
        (tmp_path / "c.json").write_text(json.dumps(rows))
        dgcn_jax.prepare("c.json", "data", images="photos", weights=tiny["siglip"], input_size=60)
        fields = f"base={tiny_smolvlm}", f"seed={SEED}", "log.meteor=False", "model.width=16"
        fields += "train.shapes=1", "train.epochs=2", "train.learning_rate=0.03"
        done = dgcn("train", "--data=data", "--workdir=run", *(f"--config.{x}" for x in fields))
        return done, json.loads((tmp_path / "run/results.json").read_text())

    return run


@pytest.mark.slow
def test_with_twenty_photos_all_teach_at_once_and_the_captions_are_still_shown(
    dgcn, train, tmp_path
):
    done, results = train(20)
    assert results["how"]["training_images"] == 20 and "val" not in results
    assert not (tmp_path / "run/retrained").exists()
    page = (tmp_path / "run/report.html").read_text()
    assert NONE_HELD_OUT in done.out and NONE_HELD_OUT in page
    assert page.count("<figure>") == done.out.count("pretrained:") == 3
    assert HOSTILE in html.unescape(page) and HOSTILE not in page
    assert "learned from the val" in dgcn("evaluate", "--model=run", "--data=data", fails=True).err


def assert_exported(chosen, run, done, results):
    is_base = chosen == "pretrained"
    model = TrainedModel.load(run / "model")
    assert (model.phase, model.record.images.own) == (chosen, 0 if is_base else 50)
    assert results["how"]["scores_of"] == {"val": "model" if is_base else f"model-{chosen}"}

    compared, page = results["before_after"], (run / "report.html").read_text()
    files = ("", "-cross-entropy") if is_base else ("-pretrained", "")
    for key, suffix in zip(("before", "after"), files, strict=True):
        captions = json.loads((run / f"captions-val{suffix}.json").read_text())
        assert [x[key] for x in compared["examples"]] == [x["caption"] for x in captions]
    assert compared["verdict"] in done.out and f"; {chosen} stage; " in done.out
    assert page.index(compared["verdict"]) < page.index("<figure>") < page.index("<h2>Scores")
    for text in (done.out, done.err, page, (run / "model/README.md").read_text()):
        assert "95% interval" not in text and "does not beat" not in text


@pytest.mark.slow
def test_whichever_model_is_chosen_it_is_retrained_and_compared(train, tmp_path):
    for chosen in ("cross-entropy", "from-scratch", "pretrained"):  # Each rerun keeps its work.

        def winner(own, others, _, name=chosen):
            return next((one for one in others if one.name == name), own)

        with mock.patch.object(pipeline, "winner", winner):
            assert_exported(chosen, tmp_path / "run", *train(50))
