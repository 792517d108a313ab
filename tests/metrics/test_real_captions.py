"""Agreement with `pycocoevalcap` on COCO's and Flickr8k's captions."""

import json

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.text.tokenizer import detokenize, tokenize


@pytest.fixture(scope="module", params=["coco", "flickr8k"])
def captions(request, real_data, java):
    """Each image's captions as the file has them, and as the official tokenizer leaves them."""
    if request.param == "coco":
        document = json.loads((real_data / "coco/captions_val2017.json").read_bytes())
        rows = [(row["image_id"], row["caption"]) for row in document["annotations"]]
    else:
        lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text("utf-8").splitlines()
        rows = [(line.partition("#")[0], line.partition("\t")[2]) for line in lines]
    images = {}
    for image, caption in rows:
        images.setdefault(image, []).append({"caption": caption})
    official = PTBTokenizer().tokenize(images)
    raw = [[row["caption"] for row in group] for group in images.values()]
    return raw, [official[image] for image in images]


def first_against_others(groups):
    return (
        {image: group[1:] for image, group in enumerate(groups)},
        {image: group[:1] for image, group in enumerate(groups)},
    )


def test_tokens_equal_the_official_ones(captions):
    raw, official = ([one for group in groups for one in group] for groups in captions)
    tokens = [tokenize(caption) for caption in raw]

    same = sum(ours == theirs.split() for ours, theirs in zip(tokens, official, strict=True))

    print(f"{same} of {len(raw)} captions")
    assert len(raw) > 25_000 and same / len(raw) >= 0.999
    assert [one for one in tokens if tokenize(detokenize(one)) != one] == []


def test_scores_equal_the_official_ones(captions):
    raw, official = captions
    arguments = first_against_others(official)
    expected = [
        *Bleu().compute_score(*arguments, verbose=0)[0],
        Rouge().compute_score(*arguments)[0],
        Cider().compute_score(*arguments)[0],
    ]

    scores = Scorer([group[1:] for group in raw]).score([group[0] for group in raw])

    print(scores.corpus, 100 * np.array(expected))
    np.testing.assert_allclose(list(scores.corpus.values()), 100 * np.array(expected), atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("captions", ["coco"], indirect=True)
def test_meteor_equals_the_official_one(captions, nltk_data):
    raw, official = captions
    corpus, per_image = Meteor().compute_score(*first_against_others(official))

    scorer = Scorer([group[1:] for group in raw])
    scores = scorer.score([group[0] for group in raw], "both", timeout=1800)

    print(scores.corpus["METEOR"], 100 * corpus)
    assert scores.corpus["METEOR"] == pytest.approx(100 * corpus, abs=0.05)
    assert np.isclose(scores.per_image["METEOR"] / 100, per_image).mean() >= 0.999
