"""Self-critical training: sampling, the CIDEr-D reward and the update as one compiled step.

The reward is of the scores' own words. Only the host can find them in subwords, so those are
sampled by a call of their own before the step.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Int, PRNGKeyArray

from dgcn_jax.config.schema import SelfCriticalConfig
from dgcn_jax.data.plan import Plan
from dgcn_jax.decoding.search import allowed, roll_out
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.model import Architecture
from dgcn_jax.records import PhaseId
from dgcn_jax.runtime.mesh import compiler_options, computing_in
from dgcn_jax.runtime.stacking import unstacked
from dgcn_jax.text.vocabulary import DANGLING_WORDS, Vocabulary
from dgcn_jax.training.cross_entropy import pick
from dgcn_jax.training.data import fit_batch
from dgcn_jax.training.phase import Phase, Span
from dgcn_jax.training.phases.reward import Table, build_table, cider_reward
from dgcn_jax.training.setup import SELF_CRITICAL, Setup
from dgcn_jax.training.step import Loss, Metrics, make_optimiser, warm_up_and_decay
from dgcn_jax.types import END, PAD, START, Images, Memory, PackedCaptions, Params, Tensor

REFERENCE_SLACK = 30
"""A reference is cut this far past the longest sample, where CIDEr-D's length term is 4e-6."""
MOST_REFERENCES = 64
"""An image with more captions is rewarded against its first ones."""


class RewardBatch(NamedTuple):
    images: Images
    references: Int[Tensor, "images references length"]
    text: PackedCaptions | None = None
    """The samples. Without them, the step draws samples of whole words."""
    words: Int[Tensor, "images samples length"] | None = None
    """The samples in the references' ids."""


def _sample(
    architecture: Architecture,
    params: Params,
    memory: Memory,
    config: SelfCriticalConfig,
    length: int,
    key: PRNGKeyArray,
) -> Int[Array, "images samples length"]:
    start = architecture.bind(params).decoder.start(memory, config.samples, length)
    samples, _ = roll_out(*start, length, key, config.temperature)
    return jnp.where(memory.mask.any(axis=1)[:, None, None], samples, PAD)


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


def self_critical_loss(
    architecture: Architecture,
    vocabulary: Vocabulary,
    config: SelfCriticalConfig,
    length: int,
) -> Loss:
    """REINFORCE, each sample against the mean reward of the image's other samples.

    The policy is the model at `config.temperature`, without dropout: the samples come from the
    very distribution whose gradient is taken.
    """
    count, temperature = config.samples, config.temperature
    dangling = np.array([i for w, i in vocabulary.ids.items() if w in DANGLING_WORDS], np.int32)

    def loss(
        params: Params, batch: RewardBatch, key: PRNGKeyArray, table: Table
    ) -> tuple[Array, Metrics]:
        model, text = architecture.bind(params), batch.text
        memory = model.encode(batch.images)
        used = memory.mask.any(axis=1)[:, None]
        if text is None:
            words = _sample(architecture, *stop_gradient((params, memory)), config, length, key)
            text = _pack(words, architecture.takes_lanes)
        else:
            words = jnp.asarray(batch.words)
        reward = cider_reward(table, words, jnp.asarray(batch.references))
        advantage = reward - (reward.sum(axis=1, keepdims=True) - reward) / (count - 1)

        logits, real = model.decoder(memory, text, no_dropout).logits, text.targets != PAD
        logits = allowed(logits / temperature, jnp.asarray(text.position))
        chosen = pick(logits, text.targets) - jax.nn.logsumexp(logits, axis=-1)
        advantage = pick(jnp.expand_dims(advantage, range(1, real.ndim)), text.caption - 1)
        value = -jnp.where(real, chosen * advantage, 0).sum() / jnp.maximum(real.sum(), 1)

        last = (words > END).sum(axis=2, keepdims=True) - 1
        last_word = jnp.take_along_axis(words, last, axis=2)[..., 0]
        count_used = jnp.maximum(count * used.sum(), 1)
        metrics = {
            "tokens": real.sum(),
            "reward": 100 * reward.sum(where=used) / count_used,
            "dangling_share": jnp.isin(last_word, dangling).sum(where=used) / count_used,
        }
        return value, metrics

    return loss


def _every_word(setup: Setup) -> Vocabulary:
    """Words that the model lacks get ids of their own, so the reward equals CIDEr-D on the text."""
    own = setup.data.vocabulary.entries if setup.data.vocabulary.kind == "words" else []
    rare = {word for words in setup.data.words for word in words} - set(own)
    return Vocabulary([*own, *sorted(rare)])


def _reference_tokens(setup: Setup, every_word: Vocabulary) -> dict[int, list[np.ndarray]]:
    """Each training image's captions, whole and with END, which is rewarded like a word."""
    references: dict[int, list[np.ndarray]] = {}
    for image, words in zip(setup.data.pairs.image.tolist(), setup.data.words, strict=True):
        references.setdefault(image, []).append(every_word.encode_words(words))
    return references


