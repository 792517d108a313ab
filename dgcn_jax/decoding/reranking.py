"""The three searches: each finds candidates for a batch, ranks them, and says how sure it is."""

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dgcn_jax.decoding.consensus import Frequencies, confidence_of
from dgcn_jax.decoding.generator import Candidate, Generator, Inputs, used_slots
from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.decoding.rules import Rules
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import END, Tokens

CANDIDATES, CANDIDATE_TEMPERATURE = 16, 0.5
"""Consensus chooses among this many beams, and as many samples from this sharper model."""
NEIGHBOURS_SHARE = 0.6
"""Of the evidence that it weighs them against, if the model quotes its neighbours. The rest is
the model's plain samples."""
WILLING_END = 0.2
"""The least probability of END at which a model has finished its sentence."""


class Choice(NamedTuple):
    candidate: Candidate
    confidence: float


class Reranker:
    def __init__(
        self,
        generator: Generator,
        tokenizer: Tokenizer,
        rules: Rules | None,
        length: int,
        options: SearchOptions,
        frequencies: Frequencies,
    ) -> None:
        self._generator, self._tokenizer = generator, tokenizer
        self._options, self._frequencies = options, frequencies
        self._rules, self._length = rules, length

    def __call__(self, inputs: Inputs, count: int) -> Iterator[list[Choice]]:
        """For each image, its caption and then other candidates, of which `count` are wanted."""
        if self._options.search == "consensus":
            return self._consensus(inputs, count)
        search = self._samples if self._options.search == "sample" else self._beams
        return (
            [Choice(one, math.exp(one.log_probabilities.mean())) for one in found]
            for found in search(inputs, count)
        )

    def is_finished(self, tokens: Tokens) -> bool:
        """At the user's limit on words, the end is forced."""
        most = self._options.max_words or math.inf
        return bool(END in tokens and self._tokenizer.starts_word[tokens].sum() < most)

    def is_cut(self, candidate: Candidate) -> bool:
        """A search plans for the user's limit on words, so it may find a whole caption there."""
        if self.is_finished(candidate.tokens):
            return False
        is_planned = END in candidate.tokens and not self._options.request
        return not (is_planned and candidate.log_probabilities[-1] > math.log(WILLING_END))

    def _beams(self, inputs: Inputs, count: int) -> list[list[Candidate]]:
        search = self._options.width, self._options.length_penalty, count
        return self._generator.beams(inputs, self._rules, self._length, *search)

    def _samples(self, inputs: Inputs, count: int) -> list[list[Candidate]]:
        """Each image has its own random numbers, or all would take their odd turns together."""
        streams = np.array([zlib.crc32(one.tobytes()) for one in inputs[0][1].features], np.uint32)
        how = self._options.seed, streams, self._options.temperature, self._options.top_p
        return self._generator.samples(inputs, self._rules, self._length, count, *how)

    def _consensus(self, inputs: Inputs, count: int) -> Iterator[list[Choice]]:
        """Ranks by agreement with the model's samples and the neighbours' captions."""
        options, as_words = self._options, self._tokenizer.ptb_ids
        # Few samples at a time, since a transformer's beams attend over each other's places.
        temperatures = [CANDIDATE_TEMPERATURE] + [1.0] * -(-options.samples // CANDIDATES)
        how = max(count, CANDIDATES), CANDIDATES, options.seed, temperatures
        beams, sharp, *plain = self._generator.pool(inputs, self._rules, self._length, *how)
        if options.min_words:  # A sample goes on past its full stop, where a beam plans ahead.
            sharp = [[]] * len(beams)
        retrieved = next((images.retrieved for _, images in inputs if images.retrieved), None)
        for image, slot in enumerate(used_slots(inputs)):
            evidence = [one.tokens for part in plain for one in part[image]][: options.samples]
            weights = [(1 - NEIGHBOURS_SHARE) / options.samples] * options.samples
            if retrieved:
                evidence += [*retrieved.captions[slot]]
                weights += [*NEIGHBOURS_SHARE * retrieved.weights[slot]]
            candidates = [*beams[image], *sharp[image]]
            agreement = self._frequencies.agreement(
                [as_words(one.tokens) for one in candidates],
                list(map(as_words, evidence)),
                np.array(weights),
            )
            yield self._ranked(candidates, agreement)

    def _ranked(self, candidates: Sequence[Candidate], agreement: np.ndarray) -> list[Choice]:
        """Of equals, the first. A caption that ran into the limit wins only if all did."""
        order = np.lexsort(
            (-agreement, ~np.array([self.is_finished(x.tokens) for x in candidates]))
        )
        return [Choice(candidates[n], confidence_of(agreement[n])) for n in order]
