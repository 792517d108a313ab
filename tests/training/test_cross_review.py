import csv
import dataclasses
import json

import jax
import numpy as np
import pytest
from nltk.translate.bleu_score import SmoothingFunction
from nltk.translate.bleu_score import sentence_bleu as nltk_bleu

from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.bleu import bleu_by_reference
from dgcn_jax.storage.arrays import read_arrays, write_arrays
from dgcn_jax.storage.files import Workdir
from dgcn_jax.training.loop import run_phase
from dgcn_jax.training.phases import cross_review
from dgcn_jax.training.phases.cross_review import (
    REVIEWS,
    assign_folds,
    constant_error,
    difficulties,
    reviewers_phase,
)
from tests.tiny import assert_trees_close


@pytest.fixture(scope="module")
def reviewed(setup, tmp_path_factory):
    workdir = Workdir(tmp_path_factory.mktemp("review"))
    difficulty = difficulties(setup, workdir)
    phase = reviewers_phase(setup, assign_folds(setup), [0, 1, 2])
    stacked = run_phase(phase, workdir, setup.config).params
    return workdir.path, difficulty, [{n: x[i] for n, x in stacked.items()} for i in range(3)]


def test_folds_split_images_not_pairs(setup):
    folds = assign_folds(setup)
    members = [set(setup.data.pairs.image[folds == fold]) for fold in range(3)]
    assert sorted(map(len, members)) == [10, 11, 11]
    assert set.union(*members) == set(setup.data.images)


def test_a_vmapped_reviewer_equals_the_same_model_trained_alone(
    setup, reviewed, tmp_path, monkeypatch
):
    seen = []

    def spy(slots, *rest, batch=setup.batch):
        seen.extend(slots)
        return batch(slots, *rest)

    monkeypatch.setattr(setup, "batch", spy)
    folds = assign_folds(setup)
    stack = reviewers_phase(setup, folds, [2])

    def unstacked(tree):
        return jax.tree.map(lambda x: np.asarray(x)[0], tree)

    def batch(step):
        return unstacked(stack.batch(step)[0]), 1

    start, seed = unstacked((stack.params, stack.seed))
    plain = dataclasses.replace(stack, mesh=setup.mesh, batch=batch, params=start, seed=seed)
    alone = run_phase(plain, Workdir(tmp_path), setup.config).params
    assert_trees_close(reviewed[2][2], alone, 1e-4)
    assert sorted(np.concatenate(seen)) == sorted(2 * np.flatnonzero(folds == 2).tolist())
    assert abs(alone["decoder.words.table"] - start["decoder.words.table"]).max() > 0.01


def test_difficulty_equals_equations_12_and_13_and_no_reviewer_scores_its_fold(setup, reviewed):
    workdir, difficulty, reviewers = reviewed
    folds, errors = assign_folds(setup), read_arrays(workdir / REVIEWS)["errors"]
    for reviewer in range(3):
        np.testing.assert_array_equal(np.isnan(errors[reviewer]), folds == reviewer)

    images = setup.stored().read(setup.data.images, setup.mesh.slots(32))
    decoded = [
        map(
            setup.data.tokenizer.ptb_tokens,
            np.array(setup.generator.best([(p, images)], setup.length)),
        )
        for p in reviewers
    ]
    smoothing = SmoothingFunction().method2
    captions = [dict(zip(setup.data.images, words, strict=True)) for words in decoded]
    for pair, (image, words) in enumerate(
        zip(setup.data.pairs.image, setup.data.words, strict=True)
    ):
        written = [captions[k][image] for k in range(3) if k != folds[pair]]
        metric = [
            (nltk_bleu([words], c, [1]) + nltk_bleu([words], c, smoothing_function=smoothing)) / 2
            for c in written
        ]
        assert difficulty[pair] == pytest.approx(sum(1 - m for m in metric) / 2)
    assert difficulty.std() > 0

    with (workdir / "difficulty.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["caption"] for row in rows] == setup.data.captions
    np.testing.assert_allclose([float(row["difficulty"]) for row in rows], difficulty, atol=1e-6)


def test_an_interrupted_review_resumes_in_groups_with_the_same_result(
    setup, reviewed, tmp_path, monkeypatch
):
    errors = read_arrays(reviewed[0] / REVIEWS)["errors"]
    errors[1:] = np.nan
    write_arrays(tmp_path / REVIEWS, {"errors": errors})
    one_by_one = dataclasses.replace(setup.config.curriculum, reviewers_at_once=1)
    monkeypatch.setattr(setup, "config", dataclasses.replace(setup.config, curriculum=one_by_one))
    np.testing.assert_allclose(difficulties(setup, Workdir(tmp_path)), reviewed[1])
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["phase"] for line in lines] == ["reviewers-2-2", "reviewers-3-3"]


@pytest.mark.parametrize(("lead", "count"), [(-0.01, 1), (0.01, 0)])
def test_reviewers_must_beat_one_constant_caption(setup, tmp_path, messages_of, lead, count):
    warnings, words = messages_of(cross_review.__name__), setup.data.words
    by_hand = [np.mean(bleu_by_reference([one], [words])) for one in words]
    assert 1 - max(by_hand) <= constant_error(setup) < 1 - np.median(by_hand)
    spread = np.linspace(-0.1, 0.1, len(words), dtype=np.float32)
    errors = np.tile(spread + constant_error(setup) - lead, (3, 1))
    write_arrays(tmp_path / REVIEWS, {"errors": errors})
    difficulties(setup, Workdir(tmp_path))
    assert sum("have not learned" in warning for warning in warnings) == count


def test_rating_reads_each_image_once_for_all_reviewers(setup, monkeypatch):
    read, take = [], setup.data.regions.take
    monkeypatch.setattr(setup.data.regions, "take", lambda i, n: read.extend(i) or take(i, n))
    folds = assign_folds(setup)
    cross_review.review(setup, folds, [0, 1, 2], reviewers_phase(setup, folds, [0, 1, 2]).params)
    assert sorted(read) == setup.data.images.tolist()


def test_ratings_with_a_flipped_bit_are_refused(setup, reviewed, tmp_path):
    content = bytearray((reviewed[0] / REVIEWS).read_bytes())
    content[-8] ^= 1
    (tmp_path / REVIEWS).parent.mkdir()
    (tmp_path / REVIEWS).write_bytes(content)
    with pytest.raises(DgcnError, match="is damaged"):
        difficulties(setup, Workdir(tmp_path))