def _with_samples(setup: Setup, every_word: Vocabulary) -> Callable[..., RewardBatch]:
    architecture, mesh, tokenizer = setup.architecture, setup.mesh, setup.data.vocabulary
    config, shapes = setup.config.self_critical, setup.config.train.shapes

    @functools.partial(jax.jit, compiler_options=compiler_options())
    @functools.partial(computing_in, architecture.dtype)
    def draw(params: Params, images: Images, seed: Array, step: Array) -> tuple:
        """The samples, their rows, and the most tokens in any host's row."""
        whole = unstacked(jax.lax.with_sharding_constraint(params, mesh.whole))
        key = jax.random.fold_in(jax.random.wrap_key_data(seed), step)
        memory = architecture.bind(whole).encode(images)
        samples = _sample(architecture, whole, memory, config, setup.length, key)
        text = _pack(samples, architecture.takes_lanes)
        drawn = samples, text, (text.targets != PAD).sum(axis=-1).max()
        return jax.lax.with_sharding_constraint(drawn, (mesh.by_slot,) * 2 + (mesh.replicated,))

    def as_words(tokens: np.ndarray) -> np.ndarray:
        unseen: dict[str, int] = {}
        ids = [
            every_word.ids.get(word) or unseen.setdefault(word, len(every_word) + len(unseen))
            for word in tokenizer.official(tokens)
        ]
        return np.array(ids + [END] * (END in tokens))

    def complete(params: Params, batch: RewardBatch, seed: Array, step: Array) -> RewardBatch:
        samples, text, needed = draw(params, batch.images, seed, step)
        own, text = mesh.own_part(samples), jax.tree.map(mesh.own_part, text)
        # Subwords leave much of the limit unused, so rows are cut to one of a few widths.
        widths = (-(-2 * text.targets.shape[-1] // (2 + n)) for n in range(shapes))
        width = min(width for width in widths if width >= int(needed))
        text = PackedCaptions(*(x[..., :width] for x in text))
        words = _pad([list(map(as_words, rows)) for rows in own], own.shape)
        return RewardBatch(batch.images, batch.references, *mesh.split((text, words)))

    return complete


def _pad(groups: Sequence[Sequence[np.ndarray]], shape: tuple[int, ...]) -> np.ndarray:
    padded = np.zeros(shape, np.int32)
    for slot, captions in enumerate(groups):
        for number, tokens in enumerate(captions[: shape[1]]):
            padded[slot, number, : len(tokens)] = tokens[: shape[2]]
    return padded


def self_critical_phase(setup: Setup, params: Params, origin: tuple[int, ...]) -> Phase:
    """`origin` has the steps that led to `params`: a better start makes this another phase."""
    config, mesh, length = setup.config.self_critical, setup.mesh, setup.length
    references = _reference_tokens(setup, every_word := _every_word(setup))
    table = mesh.replicate(build_table(references.values()))
    most = min(max(map(len, references.values())), MOST_REFERENCES)
    longest = min(max(map(len, setup.data.words)) + 1, length + REFERENCE_SLACK)

    size = fit_batch("self_critical.batch_images", config.batch_images, len(setup.data.images))
    # One slot for each image, named by its first pair; the step packs its own rows.
    slots = list(np.searchsorted(setup.data.pairs.image, setup.data.images)[:, None])
    plan = Plan(
        setup.data.pairs, [slots], size, [setup.config.seed, SELF_CRITICAL], np.array([length])
    )

    def batch(step: int) -> tuple[RewardBatch, int]:
        (chosen,), _ = plan[step]
        own, count = mesh.own_slots(chosen, size)
        padded = _pad(
            [references[image] for image in setup.data.images_of(own)], (count, most, longest)
        )
        images = setup.stored().read(setup.data.images_of(own), count)
        return mesh.split(RewardBatch(images, padded)), len(chosen)

    rate = warm_up_and_decay(config.learning_rate, 0, config.decay_epochs * plan.steps_per_pass)
    epochs = range(1, config.epochs + 1)
    return Phase(
        name=PhaseId("self-critical", origin),
        spans=[Span(f"Self-critical epoch {n}", n * plan.steps_per_pass) for n in epochs],
        batch=batch,
        params=params,
        loss=self_critical_loss(setup.architecture, every_word, config, length),
        optimiser=make_optimiser(dataclasses.replace(setup.config.train, weight_decay=0.0), rate),
        mesh=mesh,
        seed=setup.seed(SELF_CRITICAL),
        validate=setup.validate,
        patience=config.patience,
        shared=(table,),
        complete=None
        if setup.data.vocabulary.kind == "words"
        else _with_samples(setup, every_word),
    )
