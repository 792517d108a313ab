"""Batches of images to captions: a model and a search, compiled together.

A search runs on one host's devices, so that hosts never wait for each other between words.
"""

import jax
import numpy as np
from jaxtyping import Array, Int

from dgcn_jax.data.vocabulary import Vocabulary
from dgcn_jax.decoding.search import beam_search, roll_out
from dgcn_jax.mesh import Mesh
from dgcn_jax.models.model import Architecture
from dgcn_jax.types import Images, Params


class Generator:
    def __init__(self, architecture: Architecture, vocabulary: Vocabulary, max_words: int) -> None:
        self.architecture, self.vocabulary = architecture, vocabulary
        self.mesh = Mesh(local=True)
        self.length = max_words + 1
        """The most tokens of a caption: its words and END."""
        self.search = jax.jit(
            self._search, static_argnums=(2, 3), out_shardings=self.mesh.replicated
        )

    def place(self, params: Params) -> Params:
        """The model's weights on this host's devices."""
        return self.mesh.replicate({name: params[name] for name in self.architecture.shapes})

    def _search(
        self, params: Params, images: Images, beam: int, length_penalty: float
    ) -> Int[Array, "images length"]:
        model = self.architecture.bind(params)
        step, state = model.decoder.start(model.encode(images), beam, self.length)
        if beam == 1:
            return roll_out(step, state, self.length)[:, 0]
        return beam_search(step, state, self.length, length_penalty)

    def __call__(
        self, params: Params, images: Images, beam: int = 1, length_penalty: float = 0.0
    ) -> list[list[str]]:
        """The words of a caption for each slot that holds an image."""
        penalty = length_penalty if beam > 1 else 0.0
        tokens = np.asarray(self.search(params, self.mesh.split(images), beam, penalty))
        used = np.asarray(images.mask).any(axis=1)
        return [self.vocabulary.decode(row[:-1]) for row in tokens[used]]
