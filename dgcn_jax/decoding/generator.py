"""Batches of images to candidate captions: a model and a search, compiled together.

A search runs on one host's devices, so that hosts never wait for each other between words.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from dgcn_jax.config.schema import DevicesConfig
from dgcn_jax.decoding.ensemble import ensemble
from dgcn_jax.decoding.neighbour_words import with_neighbour_words
from dgcn_jax.decoding.rules import Rules, with_rules
from dgcn_jax.decoding.search import Hypotheses, beam_search, sample
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.model import Architecture
from dgcn_jax.runtime.mesh import Mesh, compiler_options, computing_in
from dgcn_jax.types import END, PAD, Batch, Images, Params, SearchState, Step, Tokens

T = TypeVar("T")
Inputs = Sequence[tuple[Params, Images]]
"""For each model: its weights, and the same images as it takes them."""
Start = tuple[Step, SearchState]
LARGE_HORIZON = 3
"""Tokens. A large model's limit is far above its usual length, and its steps are costly."""


class Candidate(NamedTuple):
    tokens: Tokens
    """With END, if the caption reached it."""
    log_probabilities: Float[np.ndarray, " tokens"]


class Generator:
    def __init__(self, architectures: Sequence[Architecture], shards_frozen: bool = False) -> None:
        """Several `architectures` make an ensemble."""
        self.architectures = architectures
        self._horizon = LARGE_HORIZON if architectures[0].model.is_large else None
        self.mesh = Mesh(DevicesConfig(shard_weights=shards_frozen), local=True)
        jit = functools.partial(
            jax.jit, out_shardings=self.mesh.replicated, compiler_options=compiler_options()
        )
        widest = max((one.dtype for one in architectures), key=lambda dtype: dtype.itemsize)
        self._search = jit(computing_in(widest, self._run_search), static_argnums=(2, 3, 4, 5))
        self._best = jit(computing_in(widest, self._run_best), static_argnums=(1, 2))
        self._sample = jit(computing_in(widest, self._run_sampling), static_argnums=(2, 3))
        self._pool = jit(computing_in(widest, self._run_pool), static_argnums=(2, 3, 4))
        self._read = jit(computing_in(widest, self._run_reading))
        self.inspect = jit(computing_in(widest, self._inspect))
        """For given captions: the first model's attention, the regions attended, and the edges."""

    def place(self, params: Params, member: int = 0, prompt: str = "") -> Params:
        """A model's weights on this host's devices, with any frozen ones."""
        architecture = self.architectures[member]
        own = self.mesh.replicate({name: params[name] for name in architecture.shapes})
        return own | architecture.frozen(self.mesh, prompt)

    def _placed(self, inputs: Inputs) -> Inputs:
        return [(params, self.mesh.split(images)) for params, images in inputs]

    def _starter(self, inputs: Inputs, rules: Rules | None, length: int) -> Callable[[int], Start]:
        """Encodes the images, once for all the searches that start from it with as many beams."""
        models = [a.bind(params) for a, (params, _) in zip(self.architectures, inputs, strict=True)]
        memories = [model.encode(images) for model, (_, images) in zip(models, inputs, strict=True)]

        @functools.cache
        def start(beams: int) -> Start:
            members = []
            for model, memory, (_, images) in zip(models, memories, inputs, strict=True):
                own = model.decoder.start(memory, beams, length)
                quoted = images.retrieved
                members.append(with_neighbour_words(*own, quoted) if quoted else own)
            both = ensemble(members)
            return with_rules(*both, rules, length, inputs[0][1].facts) if rules else both

        return start

    def _on_own_slots(self, search: Callable[..., T], inputs: Inputs, *shared: Any) -> T:
        def paired(images: Sequence[Images], params: Sequence[Params], *shared: Any) -> T:
            return search(list(zip(params, images, strict=True)), *shared)

        params, images = zip(*inputs, strict=True)
        return self.mesh.on_own_slots(paired, images, params, *shared)

    def _run_search(
        self, inputs: Inputs, rules: Rules | None, length: int, beam: int, penalty: float, kept: int
    ) -> Hypotheses:
        def search(inputs: Inputs, rules: Rules | None) -> Hypotheses:
            step, state = self._starter(inputs, rules, length)(beam)
            if beam == 1:
                return sample(step, state, length, used=_used(inputs))
            return beam_search(step, state, length, penalty, kept, _used(inputs), self._horizon)

        return self._on_own_slots(search, inputs, rules)

    def _run_pool(
        self,
        inputs: Inputs,
        rules: Rules | None,
        length: int,
        beam: int,
        count: int,
        seed: int,
        temperatures: Float[Array, " draws"],
    ) -> tuple[Hypotheses, Hypotheses]:
        def search(
            inputs: Inputs, rules: Rules | None, seed: int, temperatures: Array
        ) -> tuple[Hypotheses, Hypotheses]:
            start, used = self._starter(inputs, rules, length), _used(inputs)
            step, state = start(count)

            def draw(how: tuple[Array, Array]) -> Hypotheses:
                key = jax.random.fold_in(jax.random.key(seed), how[0])
                return sample(step, state, length, jnp.tile(key, len(used)), how[1], used=used)

            drawn = jax.lax.map(draw, (jnp.arange(len(temperatures)), temperatures))
            beams = beam_search(*start(beam), length, 1.0, beam, used, self._horizon)
            return beams, _swapped(drawn)

        beams, drawn = self._on_own_slots(search, inputs, rules, seed, temperatures)
        return beams, _swapped(drawn)

    def _run_best(self, inputs: Inputs, length: int, beam: int) -> Int[Array, "images length"]:
        """The scores are left out, and so not computed. A last token but END becomes PAD."""
        rows = self._run_search(inputs, None, length, beam, 0.0, 1).tokens[:, 0]
        return rows.at[:, -1].set(jnp.where(rows[:, -1] == END, END, PAD))

    def _run_sampling(
        self,
        inputs: Inputs,
        rules: Rules | None,
        length: int,
        count: int,
        seed: int,
        streams: Array,
        temperature: float,
        top_p: float | None,
    ) -> Hypotheses:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), streams)
        step, state = self._starter(inputs, rules, length)(count)
        return sample(step, state, length, keys, temperature, top_p, _used(inputs))

    def _inspect(self, params: Params, batch: Batch) -> tuple[Array, Array, Array | None]:
        model = self.architectures[0].bind(params)
        memory = model.encode(batch.images)
        attention = model.decoder(memory, batch.text, no_dropout).attention
        return attention, memory.mask, model.edges(batch.images)

    def _run_reading(self, params: Params, batch: Batch) -> Float[Array, "images tokens"]:
        model = self.architectures[0].bind(params)
        logits = model.decoder(model.encode(batch.images), batch.text, no_dropout).logits
        targets = batch.text.targets[..., None]
        return jnp.take_along_axis(jax.nn.log_softmax(logits), targets, axis=-1)[..., 0]

    def log_probabilities(self, params: Params, batch: Batch) -> Float[np.ndarray, "images tokens"]:
        """Of given captions' tokens, by the first model."""
        return np.asarray(self._read(params, self.mesh.split(batch)))

    def best(self, inputs: Inputs, length: int, beam: int = 1) -> Int[Array, "slots length"]:
        """A caption for each slot, without waiting for it. `length` counts END."""
        return self._best(self._placed(inputs), length, beam)

    def beams(
        self,
        inputs: Inputs,
        rules: Rules | None,
        length: int,
        beam: int,
        length_penalty: float = 0.0,
        count: int = 1,
    ) -> list[list[Candidate]]:
        """Each image's best captions, with those that ended first. A beam of 1 is greedy."""
        beam = max(beam, count)
        penalty = length_penalty if beam > 1 else 0.0
        found = self._search(self._placed(inputs), rules, length, beam, penalty, count)
        return _candidates(inputs, found)

    def samples(
        self,
        inputs: Inputs,
        rules: Rules | None,
        length: int,
        count: int,
        seed: int,
        streams: UInt32[np.ndarray, " slots"],
        temperature: float = 1.0,
        top_p: float = 1.0,
    ) -> list[list[Candidate]]:
        """An image's random numbers come from `seed` and its stream, and not from its batch."""
        how = seed, streams, temperature, top_p if top_p < 1 else None
        return _candidates(inputs, self._sample(self._placed(inputs), rules, length, count, *how))

    def pool(
        self,
        inputs: Inputs,
        rules: Rules | None,
        length: int,
        beam: int,
        count: int,
        seed: int,
        temperatures: Sequence[float],
    ) -> list[list[list[Candidate]]]:
        """Each image's beams, and then its `count` samples at each of the temperatures."""
        how = beam, count, seed, np.array(temperatures, np.float32)
        beams, drawn = jax.device_get(self._pool(self._placed(inputs), rules, length, *how))
        samples = (_candidates(inputs, Hypotheses(*one)) for one in zip(*drawn, strict=True))
        return [_candidates(inputs, beams), *samples]


def _swapped(drawn: Hypotheses) -> Hypotheses:
    """The axes of draws and of slots."""
    return jax.tree.map(lambda x: x.swapaxes(0, 1), drawn)


def _used(inputs: Inputs) -> Bool[Array, " slots"]:
    return jnp.any(inputs[0][1].mask, axis=1)


def used_slots(inputs: Inputs) -> np.ndarray:
    return np.flatnonzero(np.asarray(inputs[0][1].mask).any(axis=1))


def _candidates(inputs: Inputs, found: Hypotheses) -> list[list[Candidate]]:
    def candidate(row: Tokens, each: np.ndarray) -> Candidate:
        count = (row != PAD).sum() if END in row else -1  # The last position holds no word.
        return Candidate(row[:count], each[:count])

    rows, scores, each = jax.device_get(found)
    return [
        [candidate(rows[slot, n], each[slot, n]) for n in np.flatnonzero(scores[slot] != -np.inf)]
        for slot in used_slots(inputs)
    ]
