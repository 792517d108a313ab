import csv
import json

import numpy as np
import pytest

from dgcn_jax.config.settings import Settings
from dgcn_jax.experiment.pipeline import prepared
from dgcn_jax.training.screening import left_out
from dgcn_jax.training.screening.panel import Panel, Verdict
from tests.auditing.subjects import write_subjects

WRONG = list(range(3, 200, 9))


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return write_subjects(tmp_path_factory.mktemp("noisy"), WRONG, images=200)


def test_decoys_are_other_training_images_of_the_same_fold(tmp_path):
    dataset = write_subjects(tmp_path, images=23)
    panel = Panel(dataset, dataset.split("val"))
    assert (panel.photos[1:] < 23).all()
    assert (panel.photos[1:] != panel.image).all()
    assert (panel.fold[panel.photos] == panel.fold[panel.image]).all()


def test_held_out_pairs_are_judged_and_not_learned_from(noisy, tmp_path):
    other = write_subjects(tmp_path, [*WRONG, 204], images=200)
    panels = Panel(noisy), Panel(other, other.split("val"))
    alone, beside = (panel.verdict(panel.by_words).score for panel in panels)
    np.testing.assert_allclose(beside[:200], alone, atol=1e-4)
    assert beside[200:].argmin() == 4


def test_a_judge_that_knows_nothing_has_no_say(noisy):
    panel = Panel(noisy)
    blind = 100 * np.random.default_rng(0).normal(size=panel.photos.shape)
    scores = panel.verdict(panel.by_words, blind).score
    np.testing.assert_allclose(scores, panel.verdict(panel.by_words).score, atol=0.01)


def test_wrong_pairs_are_dropped_and_clean_data_is_left_alone(noisy, tmp_path):
    dropped = set(left_out.pairs_to_drop(noisy))
    assert len(dropped & set(WRONG)) >= 0.8 * len(WRONG)
    assert len(dropped - set(WRONG)) <= 2
    assert left_out.pairs_to_drop(write_subjects(tmp_path)) == []


def test_judges_that_doubt_most_pairs_drop_none():
    doubt = np.linspace(0, 1, 200) ** 2
    assert left_out.wrong_share(Verdict(-doubt, doubt)) > left_out.LEAST_SHARE
    assert left_out.likely_wrong(Verdict(-doubt, doubt)) == []


def test_a_run_lists_what_it_drops_and_keeps_to_that(noisy, tmp_path, monkeypatch):
    fields = {"data.dir": str(noisy.folder), "model.object_input": "features", "model.width": 8}
    settings = Settings.of("dual_gcn:small", fields)

    def begin():
        with prepared(settings.config(), settings.preset, tmp_path, noisy) as (setup, _):
            return setup

    setup = begin()
    with (tmp_path / "dropped.csv").open(encoding="utf-8") as table:
        listed = [int(row["image"]) for row in csv.DictReader(table)]
    assert listed == json.loads((tmp_path / "dropped.json").read_text()) != []
    assert sorted([*listed, *setup.data.pairs.image]) == list(range(200))

    images = setup.stored().read(setup.data.images, len(setup.data.images))
    distances = np.linalg.norm(images.embedding[:, None] - images.embedding.astype("f4"), axis=-1)
    nearest = images.embedding[np.argsort(distances, axis=1)[:, 1]]
    np.testing.assert_array_equal(images.neighbours[:, 0], nearest)

    (tmp_path / "checkpoints/cross-entropy/1").mkdir(parents=True)
    monkeypatch.setattr(left_out, "pairs_to_drop", lambda _: [0])
    assert begin().data.dropped == listed
