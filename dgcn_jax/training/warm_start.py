"""A run that starts from a trained model: `config.init_from`."""

import dataclasses
import logging

import numpy as np

from dgcn_jax.config.schema import FREE_OF_WEIGHTS, Config
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.training_record import UNKNOWN_VAL, overlap_warnings
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import Params

log = logging.getLogger(__name__)


def refuse_misfit(model: TrainedModel, config: Config, dataset: Dataset) -> None:
    # The bank's vectors are as wide as the features of the data that the model learned from.
    same_width = model.bank.vectors.shape[1] == dataset.feature_width
    same_nodes = not model.config.image_embedding or model.source.embeds == dataset.source.embeds
    fits = all(same_width and x.matches(dataset.source) for x in model.prepared_features.values())
    if not (fits and same_nodes):
        raise DgcnError(
            f"{config.init_from} takes features {model.feature_width} wide from "
            f"{model.features_from}, and {dataset.folder} holds features {dataset.feature_width} "
            f"wide from {dataset.source}. Prepare the data with the model's extractor."
        )
    ours = dataclasses.asdict(config.model)
    flags = [
        f"`config.model.{name}={value}`"
        for name, value in dataclasses.asdict(model.config).items()
        if value != ours.get(name) and name not in FREE_OF_WEIGHTS
    ]
    same_tokens = (model.tokenizer.kind == "subwords") == (config.data.words == "subwords")
    if not (same_tokens or model.tokenizer.is_pretrained):
        flags += [f"`config.data.words={'all' if config.data.words == 'subwords' else 'subwords'}`"]
    if flags:
        raise DgcnError(
            f"{config.init_from} is another model than this config's. Use the config and preset "
            f"that trained it, or add {' '.join(flags)}"
        )
    regions = model.definition.sizes.regions
    if model.config.edges == "flattened" and regions != dataset.max_regions:
        raise DgcnError(f"{config.init_from} takes {regions} regions, and no other number.")


def warn_of_overlap(model: TrainedModel, dataset: Dataset) -> None:
    who = "the model of `config.init_from`"
    for split in ("val", "test"):
        for warning in overlap_warnings([model.record], model.source, dataset, split, who):
            log.warning(warning)
    if model.learned_val and not model.record and len(dataset.split("val")):
        log.warning(f"The model of `config.init_from` {UNKNOWN_VAL}")


def extended(old: Tokenizer, new: Tokenizer) -> Tokenizer:
    """Old tokens keep their ids, and so their weights."""
    known = set(old.entries)
    added = [entry for entry in new.entries if entry not in known]
    log.info(
        f"The starting model's {len(known):,} {old.kind} are kept, and {len(added):,} are added."
    )
    return old.extended(added)


def carry_over(model: TrainedModel, fresh: Params) -> Params:
    """The model's weights, with `fresh` ones for the words that it did not know."""
    params = dict(model.params)
    if "photo_gate.gain" in params and not params["photo_gate.gain"].any():
        # It has seen no photo, so its scales are of none.
        params |= {name: x for name, x in fresh.items() if name.startswith(("feature_", "node_"))}
    for name in (name for name in params if params[name].shape != fresh[name].shape):
        # Around the old words' mean, so that a new word starts about as likely as a rare one.
        new = 0.1 * fresh[name][len(model.tokenizer) :] + params[name].mean(axis=0)
        params[name] = np.concatenate([params[name], new])
    return params
