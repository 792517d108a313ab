import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.translate import bleu_score
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from scipy import stats

from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.bleu import bleu_by_reference
from dgcn_jax.metrics.measure import Measure
from dgcn_jax.metrics.scores import Scorer, Scores

reference = st.lists(st.sampled_from("abc"), min_size=1, max_size=12)
candidate = st.lists(st.sampled_from("aabbcxy"), max_size=12)
references = st.lists(reference, min_size=1, max_size=4)

REFERENCES = [
    ["A dog runs on the grass.", "The brown dog is running."],
    ["A cat sleeps on a couch."],
    ["Two birds fly over the sea.", "Birds in the sky."],
]
CAPTIONS = ["a dog runs on sand", "a cat on a couch", "two birds in the sea"]


@settings(max_examples=150)
@given(st.lists(st.tuples(candidate, references), min_size=1, max_size=6))
def test_scores_equal_the_official_ones(images):
    captions = [" ".join(tokens) for tokens, _ in images]
    groups = [[" ".join(tokens) for tokens in group] for _, group in images]
    arguments = dict(enumerate(groups)), {n: [caption] for n, caption in enumerate(captions)}
    bleu = zip(*Bleu().compute_score(*arguments, verbose=0), strict=True)
    expected = {f"BLEU-{order}": pair for order, pair in enumerate(bleu, start=1)}
    expected["ROUGE-L"] = Rouge().compute_score(*arguments)
    expected["CIDEr"] = Cider().compute_score(*arguments)

    scorer = Scorer(groups)
    scores = scorer.score(captions)

    assert list(scores.corpus) == list(expected)
    for name, (corpus, per_image) in expected.items():
        assert scores.corpus[name] / 100 == pytest.approx(corpus, abs=1e-9)
        np.testing.assert_allclose(scores.per_image[name] / 100, per_image, atol=1e-9)
    assert scorer.cider(captions) == pytest.approx(scores.corpus["CIDEr"])


@settings(max_examples=200)
@given(candidate, references)
def test_bleu_against_each_reference_equals_nltks(tokens, group):
    smoothing = bleu_score.SmoothingFunction().method2
    images = [(tokens, group), (group[0], [*group, ["other"]])]
    expected = [
        (
            bleu_score.sentence_bleu([one], words, weights=(1,)),
            bleu_score.sentence_bleu([one], words, smoothing_function=smoothing),
        )
        for words, own in images
        for one in own
    ]
    found = bleu_by_reference(*zip(*images, strict=True))
    np.testing.assert_allclose(np.transpose(found), expected, atol=1e-12)


def test_one_image_with_stored_frequencies_scores_as_it_does_among_them():
    among = Scorer(REFERENCES).score(CAPTIONS).per_image["CIDEr"][2]

    assert among > 50
    assert Scorer(REFERENCES[2:]).cider(CAPTIONS[2:]) == 0
    assert Scorer(REFERENCES[2:], REFERENCES).cider(CAPTIONS[2:]) == pytest.approx(among)


@pytest.mark.parametrize("odd", ["\r", "\n", "\u2028", " ||| "])
def test_a_separator_in_one_reference_moves_no_other_images_score(odd):
    changed = [[f"A dog runs{odd}on the grass.", REFERENCES[0][1]], *REFERENCES[1:]]

    before, after = (Scorer(groups).score(CAPTIONS).per_image for groups in (REFERENCES, changed))

    for name in before:
        np.testing.assert_allclose(after[name][1:], before[name][1:])


def test_references_and_captions_without_words_score_zero():
    scores = Scorer([["."], ["?"]]).score(["", "a dog"])

    assert scores.corpus == pytest.approx(dict.fromkeys(scores.corpus, 0), abs=1e-3)


def mean_scores(values):
    return Scores({"CIDEr": Measure.mean_of(values)})


def test_the_interval_of_a_mean_is_students_within_the_possible_scores():
    values = np.random.default_rng(0).normal(1, 0.5, 30)
    expected = stats.ttest_1samp(100 * values, 0).confidence_interval()

    assert mean_scores(values).intervals()["CIDEr"] == pytest.approx(expected)
    assert mean_scores([0, 9]).intervals()["CIDEr"] == (0, 1000)
    assert mean_scores([0.5]).intervals()["CIDEr"] == (50, 50)


def test_bleus_interval_is_of_counts_and_not_scores_of_images():
    # Half the images have no 4-gram, which halves the mean of the scores but not the corpus's.
    captions = ["a b c d e", "f g"] * 50
    scores = Scorer([[caption] for caption in captions]).score(captions)

    assert scores.per_image["BLEU-4"].mean() < 51
    assert scores.intervals()["BLEU-4"] == pytest.approx((100, 100))


def test_pairing_finds_a_gain_far_smaller_than_the_spread_between_images():
    random = np.random.default_rng(1)
    values, noise = random.normal(1, 0.5, 400), random.normal(0, 0.01, 400)
    noise -= noise.mean()
    base = mean_scores(values)

    gain = mean_scores(values + noise + 0.005).compare(base)["CIDEr"]
    borderline = mean_scores(values + noise + 1.96 * noise.std() / 20).compare(base)["CIDEr"]
    same = base.compare(base)["CIDEr"]

    assert gain.value == pytest.approx(0.5)
    assert 0.3 < gain.interval[0] < 0.5 < gain.interval[1] < 0.7
    assert gain.p_value < 0.002
    assert borderline.p_value == pytest.approx(0.05, abs=0.02)
    assert (same.value, same.interval, same.p_value) == (0, (0, 0), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Scorer([]), "no images"),
        (lambda: Scorer([["a dog"], []]), "Image 1 needs a list"),
        (lambda: Scorer(["a dog"]), "Image 0 needs a list"),
        (lambda: Scorer(REFERENCES).cider(["a dog"]), "1 captions for 3 images"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(DgcnError, match=message):
        call()
