"""Captioning from files and LoRA fine-tuning, beside `transformers`, PEFT and llama.cpp."""

import dataclasses
import functools
import gc
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

import dgcn_jax
from benchmarks import llama_peer, service
from benchmarks.peer_forms import Form, fastest, float_precisions, int8_precisions
from benchmarks.pretrained_peer import Example, PretrainedPeer
from benchmarks.setups import set_up
from benchmarks.timing import timed
from dgcn_jax.config.schema import Config, DecodeConfig, flat
from dgcn_jax.data.batches import pack_text
from dgcn_jax.data.scenes import make_scene
from dgcn_jax.data.store import Dataset
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.storage.files import write_csv
from dgcn_jax.training.phases.supervised import supervised_phase

Figures = dict[str, float | str]
ONE_EPOCH = {"train.epochs": 1, "train.validation_images": 1}
NO_SHORTCUTS = {"train.region_dropout": 0.0, "model.prompt_gradient": True}
"""With these, our training step computes all that the peer's does."""
PHOTOS_PER_STEP = 6
"""Training takes a step for so many photos to caption."""
PEER_BATCH, RACE_PHOTOS, RACE_TOKENS = 48, 4, 6
MOST_DIVERGENCE = 0.2
"""Nats a token, from the peer's float32. A form with more would write other captions."""


class Side(NamedTuple):
    captions: Sequence[str]
    seconds: float


class Training(NamedTuple):
    """What ours did, for the peer to do too."""

    model: TrainedModel
    config: Config
    batches: list[Example]
    rates: list[float]
    seconds: float


