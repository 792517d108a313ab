"""Captioning from files and LoRA fine-tuning, beside `transformers` and PEFT, with the scores."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

import dgcn_jax
from benchmarks.against_peer import Figures
from benchmarks.pretrained_peer import PretrainedPeer
from benchmarks.setups import set_up
from benchmarks.timing import around, race
from dgcn_jax.data.scenes import make_scene
from dgcn_jax.data.store import Dataset
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.runtime import bfloat16
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.storage.files import write_csv
from dgcn_jax.training.phases.supervised import supervised_phase
from dgcn_jax.types import PAD

PHOTOS, EPOCHS = 100, 2
LORA_ALONE = {
    "model.object_input": "features",
    "model.image_input": "none",
    "train.epochs": EPOCHS,
    "train.shapes": 2,
    "train.validation_images": 0,
}


def scenes_as_photos(folder: Path) -> Dataset:
    """For timing with no data at hand."""
    rows = [["image", "caption", "split"]]
    for number in range(2 * PHOTOS):
        scene, split = make_scene(number), "train" if number < PHOTOS else "val"
        scene.picture.save(folder / f"{number}.jpg")
        rows += [[f"{number}.jpg", text, split] for text in scene.captions]
    write_csv(folder / "captions.csv", rows)
    dgcn_jax.prepare(captions=folder / "captions.csv", images=folder, out=folder / "scenes")
    return Dataset(folder / "scenes")


class PretrainedContest:
    """A short race finds the peer's best form. Then each side does the whole job, compiled."""

    def __init__(self, dataset: Dataset, compile_peer: bool, base: str | None = None) -> None:
        self._dataset, self._name, self._base = dataset, base, PretrainedModel.named(base)
        self._on_gpu = jax.default_backend() == "gpu"
        forms = itertools.product(("sdpa", "eager"), {False, compile_peer})
        device = "cuda" if self._on_gpu else "cpu"
        self._peers = {
            f"peer, {attention} attention{', compiled' * compiled}": PretrainedPeer(
                self._base, device, compiled, bfloat16.on_device(), attention
            )
            for attention, compiled in forms
        }
        self._held_out = dataset.split("val")[:PHOTOS]
        self._scorer = Scorer([dataset.examples[index].captions for index in self._held_out])

    def _fastest(self, task: Callable[[PretrainedPeer], object]) -> PretrainedPeer:
        timings = race({name: functools.partial(task, x) for name, x in self._peers.items()}, 2)
        return self._peers[min(timings, key=lambda name: timings[name].seconds)]

    def _figures(self, name: str, photos: int, *sides: tuple[Sequence[str], float]) -> Figures:
        figures = {f"pretrained_{name}_ratio": sides[1][1] / sides[0][1]}
        for side, (captions, seconds) in zip(("", "_peer"), sides, strict=True):
            figures[f"pretrained_{name}{side}_photos_per_second"] = photos / seconds
            figures[f"pretrained_{name}{side}_cider"] = self._scorer.cider(captions)
        return figures

    def captioning(self) -> Figures:
        """It comes before `training`, which gives the peer its LoRA weights."""
        photos = list(map(self._dataset.photo, self._held_out))
        ours = dgcn_jax.Captioner.load(base=self._name)
        ours.caption_all(photos if self._on_gpu else photos[: 16 + len(photos) % 16])
        peer = self._fastest(lambda peer: peer.visual_tokens(photos[:4]))
        batch = PHOTOS if self._on_gpu else 25
        peer.caption(photos if self._on_gpu else photos[:2], batch)
        sides = around(lambda: ours.caption_all(photos), lambda: peer.caption(photos, batch))
        return self._figures("caption", len(photos), *sides)

    def training(self) -> Figures:
        """From cached visual tokens. Both sides take ours, and the same batches in one order."""
        fields = LORA_ALONE | {"base": self._name or ""}
        setup = set_up("dual_gcn:pretrained", self._dataset, fields)
        phase, config = supervised_phase(setup, None), setup.config
        batches, counts = zip(*map(phase.batch, range(phase.spans[-1].end)), strict=True)
        theirs = [
            (batch, torch.tensor(np.asarray(batch.images.features[:count])))
            for batch, count in zip(batches, counts, strict=True)
        ]

        def train(batches: Sequence[Any]) -> Any:
            state = phase.mesh.place(phase.first_state())
            for step, batch in enumerate(batches):
                state, _ = phase.step(state, batch, step)
            return jax.device_get(state.params)

        train(list({batch.text.targets.shape: batch for batch in batches}.values()))
        rates = [float(phase.optimiser.rate(step)) for step in range(len(batches))]
        peer = self._fastest(lambda peer: peer.train(theirs[:3], config, rates.__getitem__))
        (params, seconds), (_, peer_seconds) = around(
            lambda: train(batches), lambda: peer.train(theirs, config, rates.__getitem__)
        )

        generator, tokenizer = setup.generator, self._base.tokenizer
        weights, search = generator.place(params), config.decode
        found = (
            generator.beams([(weights, x)], None, setup.length, search.beam, search.length_penalty)
            for x in setup.batches_to_decode(self._held_out)
        )
        rows = (best.tokens for best, *_ in itertools.chain(*found))
        ours = [tokenizer.text(row[row != PAD]) for row in rows]
        tokens = [setup.data.features[index].features for index in self._held_out]
        with torch.compiler.set_stance("force_eager"):
            written = [peer.search(torch.tensor(np.array(x))) for x in chunks(tokens, 25)]
        sides = (ours, seconds), ([*itertools.chain(*written)], peer_seconds)
        return self._figures("train", sum(counts), *sides)
