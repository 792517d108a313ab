import pytest

from dgcn_jax.evaluation.split import Evaluation
from dgcn_jax.experiment.results import CONSTANT, NEAREST, Baselines
from dgcn_jax.metrics.scores import Scorer


def test_a_model_that_does_not_beat_both_is_told_what_to_do(scenes, monkeypatch):
    examples = [scenes.examples[i] for i in scenes.split("val")]
    scorer = Scorer([example.captions for example in examples])
    texts = ["a red square", "a red square above a circle", "a square above a circle", "hello"]

    def compared(captions):
        found = Evaluation(examples, captions, scorer.score(captions), {}, [], "")
        return Baselines(scenes, texts).compared(found, "val")

    assert compared(["and and"] * len(examples)).warnings == []  # So few prove nothing.
    monkeypatch.setattr("dgcn_jax.metrics.scores.LEAST_FOR_INTERVALS", len(examples))
    good, bad = compared([e.captions[0] for e in examples]), compared(["and and"] * len(examples))
    nearest = scenes.nodes(True)[1][scenes.split("val"), 0]
    assert good.baselines == {
        NEAREST: pytest.approx(scorer.cider([scenes.examples[i].captions[0] for i in nearest])),
        CONSTANT: pytest.approx(scorer.cider([texts[1]] * len(examples))),
    }
    assert good.warnings == []
    assert all(part in bad.warnings[0] for part in (NEAREST, CONSTANT, "interval", "default"))
