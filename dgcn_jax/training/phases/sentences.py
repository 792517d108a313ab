"""Learning the language before any photo: each sentence is written from its neighbours.

The idea of a noised embedding is CapDec's (Nukrai et al., 2022). What the decoder reads here is, as
for a photo, a mean of sentences, so it never has to cross from text's vectors to images'.
"""

from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dgcn_jax.data.batches import pack_text
from dgcn_jax.data.plan import Pairs, Plan, row_widths
from dgcn_jax.models.dropout import dropout
from dgcn_jax.models.scratch import EncoderDecoder
from dgcn_jax.training.cross_entropy import token_loss
from dgcn_jax.training.data import fit_batch
from dgcn_jax.training.loop import Phase, Span
from dgcn_jax.training.setup import SENTENCES, Setup
from dgcn_jax.training.step import Metrics, make_optimiser, warm_up_and_decay
from dgcn_jax.types import PackedCaptions, Params, Tensor
from dgcn_jax.values import PhaseId

WARMUP_SHARE, SHAPES = 0.05, 2


class _Batch(NamedTuple):
    retrieved_mean: Float[Tensor, "sentences feature"]
    text: PackedCaptions


def sentence_phase(setup: Setup, start: Params) -> Phase:
    """It trains only the decoder and the text encoder, and gives only their weights."""
    config, data, mesh = setup.config, setup.data, setup.mesh
    bank, table, own = setup.bank.sentences, data.new_sentences, config.sentences
    assert bank is not None and table is not None
    pairs = Pairs(np.arange(len(table.texts)), data.sentence_tokens)
    slots, size = list(pairs.image[:, None]), fit_batch("sentences.batch", own.batch, len(pairs))
    widths = row_widths(pairs.lengths(slots), SHAPES)
    plan = Plan(pairs, [slots], size, [config.seed, SENTENCES], widths)
    steps = own.epochs * plan.steps_per_pass

    def batch(step: int) -> tuple[Any, int]:
        (chosen,), width = plan[step]
        rows, random = (
            np.concatenate(chosen),
            np.random.default_rng([config.seed, SENTENCES, 0, step]),
        )
        weights = random.dirichlet(np.ones(table.nearest.shape[1]), len(rows))
        share = random.uniform(0, own.own_share, (len(rows), 1))
        mixed = (
            np.hstack([rows[:, None], table.nearest[rows]]),
            np.hstack([share, (1 - share) * weights]),
        )
        retrieved_mean = bank.retrieved_mean(*mixed) + own.noise * random.standard_normal(
            (len(rows), bank.vectors.shape[1]), np.float32
        )
        here, count = mesh.own_slots(range(len(rows)), size)
        text = pack_text([[pairs.tokens[rows[n]]] for n in here], count, width)
        padded = np.pad(retrieved_mean[list(here)], [(0, count - len(here)), (0, 0)])
        return mesh.split(_Batch(padded, text)), len(rows)

    trained = {name: x for name, x in start.items() if name.startswith(("decoder.", "gist."))}

    def loss(params: Params, batch: _Batch, key: PRNGKeyArray, _: Params) -> tuple[Array, Metrics]:
        model = cast(EncoderDecoder, setup.architecture.bind(start | params))
        drop = dropout(config.model.dropout, key)
        drop_input = dropout(config.train.feature_dropout, jax.random.fold_in(key, 2))
        logits = model.decoder(
            model.encode_text(batch.retrieved_mean, drop, drop_input), batch.text, drop
        ).logits
        return token_loss(logits, batch.text.targets, config.train.label_smoothing)

    rate = warm_up_and_decay(own.learning_rate, WARMUP_SHARE * steps, steps)
    return Phase(
        name=PhaseId("sentences"),
        spans=[Span("Sentences", steps)],
        batch=batch,
        params=trained,
        loss=loss,
        optimiser=make_optimiser(config.train, rate),
        mesh=mesh,
        seed=setup.seed(SENTENCES),
        validate=lambda params: setup.validate(start | params),
    )
