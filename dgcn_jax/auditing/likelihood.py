"""A caption's likelihood with its photo, against that with its decoys."""

import logging
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from tqdm import tqdm

from dgcn_jax.data.batches import pack_text
from dgcn_jax.data.plan import Pairs
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.runtime.mesh import compiler_options, computing_in
from dgcn_jax.training.cross_entropy import pick
from dgcn_jax.training.screening.panel import Fits, Panel
from dgcn_jax.training.setup import Setup
from dgcn_jax.types import PAD, Batch, Params

log = logging.getLogger(__name__)


def by_likelihood(
    setup: Setup, panel: Panel, reviewers: Sequence[Params], rated_by: Int[np.ndarray, " pairs"]
) -> Fits:
    """A photo is encoded once, and its row holds all the captions that are tried on it."""
    generator, size = setup.generator, setup.generator.mesh.slots(setup.config.train.batch_images)
    tokens = [setup.data.vocabulary.encode(text)[: setup.length] for text in panel.captions]
    photo, pair = panel.photos.ravel(), np.tile(np.arange(len(tokens)), len(panel.photos))
    order = np.argsort(photo, kind="stable")
    trials = Pairs(photo[order], [tokens[one] for one in pair[order]])

    def log_probabilities(params: Params, batch: Batch) -> Float[Array, "images tokens"]:
        model = setup.architecture.bind(params)
        logits = model.decoder(model.encode(batch.images), batch.text, no_dropout).logits
        return pick(logits, batch.text.targets) - jax.nn.logsumexp(logits, axis=-1)

    in_full = computing_in(setup.architecture.dtype, log_probabilities)
    compiled, totals = jax.jit(in_full, compiler_options=compiler_options()), np.zeros(len(order))
    for number, params in enumerate(reviewers):
        weights, slots = (
            generator.place(params),
            trials.slots(np.flatnonzero(rated_by[pair[order]] == number)),
        )
        slots.sort(key=lambda slot: trials.lengths([slot])[0])
        parts, hidden = list(chunks(slots, size)), not log.isEnabledFor(logging.INFO)
        for part in tqdm(parts, f"Reviewer {number + 1} reads", unit="batch", disable=hidden):
            width = -(-trials.lengths(part).max() // 48) * 48
            text = pack_text([[trials.tokens[one] for one in slot] for slot in part], size, width)
            images = setup.stored().read(trials.image[[slot[0] for slot in part]], size)
            values = np.asarray(compiled(weights, generator.mesh.split(Batch(images, text))))
            chosen = np.concatenate(part)
            owner = np.repeat(chosen, [len(trials.tokens[one]) for one in chosen])
            np.add.at(totals, order[owner], values[text.targets != PAD])
    totals = totals.reshape(panel.photos.shape)
    return (totals - totals[1:].mean(axis=0)) / list(map(len, tokens))
