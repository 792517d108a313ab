"""Self-critical training: samples are drawn on the devices, and rewarded on the host.

The reward is CIDEr-D, less what a caption loses by repeating itself.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dgcn_jax.config.schema import SelfCriticalConfig
from dgcn_jax.data.plan import Plan
from dgcn_jax.decoding.consensus import Frequencies
from dgcn_jax.decoding.search import allowed, sample
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.model import Architecture
from dgcn_jax.runtime.mesh import compiler_options, computing_in
from dgcn_jax.runtime.stacking import unstacked
from dgcn_jax.text.subwords import hashed
from dgcn_jax.text.vocabulary import DANGLING_WORDS
from dgcn_jax.training.cross_entropy import pick
from dgcn_jax.training.data import fit_batch
from dgcn_jax.training.loop import Phase, Span
from dgcn_jax.training.setup import SELF_CRITICAL, Setup
from dgcn_jax.training.step import Loss, Metrics, make_optimiser, warm_up_and_decay
from dgcn_jax.types import END, PAD, START, Images, PackedCaptions, Params, Tensor, Tokens
from dgcn_jax.values import PhaseId

MOST_REFERENCES = 64
"""An image with more captions is rewarded against its first ones."""
STOP = "<end>"
"""The end is rewarded like a word, or captions would learn to end in "with a"."""

Words = Sequence[str]


class Reward:
    def __init__(self, references: Sequence[Sequence[Words]], repeat_penalty: float) -> None:
        """`references` has each training image's captions."""
        self._references = [[hashed([*words, STOP]) for words in image] for image in references]
        self._frequencies = Frequencies.count(self._references)
        self._repeat_penalty = repeat_penalty

    def __call__(self, image: int, samples: Sequence[Words]) -> Float[np.ndarray, " samples"]:
        """From 0 to 10. A sample that ended has STOP as its last word."""
        references, ids = self._references[image][:MOST_REFERENCES], list(map(hashed, samples))
        cider = self._frequencies.cider([*ids, *references], len(ids)).mean(axis=1)
        return cider * np.exp(-self._repeat_penalty * self._repeats(ids, references))

    def _repeats(self, samples: Sequence[Tokens], references: Sequence[Tokens]) -> np.ndarray:
        """The summed IDF of the words that a sample repeats more often than any reference.

        CIDEr-D alone pays for "a crowd of people are standing in a crowd", which has two common
        phrases. IDF spares words such as "a" in any language.
        """
        most: collections.Counter[int] = collections.Counter()
        for reference in references:
            most |= collections.Counter(reference.tolist())
        totals = []
        for tokens in samples:
            words, counts = np.unique(tokens, return_counts=True)
            allowed = [max(most[word], 1) for word in words.tolist()]
            totals.append(np.maximum(counts - allowed, 0) @ self._frequencies.idf(words))
        return np.array(totals)


class Samples(NamedTuple):
    images: Images
    text: PackedCaptions
    reward: Float[Tensor, "images samples"]
    dangling: Bool[Tensor, "images samples"]
    """Whether it ends on a word such as "a"."""


def _pack(samples: Int[Array, "images samples length"], as_lanes: bool) -> PackedCaptions:
    """Each image's samples in a lane each, or else end to end, and then all their padding."""
    images, count, length = samples.shape
    inputs = jnp.roll(samples, 1, axis=2).at[..., 0].set(START)
    caption = jnp.where(samples == PAD, 0, jnp.arange(1, count + 1)[:, None])
    text = inputs, samples, caption, jnp.broadcast_to(jnp.arange(length), samples.shape)
    if as_lanes:
        return PackedCaptions(*text)
    order = jnp.argsort(samples.reshape(images, -1) == PAD, axis=1, stable=True)
    return PackedCaptions(*(jnp.take_along_axis(x.reshape(images, -1), order, 1) for x in text))


def self_critical_loss(architecture: Architecture, config: SelfCriticalConfig) -> Loss:
    """REINFORCE, each sample against the mean reward of the image's other samples.

    The policy is the model at `config.temperature`, without dropout: the samples come from the
    very distribution whose gradient is taken.
    """

    def loss(
        params: Params, batch: Samples, key: PRNGKeyArray, frozen: Params | None = None
    ) -> tuple[Array, Metrics]:
        model = architecture.bind(params | (frozen or {}))
        text, reward = batch.text, jnp.asarray(batch.reward)
        advantage = reward - (reward.sum(axis=1, keepdims=True) - reward) / (config.samples - 1)
        logits = model.decoder(model.encode(batch.images), text, no_dropout).logits
        logits = allowed(logits / config.temperature, jnp.asarray(text.position))
        chosen = pick(logits, text.targets) - jax.nn.logsumexp(logits, axis=-1)
        real = text.targets != PAD
        advantage = pick(jnp.expand_dims(advantage, range(1, real.ndim)), text.caption - 1)
        value = -jnp.where(real, chosen * advantage, 0).sum() / jnp.maximum(real.sum(), 1)

        drawn = jnp.maximum(config.samples * batch.images.mask.any(axis=1).sum(), 1)
        shares = {"reward": 100 * reward.sum(), "dangling_share": batch.dangling.sum()}
        return value, {"tokens": real.sum(), **{name: x / drawn for name, x in shares.items()}}

    return loss


