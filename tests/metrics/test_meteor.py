import os
import re
import sys

import numpy as np
import pytest
from pycocoevalcap.meteor.meteor import Meteor

from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.text.tokenizer import tokenize

REFERENCES = [["A cat on a couch."], ["Two dogs\r\nrun ||| fast.", "Birds fly."]]
CAPTIONS = ["a cat on a sofa", "two dog"]
WITHOUT_METEOR = ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr"]
# What the program prints for a caption that is its reference: two content words, in one chunk.
PERFECT = "2 2 0 0 2 2" + " 0" * 14 + " 1 2 2"


def test_nltk_meteor_matches_stems_and_synonyms(wordnet):
    scores = Scorer(REFERENCES).score(CAPTIONS, "nltk")

    assert list(scores.corpus) == [*WITHOUT_METEOR, "METEOR-nltk"] and not scores.absent
    # All five words in one chunk; then two of the seven tokens in one chunk.
    recall = 2 / 7
    expected = [1 - 0.5 / 5**3, recall / (0.9 + 0.1 * recall) * (1 - 0.5 / 2**3)]
    np.testing.assert_allclose(scores.per_image["METEOR-nltk"] / 100, expected)


def test_without_java_or_wordnet_the_rest_is_scored(nltk_data, monkeypatch):
    monkeypatch.setenv("PATH", str(nltk_data))

    scores = Scorer(REFERENCES).score(CAPTIONS, "both")

    assert list(scores.corpus) == WITHOUT_METEOR
    assert "no `java`" in scores.absent["METEOR"]
    assert "python -m nltk.downloader wordnet" in scores.absent["METEOR-nltk"]
    assert not list(nltk_data.iterdir())


def test_without_pycocoevalcap_and_with_a_damaged_wordnet(wordnet, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)
    (wordnet / "lexnames").unlink()

    scores = Scorer(REFERENCES).score(CAPTIONS, "both")

    assert "pip install pycocoevalcap" in scores.absent["METEOR"]
    assert "cannot read its WordNet" in scores.absent["METEOR-nltk"]


def test_a_java_that_hangs_is_stopped(fake_java, wordnet, tmp_path):
    fake_java(f"echo $$ > '{tmp_path}/pid'; exec sleep 600")

    scores = Scorer(REFERENCES).score(CAPTIONS, "both", timeout=1)

    assert list(scores.corpus) == [*WITHOUT_METEOR, "METEOR-nltk"]
    assert "had not finished after 1 s" in scores.absent["METEOR"]
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo 'Not enough heap' >&2; exit 1", "status 1 after 0 of 2 captions.*Not enough heap"),
        (f"echo {PERFECT}", "after 1 of 2 captions"),
    ],
)
def test_a_java_that_fails_gives_a_reason_and_no_score(fake_java, nltk_data, script, reason):
    fake_java(script)

    scores = Scorer(REFERENCES).score(CAPTIONS, "both")

    assert list(scores.corpus) == WITHOUT_METEOR
    assert re.search(reason, scores.absent["METEOR"])


def test_java_gets_one_line_an_image_and_no_stray_separator(fake_java, nltk_data, tmp_path):
    fake_java(f"cat > '{tmp_path}/input'; echo '[warning]'; echo {PERFECT}; echo {PERFECT}")

    scores = Scorer(REFERENCES).score(CAPTIONS, "both")

    assert scores.corpus["METEOR"] == pytest.approx(100)
    assert (tmp_path / "input").read_text().splitlines() == [
        "SCORE ||| a cat on a couch ||| a cat on a sofa",
        "SCORE ||| two dogs run | | | fast ||| birds fly ||| two dog",
    ]


@pytest.mark.slow
def test_official_meteor_equals_pycocoevalcaps(java, nltk_data):
    groups = [*REFERENCES, ["A red bus."], ["A dog."], ["A dog."], ["Un café."], ["A big t-shirt"]]
    captions = [*CAPTIONS, "a red bus", "", "trains", "café noir", "a large shirt"]
    corpus, per_image = Meteor().compute_score(
        {n: [" ".join(tokenize(one)) for one in group] for n, group in enumerate(groups)},
        {n: [caption] for n, caption in enumerate(captions)},
    )

    scores = Scorer(groups).score(captions, "both")

    assert scores.corpus["METEOR"] / 100 == pytest.approx(corpus)
    np.testing.assert_allclose(scores.per_image["METEOR"] / 100, per_image)
