import jax
import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider

from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.training.phases.reward import build_table, cider_reward

END = 1
reward = jax.jit(cider_reward)


def padded(groups, rows, width):
    array = np.zeros((len(groups), rows, width), np.int32)
    for image, group in enumerate(groups):
        for row, caption in enumerate(group):
            array[image, row, : len(caption)] = caption
    return array


def text(caption):
    return " ".join(f"w{word}" for word in caption)


def texts(groups):
    return [[text(caption) for caption in group] for group in groups]


def corpus(random, images, vocabulary, per_image=(1, 5), lengths=(0, 14), skew=1.3):
    """Zipf-distributed words, so that n-grams repeat within and between captions."""
    counts = random.integers(per_image[0], per_image[1] + 1, images)
    ends = np.cumsum(random.integers(lengths[0], lengths[1] + 1, counts.sum()) + 1)
    words = 2 + (random.zipf(skew, ends[-1]) - 1) % vocabulary
    words[ends - 1] = END
    captions = iter(np.split(words.astype(np.int32), ends[:-1]))
    return [[next(captions) for _ in range(count)] for count in counts]


def samples_like(random, group, vocabulary):
    """An empty caption, a copy, a repeated phrase, a splice, and one with unknown words."""
    first, last = group[0], group[-1]
    unknown = random.integers(vocabulary + 2, vocabulary + 4, len(last))
    return [
        first[:0],
        first,
        np.tile(last[:3], 4),
        np.concatenate([first[: len(first) // 2], last[len(last) // 2 :]]),
        np.where(random.random(len(last)) < 0.3, unknown, last),
    ]


@pytest.mark.parametrize(
    ("seed", "images", "vocabulary"), [(1, 40, 2), (2, 60, 30), (3, 100, 400_000)]
)
def test_reward_equals_the_official_cider(seed, images, vocabulary):
    random = np.random.default_rng(seed)
    groups = corpus(random, images, vocabulary)
    samples = [samples_like(random, group, vocabulary) for group in groups]

    found = reward(build_table(iter(groups)), padded(samples, 5, 16), padded(groups, 6, 15))

    for column in range(5):
        candidates = {image: [text(group[column])] for image, group in enumerate(samples)}
        _, expected = Cider().compute_score(dict(enumerate(texts(groups))), candidates)
        np.testing.assert_allclose(found[:, column], expected, atol=1e-4)
    assert found.max() > 1


def assert_equals_host(random, documents, batch, vocabulary):
    table = build_table(documents)
    samples = [samples_like(random, group, vocabulary) for group in batch]
    found = reward(table, padded(samples, 5, 20), padded(batch, 5, 24))
    scorer = Scorer(texts(batch), documents=texts(documents))
    for column in range(5):
        scores = scorer.score([text(group[column]) for group in samples])
        np.testing.assert_allclose(found[:, column], scores.per_image["CIDEr"] / 100, atol=1e-4)
    assert found.max() > 1
    return table


def test_reward_equals_the_host_with_50000_words_and_images_outside_the_table():
    random = np.random.default_rng(4)
    # One word is followed by every word, which makes the search as deep as it can be.
    pairs = np.stack([np.full(50_000, 2), np.arange(2, 50_002)], axis=1)
    documents = corpus(random, 500, 50_000) + [[part] for part in pairs.reshape(-1, 20)]
    batch = documents[:60] + documents[500::100] + documents[-1:] + corpus(random, 30, 50_000)

    table = assert_equals_host(random, documents, batch, 50_000)

    assert len(table.levels[0].word) > 50_000


@pytest.mark.slow
def test_a_table_of_cocos_size_is_small_and_right():
    random = np.random.default_rng(5)
    documents = corpus(random, 113_400, 50_000, per_image=(5, 5), lengths=(7, 14))

    table = assert_equals_host(random, documents, documents[::500], 50_000)

    assert sum(leaf.nbytes for leaf in jax.tree.leaves(table)) < 128 * 2**20


def test_an_image_of_padding_and_captions_shorter_than_four_words():
    groups = [[np.array([2, END, 0, 0])], [np.array([3, END])]]
    references = np.array([[[2, END]], [[0, 0]]])

    found = reward(build_table(groups), np.array([[[2, END]], [[2, END]]]), references)

    # Two of the four orders match in full.
    np.testing.assert_allclose(found, [[5.0], [0.0]], atol=1e-5)


def test_reward_is_32_bit_without_scatter_or_callback():
    table = build_table(corpus(np.random.default_rng(6), 5, 10))
    batch = np.ones((2, 3, 8), np.int32)

    program = reward.lower(table, batch, batch).as_text()

    assert "gather" in program
    assert "scatter" not in program and "callback" not in program
    assert {leaf.dtype.itemsize for leaf in jax.tree.leaves(table)} == {4}


def test_no_captions_is_an_error():
    with pytest.raises(DgcnError, match="training captions"):
        build_table([])
