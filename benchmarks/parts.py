"""The reviewers' vmap, the graphs' two forms and the extractors."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.against_peer import Figures
from benchmarks.setups import set_up
from benchmarks.timing import Task, race, stepping
from dgcn_jax.data.store import Dataset
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.pretrained.specs import choose_spec
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.training.phases.cross_review import assign_folds, reviewers_phase
from dgcn_jax.training.phases.supervised import supervised_phase
from dgcn_jax.training.setup import Setup

PEERS = {
    "siglip": ("SiglipVisionModel", "SiglipImageProcessorPil", 24),
    "resnet50": ("ResNetModel", "ConvNextImageProcessorPil", 8),
    "detr": ("DetrForObjectDetection", "DetrImageProcessorPil", 1),
}
"""The classes in `transformers`, and the photos in a round."""


def _small(dataset: Dataset, **fields: Any) -> Setup:
    return set_up("dual_gcn:small", dataset, fields)


def reviewers(dataset: Dataset, rounds: int) -> Figures:
    """One step of the `small` preset's eight reviewers: under one vmap, and one after another."""
    setup = _small(dataset)
    stack = reviewers_phase(setup, assign_folds(setup), range(8))
    batch = stack.batch(0)[0]
    start, seed, own = jax.tree.map(lambda x: x[0], (stack.params, stack.seed, batch))
    alone = dataclasses.replace(stack, mesh=setup.mesh, params=start, seed=seed)
    tasks = {
        "8 reviewers, vmap": stepping(stack, [batch]),
        "in turn": stepping(alone, [setup.mesh.split(own)] * 8),
    }
    together, in_turn = race(tasks, rounds).values()
    return {"vmap_ratio": in_turn.seconds / together.seconds}


def graph_forms(dataset: Dataset, rounds: int) -> Figures:
    """A training step of each `small` model with Jraph's message passing, over the dense form's."""
    figures = {}
    for name in ("dual_gcn", "context_attention"):
        tasks = {}
        for form in ("dense", "message_passing"):
            setup = set_up(f"{name}:small", dataset, {"model.graph_form": form})
            phase = supervised_phase(setup, None)
            tasks[f"{name}, {form}"] = stepping(phase, [phase.batch(0)[0]])
        dense, passing = race(tasks, rounds).values()
        figures[f"{name}_message_passing_time"] = passing.seconds / dense.seconds
    return figures


def _their_network(name: str, weights: str) -> Any:
    if name.startswith("Detr"):  # Its checkpoint needs timm, so this is its shape, at random.
        backbone = transformers.ResNetConfig(out_features=["stage4"])
        return getattr(transformers, name)(transformers.DetrConfig(backbone_config=backbone))
    return getattr(transformers, name).from_pretrained(weights)


def _their_extraction(model: Any, processor: Any, photos: list[Image.Image]) -> None:
    with torch.no_grad():
        for batch in chunks(photos, 64 if model.device.type == "cuda" else 8):
            model(**processor(batch, return_tensors="pt").to(model.device)).last_hidden_state.cpu()


def _our_extraction(extractor: Extractor, photos: list[Image.Image]) -> None:
    list(extractor.extract(("", photo) for photo in photos))


def extractors(names: Sequence[str], rounds: int) -> Figures:
    """From decoded photos of 640 x 480, beside `transformers` in float32.

    For `siglip`, ours is the form that `dgcn prepare` takes on this machine.
    """
    pixels = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    figures, device = {}, "cuda" if jax.default_backend() == "gpu" else "cpu"
    for name in names:
        network, processor, count = PEERS[name]
        count *= 16 if device == "cuda" else 1
        spec = choose_spec(None, None if name == "siglip" else name)
        photos = [Image.fromarray(pixels)] * count
        model = _their_network(network, spec.weights).eval().to(device)
        theirs = model, getattr(transformers, processor).from_pretrained(spec.weights), photos
        tasks: dict[str, Task] = {
            spec.name: functools.partial(_our_extraction, Extractor(spec), photos),
            "transformers": functools.partial(_their_extraction, *theirs),
        }
        ours, peer = race(tasks, rounds).values()
        figures[f"{name}_photos_per_second"] = count / ours.seconds
        figures[f"{name}_ratio"] = peer.seconds / ours.seconds
    return figures
