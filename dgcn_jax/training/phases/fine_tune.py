"""Paper 2's second stage: the captioner and its ResNet, trained together from the photos."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.tunable import PREFIX, TunableResNet
from dgcn_jax.runtime.mesh import computing_in
from dgcn_jax.saved.export import weights_digest
from dgcn_jax.training.cross_entropy import cross_entropy
from dgcn_jax.training.data import fit_batch
from dgcn_jax.training.loop import Outcome, Phase, Span
from dgcn_jax.training.setup import FINE_TUNE, Setup, Validated
from dgcn_jax.training.step import Metrics, Optimiser, averaging, make_optimiser, scaled_rate
from dgcn_jax.types import Batch, Images, Params
from dgcn_jax.values import PhaseId


def load_resnet(setup: Setup) -> TunableResNet:
    spec = setup.data.dataset.source.extractor
    assert spec, "check_against_data has refused any other source"
    try:
        return TunableResNet(spec)
    except DgcnError as error:
        raise DgcnError(
            f"Fine-tuning needs {spec.weights}, which extracted the data. {error.args[0]}",
            "Make it available here, or set `config.fine_tune.epochs=0`.",
        ) from None


def _optimiser(setup: Setup, epoch: int) -> Optimiser:
    config, train = setup.config.fine_tune, setup.config.train
    rate = optax.exponential_decay(
        config.learning_rate, config.decay_epochs * epoch, config.decay, staircase=True
    )
    slower = scaled_rate(PREFIX, config.cnn_learning_rate / config.learning_rate)
    # The average is of the steps as they are taken, so it comes last.
    plain = make_optimiser(dataclasses.replace(train, average_weights=False), rate).transform
    return Optimiser(rate, optax.chain(plain, slower, *[averaging()] * train.average_weights))


def fine_tune_phase(setup: Setup, resnet: TunableResNet, start: Outcome) -> Phase:
    """Its batches hold pixels where others hold features, and no stored feature is read."""
    config, dataset, mesh = setup.config.fine_tune, setup.data.dataset, setup.mesh
    size = fit_batch("fine_tune.batch_images", config.batch_images, len(setup.data.images))
    # One width, since compiling a ResNet's gradient costs more than any padding of the text.
    plan = setup.plan([setup.data.all_slots], size, FINE_TUNE, shapes=1)
    on_features = cross_entropy(setup.architecture, setup.config.train)

    def photos(indices: np.ndarray, slots: int) -> Images:
        examples = [(dataset.photo(index), dataset.examples[index].size) for index in indices]
        return resnet.images(examples, slots)

    stored = dataclasses.replace(setup.stored(), regions=photos)

    def seen(params: Params, images: Images) -> Images:
        features = resnet.features(params, images.features, setup.architecture.dtype)
        embedding = None if images.embedding is None else features.mean(axis=1)
        return images._replace(features=features, embedding=embedding)

    def batch(step: int) -> tuple[Any, int]:
        (slots,), width = plan[step]
        own = setup.batch(*mesh.own_slots(slots, size), plan.lanes, width, stored)
        return mesh.split(own), len(slots)

    def loss(params: Params, batch: Batch, key: PRNGKeyArray, _: Params) -> tuple[Array, Metrics]:
        return on_features(params, batch._replace(images=seen(params, batch.images)), key)

    local, compiled = setup.generator.mesh, jax.jit(computing_in(setup.architecture.dtype, seen))

    def validate(params: Params) -> Validated | None:
        weights = local.replicate(params)

        def batches(indices: np.ndarray) -> Any:
            return (compiled(weights, images) for images in stored.batches(indices, local, size))

        return setup.validation(weights, batches)

    epochs = range(1, config.epochs + 1)
    return Phase(
        name=PhaseId("fine-tuning", (start.progress.best_step,)),
        spans=[Span(f"Fine-tuning epoch {n}", n * plan.steps_per_pass) for n in epochs],
        batch=batch,
        params=start.params | resnet.params,
        loss=loss,
        optimiser=_optimiser(setup, plan.steps_per_pass),
        mesh=mesh,
        seed=setup.seed(FINE_TUNE),
        validate=validate,
        patience=config.patience,
    )


def set_resnet_apart(resnet: TunableResNet, params: Params, parent: Path) -> tuple[Params, Path]:
    """The captioner's own weights, and a checkpoint of the ResNet that is named by its content."""
    folder = parent / f"resnet-{weights_digest({name: params[name] for name in resnet.params})}"
    resnet.save(params, folder)
    return {name: array for name, array in params.items() if name not in resnet.params}, folder
