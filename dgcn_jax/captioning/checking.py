"""Has the pretrained model check its own caption, and marks the words that it does not confirm."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dgcn_jax.data.batches import pack_text
from dgcn_jax.decoding.editing import Word, text_of, words_of
from dgcn_jax.decoding.generator import Candidate, Generator
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.pretrained.family import Questions
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.text import english
from dgcn_jax.types import Batch, Images, Params, Tokens
from dgcn_jax.values import ExtractorSpec, Regions

CROP = 0.9
"""The second view has this share of each side."""
LEAST_AGREEMENT = 0.03
"""The probability that the second view must give a quoted word or a number."""
_LEAST_WIDTH = 64
"""Tokens. Rows come in powers of two, since each width is compiled anew."""


@functools.lru_cache(1)
def _tower(spec: ExtractorSpec) -> Extractor:
    """Captioners that differ only in their search share it."""
    return Extractor(spec)


class Checker:
    """It asks whether each thing is there, and reads quoted text and numbers again in a crop."""

    def __init__(
        self,
        model: TrainedModel,
        questions: Questions,
        generator: Generator,
        params: Params,
        as_input: Callable[[Regions], Images],
    ) -> None:
        self._model, self._questions, self._generator = model, questions, generator
        self._params, self._as_input = params, as_input
        prompt = {f"decoder.{name}": x for name, x in questions.prompt.items()}
        self._asking = params | generator.mesh.replicate(prompt)
        self._no = model.tokenizer.encode("No")[0]

    def marked(self, image: Regions, words: Sequence[Word], given: int) -> list[Word]:
        """The first `given` words are the user's."""
        doubtful = {*self._absent(image, words), *self._misread(image, words)} - {*range(given)}
        return [word._replace(is_doubtful=n in doubtful) for n, word in enumerate(words)]

    def warm_up(self, image: Regions) -> None:
        """Compiles what most sentences need."""
        image = dataclasses.replace(image, photo=Image.new("RGB", (64, 64)))
        for things in (1, 6):
            self.marked(image, list(map(Word, ("1" + " a cat," * things).split())), 0)

    def _absent(self, image: Regions, words: Sequence[Word]) -> list[int]:
        """The subject is not asked about, since a caption cannot do without it."""
        texts, yes = [word.text for word in words], self._model.tokenizer.encode("Yes")[:1]
        things = [] if english.is_document(texts) else [x for x in english.things(texts) if x.start]
        asked = (english.is_there(texts[thing.start : thing.stop]) for thing in things)
        rows = [np.concatenate([self._questions.turn(question), yes]) for question in asked]
        odds = (own[-1] - of_no[-1] for own, of_no in self._read(self._asking, image, rows))
        least = self._questions.least_log_odds
        return [n for thing, x in zip(things, odds, strict=True) if x < least for n in thing]

    def _misread(self, image: Regions, words: Sequence[Word]) -> list[int]:
        is_read = english.is_read([word.text for word in words])
        if not any(is_read) or (crop := self._cropped(image)) is None:
            return []
        tokens = self._model.tokenizer.encode(text_of(words))
        ((each, _),) = self._read(self._params, crop, [tokens])
        again = words_of(self._model.tokenizer, Candidate(tokens, each))
        unlikely = (word.log_probability < math.log(LEAST_AGREEMENT) for word in again)
        return [n for n, both in enumerate(zip(is_read, unlikely, strict=False)) if all(both)]

    def _cropped(self, image: Regions) -> Regions | None:
        """None for features that came without their photo."""
        photo = open_photo(image.photo) if isinstance(image.photo, Path) else image.photo
        if not isinstance(photo, Image.Image):
            return None
        corner = np.array(photo.size) * (1 - CROP) // 2
        tower = _tower(self._model.extractors(None)["visual_tokens"])
        ((_, crop),) = tower.extract([("", photo.crop((*corner, *photo.size - corner)))])
        return None if isinstance(crop, DgcnError) else crop

    def _read(
        self, params: Params, image: Regions, rows: Sequence[Tokens]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each row: the log-probabilities of its tokens, and of "No" in their places."""
        if not rows:
            return []
        images, ends = self._as_input(image), np.cumsum(list(map(len, rows)))
        width = max(1 << int(ends[-1] - 1).bit_length(), _LEAST_WIDTH)
        batch = Batch(images, pack_text([rows], len(images.mask), width))
        both = self._generator.log_probabilities(params, batch, self._no)
        return list(zip(*(np.split(x[0], ends)[:-1] for x in both), strict=True))