def scenes_as_photos(folder: Path, photos: int) -> Dataset:
    """For timing with no data at hand."""
    rows = [["image", "caption", "split"]]
    for number in range(2 * photos):
        scene, split = make_scene(number), "train" if number < photos else "val"
        scene.picture.save(folder / f"{number}.jpg")
        rows += [[f"{number}.jpg", text, split] for text in scene.captions]
    write_csv(folder / "captions.csv", rows)
    dgcn_jax.prepare(captions=folder / "captions.csv", images=folder, out=folder / "scenes")
    return Dataset(folder / "scenes")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _clocked(name: str, task: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    gc.collect()
    result, seconds = timed(task, *arguments)
    _say(f"{name}: {seconds:.1f} s")
    return result, seconds


class PretrainedContest:
    """Short races find each peer's best form. Each side then does the whole job once, warm."""

    def __init__(
        self, dataset: Dataset, photos: int, compile_peer: bool, base: str | None = None
    ) -> None:
        self._dataset, self._name, self._base = dataset, base, PretrainedModel.named(base)
        self._on_gpu, self._compiles = jax.default_backend() == "gpu", compile_peer
        held_out = dataset.split("val")[:photos]
        if len(held_out) < photos:
            sys.exit(f"The data has only {len(held_out)} validation photos. Lower --photos.")
        self._photos = list(map(dataset.photo, held_out))
        self._references = [dataset.examples[index].captions for index in held_out]
        self._scorer = Scorer(self._references)

    def run(self, scratch: Path, llama_cpp: Path | None) -> Figures:
        """In an order that keeps few models in memory at once. Ours is saved into `scratch`."""
        figures = self._first_caption()
        llama = self._llama_cpp(llama_cpp, figures)
        ours, greedy = self._ours_as_published()
        training = exact = self._our_training({})
        if any(flat(training.config)[field] != x for field, x in NO_SHORTCUTS.items()):
            exact = self._our_training(NO_SHORTCUTS)
        training.model.save(scratch)
        tuned = self._ours(
            "fine-tuned", dgcn_jax.Captioner.load(scratch, base=self._name), training.model.decode
        )
        if llama:
            figures |= self._side("llama_cpp", llama)
            figures["llama_cpp_ratio"] = llama.seconds / ours.seconds
            figures["llama_cpp_equal_work_ratio"] = llama.seconds / greedy.seconds

        peer = PretrainedPeer(self._base, "cuda" if self._on_gpu else "cpu")
        tower, language = self._best_forms(peer)
        tokens, seeing = _clocked("Peer, the tower", tower[1].visual_tokens, self._photos)

        def theirs(name: str, own: PretrainedPeer, search: DecodeConfig, most: int) -> Side:
            """The tower's work is the same before any search, so it is timed once."""
            own.search(tokens[:2], search, 2)
            parts = tokens.split(len(tokens) if self._on_gpu else PEER_BATCH)
            found, seconds = _clocked(
                f"Peer, {name}", lambda: [x for one in parts for x in own.search(one, search, most)]
            )
            return Side(found, seeing + seconds)

        search, most = self._base.family.search, self._base.family.limit.tokens
        side = theirs("its search", language[1], search, most)
        figures |= self._pair("pretrained_caption", ours, side)
        side = theirs("greedy", language[1], dataclasses.replace(search, beam=1), most)
        figures |= self._pair("pretrained_caption_equal_work", greedy, side)

        form, trained, seconds = self._peers_training(peer, training)
        model, merged = training.model, trained.with_language(language[0])
        side = theirs("fine-tuned", merged, model.decode, model.limit.tokens)
        photos = sum(len(batch[1]) for batch in training.batches)
        return (
            figures
            | self._pair("finetuned_caption", tuned, side)
            | {
                "pretrained_train_ratio": seconds / training.seconds,
                "pretrained_train_equal_work_ratio": seconds / exact.seconds,
                "pretrained_train_photos_per_second": photos / training.seconds,
                "pretrained_train_peer_photos_per_second": photos / seconds,
                "peer_tower_form": str(tower[0]),
                "peer_search_form": str(language[0]),
                "peer_train_form": str(form),
            }
        )

    def _side(self, name: str, side: Side) -> Figures:
        return {
            f"{name}_photos_per_second": len(side.captions) / side.seconds,
            f"{name}_cider": self._scorer.cider(side.captions),
            f"{name}_words": statistics.fmean(len(one.split()) for one in side.captions),
        }

    def _pair(self, name: str, ours: Side, theirs: Side) -> Figures:
        ratio: Figures = {f"{name}_ratio": theirs.seconds / ours.seconds}
        return ratio | self._side(name, ours) | self._side(f"{name}_peer", theirs)

    def _first_caption(self) -> Figures:
        """Each side's first process only warms the caches."""
        figures: Figures = {}
        for side, code in ("", service.OURS), ("_peer", service.PLAIN_SCRIPT):
            for _ in range(2):
                seconds = service.first_caption_seconds(self._photos[0], code, self._name)
            _say(f"First caption{side}: {seconds:.1f} s")
            figures[f"first_caption{side}_seconds"] = seconds
        return figures

    def _llama_cpp(self, folder: Path | None, figures: Figures) -> Side | None:
        """Notes its form in `figures`, or why it is left out."""
        if self._on_gpu:
            figures["llama_cpp_left_out"] = "It is built for the CPU, and ours runs on a GPU."
        elif folder is None:
            figures["llama_cpp_left_out"] = "Run build_llama_cpp.py DIR, and give --llama-cpp DIR."
        elif file := llama_peer.missing_file(folder):
            figures["llama_cpp_left_out"] = f"There is no {file}. Run build_llama_cpp.py again."
        else:
            form = llama_peer.fastest_form(folder, self._base, self._photos[:1])
            figures["llama_cpp_form"] = str(form)
            with llama_peer.serving(folder, self._base, form) as peer:
                peer.caption(self._photos[-1:])
                return Side(*_clocked("llama.cpp", peer.caption, self._photos))
        _say(f"llama.cpp is left out. {figures['llama_cpp_left_out']}")
        return None

    def _ours(self, name: str, captioner: dgcn_jax.Captioner, search: DecodeConfig) -> Side:
        """It first compiles for a whole batch, and for what is left over."""
        photos, batch = self._photos, search.batch_images
        captioner.caption_all(photos if self._on_gpu else photos[: batch + len(photos) % batch])
        return Side(*_clocked(f"Ours, {name}", captioner.caption_all, photos))

    def _ours_as_published(self) -> tuple[Side, Side]:
        captioner, search = dgcn_jax.Captioner.load(base=self._name), self._base.family.search
        return (
            self._ours("by default", captioner, search),
            self._ours("greedy", captioner.using(beam=1), search),
        )

    def _our_training(self, changes: dict[str, Any]) -> Training:
        """The first steps of an epoch, from cached visual tokens."""
        fields = ONE_EPOCH | changes | {"base": self._name or ""}
        setup = set_up("dual_gcn:pretrained", self._dataset, fields)
        phase = supervised_phase(setup, None)
        steps = range(min(max(len(self._photos) // PHOTOS_PER_STEP, 2), phase.spans[-1].end))
        batches, counts = zip(*map(phase.batch, steps), strict=True)

        def train(batches: Sequence[Any]) -> Any:
            state = phase.mesh.place(phase.first_state())
            for step, batch in enumerate(batches):
                state, _ = phase.step(state, batch, step)
            return phase.mesh.fetch(state.model)

        train(list({batch.text.targets.shape: batch for batch in batches}.values()))
        params, seconds = _clocked(f"Ours, training{' in full' * bool(changes)}", train, batches)
        model = dataclasses.replace(
            TrainedModel.zero_shot(self._base),
            definition=self._base.with_config(setup.config.model),
            decode=setup.decode,
            limit=setup.data.limit,
            phase="cross-entropy",
            params=params,
            grounding=setup.grounding,
        )
        examples = [
            (batch.text, torch.tensor(np.asarray(batch.images.features[:count], np.float32)))
            for batch, count in zip(batches, counts, strict=True)
        ]
        rates = [float(phase.optimiser.rate(step)) for step in steps]
        return Training(model, setup.config, examples, rates, seconds)

    def _best_forms(self, exact: PretrainedPeer) -> list[tuple[Form, PretrainedPeer]]:
        """The tower's, and then the language model's."""
        photo, search = self._photos[:1], self._base.family.search
        captions = list(map(self._base.tokenizer.encode, self._references[0]))
        text = pack_text([captions], 1, sum(map(len, captions)))
        tokens = exact.visual_tokens(photo)

        @torch.no_grad()
        def log_probabilities(peer: PretrainedPeer, tokens: torch.Tensor) -> torch.Tensor:
            return peer.logits(text, tokens)[0].log_softmax(-1)

        def is_near(found: torch.Tensor) -> bool:
            return float((wanted.exp() * (wanted - found)).sum(-1).mean()) <= MOST_DIVERGENCE

        wanted = log_probabilities(exact, tokens)
        precisions = float_precisions() + ([] if self._on_gpu else int8_precisions(self._compiles))
        best = functools.partial(fastest, precisions=precisions, can_compile=self._compiles)
        _say("The peer's tower:")
        tower = best(
            exact.with_tower,
            lambda peer: peer.visual_tokens(self._photos if self._on_gpu else photo),
            is_sound=lambda peer: is_near(log_probabilities(exact, peer.visual_tokens(photo))),
        )
        _say("The peer's search:")
        several = tokens.repeat(len(self._photos) if self._on_gpu else RACE_PHOTOS, 1, 1)
        language = best(
            exact.with_language,
            lambda peer: peer.search(several, search, RACE_TOKENS, RACE_TOKENS),
            is_sound=lambda peer: is_near(log_probabilities(peer, tokens)),
        )
        return [tower, language]

    def _peers_training(
        self, exact: PretrainedPeer, ours: Training
    ) -> tuple[Form, PretrainedPeer, float]:
        """On our batches. It leaves its LoRA merged."""
        _say("The peer's training:")
        text, tokens = ours.batches[0]
        form, peer = fastest(
            lambda form: exact.with_lora(form, ours.config.model.adapter_rank),
            lambda peer: peer.train([(text, tokens[:2])], ours.config, ours.rates),
            float_precisions(),
            self._compiles,
        )
        peer.train(ours.batches[:1], ours.config, ours.rates)
        _, seconds = _clocked("Peer, training", peer.train, ours.batches, ours.config, ours.rates)
        peer.merge_lora()
        return form, peer, seconds
