"""Cross-entropy training: the curriculum's stages (eq. 14), if any, and then whole epochs."""

import bisect
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from dgcn_jax.data.plan import Plan, row_widths
from dgcn_jax.errors import DgcnError
from dgcn_jax.training.cross_entropy import cross_entropy
from dgcn_jax.training.data import fit_batch
from dgcn_jax.training.loop import Phase, Span
from dgcn_jax.training.setup import CROSS_ENTROPY, STAGES, Setup
from dgcn_jax.training.step import make_optimiser, warm_up_and_decay
from dgcn_jax.types import Params
from dgcn_jax.values import PhaseId

MOST_PASSES = 4
"""Over a small data set, in one epoch. More only overfit between two validations."""


def stage_pairs(
    difficulty: Float[np.ndarray, " pairs"], stages: int, schedule: str, random: np.random.Generator
) -> list[Int[np.ndarray, " chosen"]]:
    """Sorts the pairs into M buckets, and gives each stage a fresh 1/M of some of them.

    Stage i draws on the i easiest buckets under `annealing`, and on all under `literal`.
    """
    easiest_first = np.lexsort((random.permutation(len(difficulty)), difficulty))
    shares = [
        np.array_split(random.permutation(bucket), stages)
        for bucket in np.array_split(easiest_first, stages)
    ]
    # A bucket's shares are taken in order from its first stage on, since those of a tiny bucket
    # are empty at the end.
    if schedule == "annealing":
        return [np.concatenate([shares[b][i - b] for b in range(i + 1)]) for i in range(stages)]
    return [np.concatenate([shares[b][i - b] for b in range(stages)]) for i in range(stages)]


def _curriculum_plans(setup: Setup, batch_images: int, difficulty: np.ndarray) -> list[Plan]:
    config, pairs = setup.config, setup.data.pairs
    random = np.random.default_rng([config.seed, STAGES])
    if config.curriculum.shuffled:  # The control: the same stages, in an order that means nothing.
        difficulty = np.random.default_rng([config.seed, STAGES, 0]).permutation(difficulty)
    stages = stage_pairs(difficulty, config.curriculum.folds, config.curriculum.schedule, random)
    sets = [pairs.slots(stage) for stage in stages]
    # The stages share their shapes, and so their compilations.
    widths = row_widths(np.concatenate([pairs.lengths(s) for s in sets]), config.train.shapes)
    return [
        Plan(pairs, [slots], batch_images, [config.seed, STAGES, 1 + number], widths)
        for number, slots in enumerate(sets)
    ]


def supervised_phase(
    setup: Setup, difficulty: Float[np.ndarray, " pairs"] | None, start: Params | None = None
) -> Phase:
    """With no `difficulty`, there is no curriculum."""
    config, pairs, mesh = setup.config, setup.data.pairs, setup.mesh
    size = fit_batch("train.batch_images", config.train.batch_images, len(setup.data.images))
    plans = [] if difficulty is None else _curriculum_plans(setup, size, difficulty)
    starts, spans = [0], []
    for number, plan in enumerate(plans, 1):
        starts.append(starts[-1] + plan.steps_per_pass * config.curriculum.passes)
        spans.append(Span(f"Stage {number} of {len(plans) + 1}", starts[-1], competes=False))
    plans.append(setup.plan([setup.data.all_slots], size, CROSS_ENTROPY, config.train.shapes))
    one_pass, offset = plans[-1].steps_per_pass, starts[-1]
    epoch = one_pass * min(max(round(config.train.min_epoch_steps / one_pass), 1), MOST_PASSES)
    if config.curriculum.within_epochs and config.curriculum.counted_by == "steps":
        offset = 0
    elif config.curriculum.within_epochs:  # A stage's step has about a fifth of the captions.
        seen = config.curriculum.passes * sum(plan.pairs for plan in plans[:-1])
        offset -= round(seen / len(pairs) * one_pass)
    ends = {n: offset + n * epoch for n in range(1, config.train.epochs + 1)}
    spans += [Span(f"Epoch {n}", end) for n, end in ends.items() if end > starts[-1]]
    if not spans[-1].competes:
        raise DgcnError(
            f"The curriculum's stages take {(starts[-1] - offset) / epoch:.1f} epochs, which "
            f"leaves none of config.train.epochs, {config.train.epochs}. Raise that."
        )

    def batch(step: int) -> tuple[Any, int]:
        stage = bisect.bisect(starts, step) - 1
        (slots,), width = plans[stage][step - starts[stage]]
        own = setup.batch(*mesh.own_slots(slots, size), plans[stage].lanes, width)
        return mesh.split(own), len(slots)

    # The decay has its own length, so that adding epochs later changes no step already taken.
    total = config.train.decay_epochs and offset + config.train.decay_epochs * epoch
    rate = warm_up_and_decay(config.train.learning_rate, config.train.warmup_epochs * epoch, total)
    return Phase(
        name=PhaseId("cross-entropy"),
        spans=spans,
        batch=batch,
        params=start or setup.first_params(0),
        loss=cross_entropy(setup.architecture, config.train),
        optimiser=make_optimiser(config.train, rate),
        mesh=mesh,
        seed=setup.seed(CROSS_ENTROPY),
        validate=setup.validate,
        by_loss=config.train.chosen_by == "loss",
        patience=config.train.patience,
        frozen=setup.frozen(),
    )