def _sampler(setup: Setup) -> Callable[..., Samples]:
    architecture, mesh, tokenizer = setup.architecture, setup.mesh, setup.data.tokenizer
    config, shapes = setup.config.self_critical, setup.config.train.shapes
    reward = Reward(setup.data.by_image(setup.data.words), config.repeat_penalty)

    @functools.partial(jax.jit, compiler_options=compiler_options())
    @functools.partial(computing_in, architecture.dtype)
    def draw(params: Params, images: Images, seed: Array, step: Array) -> tuple:
        """The samples, their rows, and the most tokens in any host's row."""
        model = architecture.bind(unstacked(jax.lax.with_sharding_constraint(params, mesh.whole)))
        key = jax.random.fold_in(jax.random.wrap_key_data(seed), step)
        start = model.decoder.start(model.encode(images), config.samples, setup.length)
        samples = sample(*start, setup.length, key, config.temperature).tokens
        samples = jnp.where(jnp.any(images.mask, axis=1)[:, None, None], samples, PAD)
        text = _pack(samples, architecture.takes_lanes)
        drawn = samples, text, (text.targets != PAD).sum(axis=-1).max()
        return jax.lax.with_sharding_constraint(drawn, (mesh.by_slot,) * 2 + (mesh.replicated,))

    def complete(params: Params, batch: tuple[Images, np.ndarray], *key: Array) -> Samples:
        """The batch has its images, and the places of this host's among the training images."""
        images, places = batch
        samples, text, needed = draw(params, images, *key)
        own, text = mesh.own_part(samples), jax.tree.map(mesh.own_part, text)
        # Samples leave much of the limit unused, so rows are cut to one of a few widths.
        widths = (-(-2 * text.targets.shape[-1] // (2 + n)) for n in range(shapes))
        width = min(width for width in widths if width >= int(needed))
        text = PackedCaptions(*(x[..., :width] for x in text))
        rewards, dangling = np.zeros(own.shape[:2], np.float32), np.zeros(own.shape[:2], bool)
        for slot, (place, rows) in enumerate(zip(places, own, strict=False)):
            written = list(map(tokenizer.ptb_tokens, rows))
            ended = [w + [STOP] * (END in row) for w, row in zip(written, rows, strict=True)]
            rewards[slot] = reward(place, ended)
            dangling[slot] = [not DANGLING_WORDS.isdisjoint(words[-1:]) for words in written]
        return Samples(images, *mesh.split((text, rewards, dangling)))

    return complete


def self_critical_phase(setup: Setup, params: Params, origin: tuple[int, ...]) -> Phase:
    """`origin` has the steps that led to `params`: a better start makes this another phase."""
    config, mesh, length = setup.config.self_critical, setup.mesh, setup.length
    size = fit_batch("self_critical.batch_images", config.batch_images, len(setup.data.images))
    # One slot for each image, named by its first pair; the step packs its own rows.
    slots = list(np.searchsorted(setup.data.pairs.image, setup.data.images)[:, None])
    plan = Plan(
        setup.data.pairs, [slots], size, [setup.config.seed, SELF_CRITICAL], np.array([length])
    )

    def batch(step: int) -> tuple[tuple[Images, np.ndarray], int]:
        (chosen,), _ = plan[step]
        own, count = mesh.own_slots(chosen, size)
        indices = setup.data.images_of(own)
        images = mesh.split(setup.stored().read(indices, count))
        return (images, np.searchsorted(setup.data.images, indices)), len(chosen)

    rate = warm_up_and_decay(config.learning_rate, 0, config.decay_epochs * plan.steps_per_pass)
    epochs = range(1, config.epochs + 1)
    return Phase(
        name=PhaseId("self-critical", origin),
        spans=[Span(f"Self-critical epoch {n}", n * plan.steps_per_pass) for n in epochs],
        batch=batch,
        params=params,
        loss=self_critical_loss(setup.architecture, config),
        optimiser=make_optimiser(dataclasses.replace(setup.config.train, weight_decay=0.0), rate),
        mesh=mesh,
        seed=setup.seed(SELF_CRITICAL),
        validate=setup.validate,
        patience=config.patience,
        frozen=setup.frozen(),
        complete=_sampler(setup),
    )
