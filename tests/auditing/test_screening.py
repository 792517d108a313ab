import csv
import dataclasses

import numpy as np
import pytest

from dgcn_jax.config.settings import Settings
from dgcn_jax.experiment.pipeline import prepared
from dgcn_jax.training.screening import panel as judges
from dgcn_jax.training.screening import repair
from dgcn_jax.training.screening.panel import Panel
from dgcn_jax.values import Facts
from tests.auditing.subjects import LOOKS, SIGLIP, SUBJECTS, write_subjects

WRONG = list(range(3, 200, 9))


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return write_subjects(tmp_path_factory.mktemp("noisy"), WRONG, images=200, source=SIGLIP)


def test_decoys_are_other_training_images_of_the_same_fold(tmp_path):
    dataset = write_subjects(tmp_path, images=23)
    panel = Panel(dataset, dataset.split("val"))
    assert (panel.photos[1:] < 23).all()
    assert (panel.photos[1:] != panel.image).all()
    assert (panel.fold[panel.photos] == panel.fold[panel.image]).all()


def test_held_out_pairs_are_judged_and_not_learned_from(noisy, tmp_path):
    other = write_subjects(tmp_path, [*WRONG, 204], images=200, source=SIGLIP)
    panels = Panel(noisy), Panel(other, other.split("val"))
    alone, beside = (panel.verdict(panel.by_words).score for panel in panels)
    np.testing.assert_allclose(beside[:200], alone, atol=1e-4)
    assert beside[200:].argmin() == 4


def test_a_judge_that_knows_nothing_has_no_say(noisy):
    panel = Panel(noisy)
    blind = 100 * np.random.default_rng(0).normal(size=panel.photos.shape)
    scores = panel.verdict(panel.by_words, blind).score
    np.testing.assert_allclose(scores, panel.verdict(panel.by_words).score, atol=0.01)


def subject(caption):
    return SUBJECTS.index(caption.split()[1].rstrip("."))


@pytest.fixture
def text_tower(monkeypatch):
    """It knows each subject's look. With so few subjects, one decoy in 25 is a right pair."""

    def install(looks):
        units = looks / np.linalg.norm(looks, axis=1, keepdims=True)
        vectors = lambda _, texts: units[list(map(subject, texts))]  # noqa: E731
        monkeypatch.setattr(judges, "sentence_vectors", vectors)

    monkeypatch.setattr(judges, "checkpoint_of", lambda spec: spec)
    monkeypatch.setattr(repair, "MOST_DOUBT", 0.05)
    return install


def test_wrong_captions_go_to_photos_of_their_subject(noisy, text_tower):
    text_tower(LOOKS)
    repairs = repair.find_repairs(noisy)
    assert set(WRONG) <= set(map(int, repairs))
    assert all(subject(text) == int(key) % 25 for key in repairs for text in repairs[key])


def test_a_text_tower_that_does_not_know_the_language_repairs_nothing(noisy, text_tower):
    text_tower(np.random.default_rng(5).normal(size=LOOKS.shape))
    assert repair.find_repairs(noisy) == {}


def test_captions_with_known_names_are_not_moved(noisy, text_tower, monkeypatch):
    text_tower(LOOKS)
    named = dataclasses.replace(noisy.examples[0], facts=Facts(place=SUBJECTS[0]))
    monkeypatch.setattr(noisy, "examples", [named, *noisy.examples[1:]])
    assert repair.find_repairs(noisy) == {}


def test_clean_data_is_left_alone_without_the_text_tower(tmp_path, monkeypatch):
    monkeypatch.setattr(judges, "checkpoint_of", None)
    assert repair.find_repairs(write_subjects(tmp_path, source=SIGLIP)) == {}


def test_a_run_lists_its_repairs_and_keeps_to_them(noisy, text_tower, tmp_path, monkeypatch):
    fields = {"data.dir": str(noisy.folder), "model.object_input": "features", "model.width": 8}
    fields["data.repair"] = True
    settings = Settings.of("dual_gcn:small", fields)

    def begin():
        with prepared(settings.config(), settings.preset, tmp_path, noisy) as (setup, _):
            return setup.data

    text_tower(LOOKS)
    data = begin()
    assert list(map(subject, data.captions)) == list(data.pairs.image % 25)
    with (tmp_path / "repairs.csv").open(encoding="utf-8") as table:
        removed = [int(row["image"]) for row in csv.DictReader(table) if row["change"] == "removed"]
    assert removed == WRONG

    (tmp_path / "checkpoints/cross-entropy/1").mkdir(parents=True)
    monkeypatch.setattr(repair, "find_repairs", lambda _: {})
    assert begin().captions == data.captions
