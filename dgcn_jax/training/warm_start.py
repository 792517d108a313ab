"""A run that starts from a trained model: `config.init_from`."""

import dataclasses
import logging

import numpy as np

from dgcn_jax.config.schema import FREE_OF_WEIGHTS, Config
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.seen_images import SeenImages, overlap_warnings, sentence_warnings
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import Params

log = logging.getLogger(__name__)

BY_WORD = ("decoder.words.table", "decoder.words.output.kernel", "decoder.words.bias")
"""The weights that have a row for each word."""


def refuse_misfit(model: TrainedModel, config: Config, dataset: Dataset) -> None:
    same_width = model.feature_width == dataset.feature_width
    same_nodes = not model.config.image_embedding or model.source.embeds == dataset.source.embeds
    if model.features_from.identity != dataset.source.identity or not same_width or not same_nodes:
        raise DgcnError(
            f"{config.init_from} takes features {model.feature_width} wide from "
            f"{model.features_from}, and {dataset.folder} holds features {dataset.feature_width} "
            f"wide from {dataset.source}. Prepare the data with the model's extractor."
        )
    ours = dataclasses.asdict(config.model)
    flags = [
        f"--config.model.{name}={value}"
        for name, value in dataclasses.asdict(model.config).items()
        if value != ours[name] and name not in FREE_OF_WEIGHTS
    ]
    if (model.vocabulary.kind == "subwords") != (config.data.words == "subwords"):
        flags += [f"--config.data.words={'all' if config.data.words == 'subwords' else 'subwords'}"]
    if flags:
        raise DgcnError(
            f"{config.init_from} is another model than this config's. Use the config and preset "
            f"that trained it, or add {' '.join(flags)}"
        )
    if model.config.edges == "flattened" and model.regions != dataset.max_regions:
        raise DgcnError(f"{config.init_from} takes {model.regions} regions, and no other number.")


def warn_of_overlap(model: TrainedModel, dataset: Dataset) -> None:
    who, sentences = "the model of config.init_from", model.sentences()
    for split in ("val", "test"):
        images = overlap_warnings([model.seen], model.source, dataset, split, who)
        for warning in (*images, *sentence_warnings(sentences, dataset, split, who)):
            log.warning(warning)


def seen_by_run(dataset: Dataset, start: TrainedModel | None) -> SeenImages:
    """The images that the run trains on, and those that its ancestors did."""
    own = SeenImages.in_split(dataset, "train")
    if start is None:
        return own
    # The features that a tuned ResNet gives cannot be compared with those from before.
    return own.after(start.seen.without_sketches() if start.tuned else start.seen)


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
    for name in params.keys() & BY_WORD:
        # Around the old words' mean, so that a new word starts about as likely as a rare one.
        new = 0.1 * fresh[name][len(model.vocabulary) :] + params[name].mean(axis=0)
        params[name] = np.concatenate([params[name], new])
    return params
