"""The default model's checks of its own captions, on a tiny checkpoint under its name."""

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
from tests.smolvlm_fixtures import SENTENCES, as_published, save_smolvlm

CAPTION = 'A shed with a saw and an axe says "Open" in 1990.'
WORDS = list(map(Word, CAPTION.split()))


@pytest.fixture(scope="module")
def captioner(tmp_path_factory):
    tiny = save_smolvlm(tmp_path_factory.mktemp("tiny"), [*SENTENCES, "Yes", "No"])
    with pytest.MonkeyPatch.context() as patch:
        as_published(tiny, f"{NAME}@{REVISION}", tmp_path_factory.mktemp("hub"), patch)
        yield RegionCaptioner.load()


@pytest.fixture(scope="module")
def image(captioner, picture):
    return next(Extractor(captioner.extractor(None)).extract([("", picture(90, 60))]))[1]


def doubtful(captioner, image, least_log_odds, given=0):
    questions = captioner.model.definition.family.questions._replace(least_log_odds=least_log_odds)
    ((params, _),) = captioner.batch([image], 1)[0]

    def as_input(regions):
        return captioner.batch([regions], 1)[0][0][1]

    checker = Checker(captioner.model, questions, captioner.generator, params, as_input)
    return " ".join(word.text for word in checker.marked(image, WORDS, given) if word.is_doubtful)


def test_each_thing_gets_the_answer_that_its_question_would_get_alone(
    captioner, image, monkeypatch
):
    monkeypatch.setattr(checking, "LEAST_AGREEMENT", 1e-300)
    yes, no = (captioner.model.tokenizer.encode(word)[:1] for word in ("Yes", "No"))

    def log_odds(thing):
        ((params, images),) = captioner.using(prompt=f"Is there {thing} in the image?").batch(
            [image], 1
        )[0]
        batch = Batch(images, pack_text([[yes]], 1, 1))
        return np.subtract(*captioner.generator.log_probabilities(params, batch, no[0])).item()

    (low, least_sure), (high, _) = sorted((log_odds(x), x) for x in ("a saw", "an axe"))
    assert doubtful(captioner, image, low - 1e-3) == ""
    assert doubtful(captioner, image, low + 1e-3) == least_sure
    assert doubtful(captioner, image, high + 1e-3) == "a saw an axe"


def test_only_what_was_read_needs_the_second_view_to_agree(captioner, image):
    assert doubtful(captioner, image, -np.inf) == '"Open" 1990.'  # A random model agrees to none.
    assert doubtful(captioner, image, -np.inf, given=10) == "1990."


def test_a_caption_is_checked_but_not_the_answer_to_a_prompt(captioner, image, monkeypatch):
    def doubting(_, image, words, given):
        return [word._replace(is_doubtful=n >= given) for n, word in enumerate(words)]

    monkeypatch.setattr(Checker, "marked", doubting)
    asked = {"prefix": 'A dog "', "max_words": 5}
    for options, is_checked in ((asked, True), (asked | {"prompt": "Why?"}, False)):
        ((_, one),) = captioner.using(**options).describe([(0, image)])
        assert bool(one.doubtful) == is_checked
