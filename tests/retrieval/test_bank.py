"""What an image may retrieve. Each image's captions have a word of their own, to tell."""

import numpy as np
import pytest

from benchmarks.setups import set_up
from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset, writing
from dgcn_jax.pretrained.specs import make_spec
from dgcn_jax.retrieval.bank import SMOOTHING, Bank, caption_table
from dgcn_jax.training.phases import cross_review
from dgcn_jax.types import END
from dgcn_jax.values import CaptionedImage, Regions
from tests.training.phases import DEPTHS, SIZES

TRAINING, COPIES = 30, {1: 0, 2: 0, 33: 5}
"""Images 30 to 35 are held out. Image 2 is a copy that was saved again, and so differs a little."""


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("bank"), np.random.default_rng(0)
    embeddings = random.normal(size=(36, 12))
    embeddings[list(COPIES)] = embeddings[list(COPIES.values())]
    embeddings[2] += random.normal(0, 0.1, 12)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    splits = ["train"] * TRAINING + ["val", "test"] * 3
    images = [CaptionedImage(f"{n:02}", (f"a w{n}", f"w{n}"), split=splits[n]) for n in range(36)]
    with writing(folder, Source("photos", make_spec("siglip"))) as writer:
        for image, embedding in zip(images, embeddings, strict=True):
            features, boxes = random.random((1, 12)), np.array([[0, 0, 9, 9]])
            writer.shards.add(image.id, "", Regions(features, boxes, embedding=embedding))
        writer.shards.finish()
        writer.commit([(image, writer.shards.stored[image.id]) for image in images])
    fields = {f"model.{name}": size for name, size in (SIZES | DEPTHS).items()}
    fields |= {"curriculum.folds": 3, "data.min_word_count": 1, "model.word_neighbours": 16}
    return set_up("dual_gcn:small", Dataset(folder), fields)


def sources(setup, images):
    """For each slot, the images whose captions it was given."""
    found = (setup.data.tokenizer.ptb_tokens(row.ravel()) for row in images.retrieved.captions)
    return [{int(word[1:]) for word in words if word != "a"} for words in found]


def test_neighbours_are_the_nearest_by_embedding_but_for_the_image_and_its_copies(setup):
    seen = sources(setup, setup.stored().read(np.arange(36), 36, search=True))
    embeddings = np.array([setup.data.dataset.regions(n).embedding for n in range(36)], float)
    for image, found in enumerate(seen):
        same = {n for n in range(36) if COPIES.get(n, n) == COPIES.get(image, image)}
        distance = np.linalg.norm(embeddings[:TRAINING] - embeddings[image], axis=1)
        nearest = [n for n in distance.argsort(kind="stable") if n not in same]
        assert 14 <= len(found) <= 16
        assert found == set(nearest[: len(found)])


def test_held_out_captions_are_not_in_the_bank(setup):
    words = setup.data.tokenizer.ptb_tokens(setup.bank.captions.ravel())
    assert set(words) == {"a", *(f"w{n}" for n in range(TRAINING))}
    assert len(setup.bank.captions) == len(setup.bank.vectors) == TRAINING


def test_a_new_photo_retrieves_as_the_same_one_in_the_data_set(setup):
    stored = setup.stored()
    images = [setup.data.dataset.regions(n) for n in range(36)]
    rows = setup.bank.nearest(np.stack(list(map(stored.lookup.node, images))), 16)
    anew = stored.lookup.images(images, rows, 36, 1, search=True)
    assert sources(setup, anew) == sources(setup, stored.read(np.arange(36), 36, search=True))


def test_an_image_far_from_the_whole_bank_is_unfamiliar():
    vectors = np.random.default_rng(0).normal(size=(400, 6)).astype(np.float16)
    bank = Bank(vectors[:300])
    assert not any(bank.unfamiliar(vectors[:300]))
    assert 0 < np.mean(bank.unfamiliar(vectors[300:])) < 0.12
    assert all(bank.unfamiliar(vectors[300:] + 4))
    assert Bank(vectors[:0]).unfamiliar(vectors[:2]) == [None, None]


def test_a_reviewer_sees_only_its_folds_captions(setup, monkeypatch):
    folds, seen = cross_review.assign_folds(setup), []

    def spy(self, inputs, length):
        seen.extend(found for found in sources(setup, inputs[0][1]) if found)
        return np.pad([[4, END]] * len(inputs[0][1].mask), [(0, 0), (0, setup.length - 2)])

    monkeypatch.setattr(type(setup.generator), "best", spy)
    stacked = {name: np.zeros((1, *shape)) for name, shape in setup.architecture.shapes.items()}
    cross_review.review(setup, folds, [1], stacked)
    assert len(seen) == 20
    assert set.union(*seen) == set(setup.data.pairs.image[folds == 1])


def test_a_nearer_image_weighs_more_and_lifts_its_words():
    captions = [[np.array([4, 4, END]), np.array([5, END])], [np.array([6, END])]]
    bank = Bank(np.array([[1], [-2]], np.float16), caption_table(captions))
    found = bank.retrieve(np.zeros((1, 1), np.float16), np.array([[0, 1]]), 8)
    near = 1 / (1 + np.exp(-6 * (4 - 1) / 2.5))
    np.testing.assert_allclose(found.weights, [[near / 2, near / 2, 1 - near, 0]], 1e-5)
    shares = np.array([near / 2, near / 2, 1 - near])
    lift = np.log((shares + SMOOTHING) / (1 / 3 + SMOOTHING))
    np.testing.assert_allclose(found.lift, [[0, 0, 0, 0, *lift, 0]], atol=1e-5)


@pytest.mark.parametrize("neighbours", [0, 1])
def test_an_image_with_no_neighbour_but_itself_retrieves_nothing(neighbours):
    bank = Bank(np.ones((1, 3), np.float16), caption_table([[np.array([4, END])]]))
    found = bank.retrieve(bank.vectors, np.zeros((1, neighbours), int), 5)
    assert not any(part.any() for part in found)


def test_a_copys_weight_does_not_go_to_far_images():
    vectors = np.array([[0], [0.01], [1], [1.01]], np.float16)
    bank = Bank(vectors, caption_table([[np.array([4 + n // 2, END])] for n in range(4)]))
    found = bank.retrieve(vectors[:1], np.array([[1, 2, 3]]), 6)
    assert 0 < found.weights.sum() < 0.01
    assert np.abs(found.lift).max() < 0.01
