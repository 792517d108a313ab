"""The default model's checks of its own captions, on a tiny checkpoint under its name."""

import dataclasses

import numpy as np
import pytest

from dgcn_jax.captioning import checking
from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.checking import Checker
from dgcn_jax.data.batches import pack_text
from dgcn_jax.decoding.editing import Word
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.pretrained.smolvlm.family import NAME, REVISION
from dgcn_jax.types import Batch
from tests.smolvlm_fixtures import as_published

CAPTION = 'A shed with a saw and an axe says "Open" in 1990.'


@pytest.fixture(scope="module")
def captioner(tiny_smolvlm, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        as_published(tiny_smolvlm, f"{NAME}@{REVISION}", tmp_path_factory.mktemp("hub"), patch)
        yield RegionCaptioner.load()


@pytest.fixture(scope="module")
def image(captioner, picture):
    return next(Extractor(captioner.extractor(None)).extract([("", picture(90, 60))]))[1]


def doubtful(captioner, image, unlikely="", given=0):
    words = [Word(text, -9 * (text in unlikely.split())) for text in CAPTION.split()]
    checker = Checker(captioner.model, captioner.generator, lambda x: captioner.batch([x], 1)[0])
    return " ".join(word.text for word in checker.marked(image, words, given) if word.is_doubtful)


def test_an_unlikely_word_is_doubtful_unless_it_only_joins_others(captioner, image):
    features_alone = dataclasses.replace(image, photo=None)
    assert doubtful(captioner, features_alone, "shed with an axe 1990.") == "shed axe"
    assert doubtful(captioner, features_alone, "shed with an axe 1990.", given=2) == "axe"


def test_what_was_read_needs_the_second_view_to_agree(captioner, image, monkeypatch):
    assert doubtful(captioner, image) == '"Open" 1990.'  # A random model agrees to nothing.
    monkeypatch.setattr(checking, "LEAST_AGREEMENT", 1e-300)
    assert doubtful(captioner, image) == ""


def test_given_tokens_get_the_probabilities_that_the_search_found(captioner, image):
    inputs, generator = captioner.batch([image], 1)[0], captioner.generator
    ((found,),) = generator.beams(inputs, None, 6, beam=2)
    ((params, images),) = inputs
    batch = Batch(images, pack_text([[found.tokens]], 1, len(found.tokens)))
    again = generator.log_probabilities(params, batch)[0]
    np.testing.assert_allclose(again, found.log_probabilities, atol=0.05)


def test_a_caption_is_checked_but_not_the_answer_to_a_prompt(captioner, image, monkeypatch):
    def doubting(_, image, words, given):
        return [word._replace(is_doubtful=n >= given) for n, word in enumerate(words)]

    monkeypatch.setattr(Checker, "marked", doubting)
    asked = {"prefix": 'A dog "', "max_words": 5}
    for options, is_checked in ((asked, True), (asked | {"prompt": "Why?"}, False)):
        ((_, one),) = captioner.using(**options).describe([(0, image)])
        assert bool(one.doubtful) == is_checked
