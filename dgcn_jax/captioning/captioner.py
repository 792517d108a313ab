"""A trained model, or an ensemble of them, that captions images which it has never seen."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from dgcn_jax.captioning.checking import Checker
from dgcn_jax.captioning.description import Caption, Description, check_count
from dgcn_jax.data.batches import Lookup
from dgcn_jax.data.source import Source
from dgcn_jax.decoding import editing
from dgcn_jax.decoding.generator import Generator, Inputs
from dgcn_jax.decoding.inventions import without_inventions
from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.decoding.reranking import Choice, Reranker
from dgcn_jax.decoding.rules import Rules
from dgcn_jax.errors import DgcnError
from dgcn_jax.models.model import Architecture
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.runtime.memory import must_shard
from dgcn_jax.runtime.mesh import compute_type
from dgcn_jax.saved.export import TrainedModel, weights_digest
from dgcn_jax.saved.training_record import TrainingRecord
from dgcn_jax.storage.checksums import json_digest
from dgcn_jax.text.facts import fact_room
from dgcn_jax.text.names import omitted
from dgcn_jax.types import Params
from dgcn_jax.values import Objects, Regions

log = logging.getLogger(__name__)

Key = TypeVar("Key")


def _generator(models: Sequence[TrainedModel], known: Generator | None) -> Generator:
    wanted = [(model.config, model.definition.sizes) for model in models]
    if known and wanted == [(one.config, one.sizes) for one in known.architectures]:
        return known
    architectures = [Architecture(one.definition, compute_type(one.precision)) for one in models]
    if known:
        return Generator(architectures, known.mesh.config.shard_weights)
    return Generator(architectures, must_shard(sum(one.frozen_bytes for one in architectures)))


def _refuse_misfits(models: Sequence[TrainedModel], folders: Sequence[str | Path]) -> None:
    first = models[0]
    for model, folder in zip(models[1:], folders[1:], strict=True):
        kinds = {(x.source.embeds, x.feature_width, x.definition.detector) for x in (first, model)}
        if len(kinds) > 1 or not first.features_from.matches(model.features_from):
            ours, theirs = (
                " and ".join(dict.fromkeys(map(str, one.definition.features.values())))
                for one in (first, model)
            )
            raise DgcnError(
                f"{folders[0]} takes features from {ours}, and {folder} from {theirs}. "
                "An ensemble's models must take the same."
            )
        if model.tokenizer.entries != first.tokenizer.entries:
            raise DgcnError(
                f"{folders[0]} and {folder} have different vocabularies. Train an ensemble's "
                "models on the same data, with the same config.data."
            )


class RegionCaptioner:
    def __init__(
        self,
        models: Sequence[TrainedModel],
        generator: Generator | None = None,
        options: SearchOptions | None = None,
        lazy: bool = False,
    ) -> None:
        """The first model's settings hold. A `generator` that has run them saves compiling.

        If `lazy`, the weights are put on the devices only when they are first used.
        """
        self.models, self.model = models, (model := models[0])
        self.generator = _generator(models, generator)
        self.options = options or SearchOptions.of(model.decode)
        if self.options.request and not model.definition.takes_prompt:
            asked = "reads a `prompt`" if self.options.prompt else "writes `style=long`"
            raise DgcnError(f"Only a pretrained decoder {asked}, and this model has none.")
        for one, architecture in zip(models, self.generator.architectures, strict=True):
            shapes = {name: x.shape for name, x in one.params.items()}
            lacks_captions = one.config.word_neighbours_used and one.bank.captions is None
            if shapes != architecture.shapes or lacks_captions:
                raise DgcnError(
                    "The model's weights do not fit its config and vocabulary. "
                    "Copy its folder whole."
                )
        rules = Rules.of(self.options, model.tokenizer, model.limit, model.grounding)
        self._reranker = Reranker(
            self.generator, model.tokenizer, *rules, self.options, model.frequencies
        )
        self._lazy = lazy
        if not lazy:
            self._params = self._placed()

    def _placed(self) -> list[Params]:
        request = self.options.request
        return [self.generator.place(one.params, n, request) for n, one in enumerate(self.models)]

    _params = functools.cached_property(_placed)

    @classmethod
    def load(
        cls,
        *folders: str | Path,
        base: str | Path | None = None,
        allow_import: bool = False,
        lazy: bool = False,
        **search: Any,
    ) -> "RegionCaptioner":
        """With no folder, the pretrained `base`. In `search`, None leaves the model's own."""
        models = [TrainedModel.load(one, base) for one in folders]
        models = models or [TrainedModel.zero_shot(PretrainedModel.named(base))]
        for model, folder in zip(models, folders, strict=False):
            if model.config.imports and not allow_import:
                raise DgcnError(
                    f"{folder} needs {' and '.join(model.config.imports)}, and importing runs "
                    "code. If you trust it, give `allow_import=True`."
                )
        _refuse_misfits(models, folders)
        if models[0].definition.is_large and not lazy:
            log.info("Loading the pretrained model.")
        return cls(models, options=SearchOptions.of(models[0].decode, **search), lazy=lazy)

    @property
    def how(self) -> str:
        """For the line above its scores."""
        members = f"; ensemble of {len(self.models)}" if self.models[1:] else ""
        return f"{self.model.label}; {self.options}{members}"

    @functools.cached_property
    def identity(self) -> str:
        """Tells this model from any other, wherever it lies."""
        bases = [base.version for one in self.models if (base := one.definition.base)]
        return json_digest([*(weights_digest(model.params) for model in self.models), *bases])

    @property
    def features_from(self) -> Source:
        return self.model.features_from

    @property
    def sources(self) -> list[Source]:
        return [self.model.source, self.model.features_from]

    @property
    def records(self) -> list[TrainingRecord | None]:
        return [model.record for model in self.models]

    @property
    def features(self) -> Mapping[str, Source]:
        return self.model.definition.features

    def extractor(self, weights: Path | None) -> Any:
        """For each of its features."""
        return self.model.extractors(weights)

    @property
    def reads_facts(self) -> bool:
        return bool(self.model.fact_kinds)

    @property
    def needs_features(self) -> bool:
        """False if a data set's kept photos are all that it needs."""
        return bool(self.model.prepared_features)

    def using(self, **search: Any) -> "RegionCaptioner":
        return RegionCaptioner(
            self.models, self.generator, SearchOptions.of(self.options, **search), self._lazy
        )

    def check(self, regions: Regions) -> Regions:
        """Raises unless every model can take these features."""
        for model in self.models:
            config, (count, width) = model.config, regions.features.shape
            if width != model.feature_width:
                raise DgcnError(
                    f"The features are {width} wide, and the model takes {model.feature_width}, "
                    f"from {model.source}."
                )
            if regions.boxes is None and config.needs_boxes:
                raise DgcnError(
                    "The model needs boxes. Give them with `boxes` or, in Python, as `Regions`."
                )
            if regions.objects is None and model.definition.detector:
                raise DgcnError(
                    "The model finds objects in each photo, with `config.model.regions=detr`. "
                    "Give it photos, and no features."
                )
            embeds = model.bank.sentences or (config.image_embedding and model.source.embeds)
            if regions.embedding is None and embeds:
                raise DgcnError(
                    f"The model needs each image's embedding too, from {model.source}. Give it "
                    "photos, data that was prepared with that extractor, or `Regions.embedding`. "
                    "To caption feature files, train with `config.model.image_embedding=False`."
                )
            flattened = (config.encoder, config.edges) == ("gated_graph", "flattened")
            usual = model.definition.sizes.regions
            if (flattened and count > usual) or (config.needs_grid and count != usual):
                raise DgcnError(f"There are {count} regions, and the model takes {usual}.")
        # A model that learned from the mean of the regions goes on with that.
        return regions if self.model.source.embeds else dataclasses.replace(regions, embedding=None)

    def describe(
        self, images: Iterable[tuple[Key, Regions]], count: int = 1
    ) -> Iterator[tuple[Key, Description]]:
        """Streams each image's caption, with up to `count` - 1 alternatives, in order."""
        check_count(count)
        # For a large model on a CPU, empty slots cost more than compiling another shape.
        slots, is_slow = 0, self.model.definition.is_large and jax.default_backend() == "cpu"
        for part in chunks(images, self.options.batch_images):
            if not slots and self.model.definition.is_large:
                log.info("Writing captions. The first time, compiling the search takes a while.")
            if not slots or is_slow:
                slots = self._slots(len(part))
            inputs, _, nodes = self._batch([found for _, found in part], slots)
            choices, unfamiliar = self._reranker(inputs, count), self.model.bank.unfamiliar(nodes)
            for (key, image), ranked, is_far in zip(part, choices, unfamiliar, strict=True):
                yield key, self._description(image, ranked, count, is_far)

    def _slots(self, images: int) -> int:
        """A power of two, so that batches of any size share a few compiled searches."""
        most = self.options.batch_images
        return self.generator.mesh.slots(min(1 << (images - 1).bit_length(), most))

    def warm_up(self) -> None:
        """Compiles its search for every batch size: as it is, with a prefix, and with a prompt."""
        model, nodes = self.model, self.model.bank.vectors.shape[1]
        count = model.definition.sizes.regions
        features, boxes = np.ones((count, model.feature_width)), np.ones((count, 4))
        objects = Objects(boxes[:1], ("",)) if model.definition.detector else None
        blank = Regions(features, boxes, (1, 1), embedding=np.ones(nodes), objects=objects)
        word = model.tokenizer.text(np.flatnonzero(model.tokenizer.starts_word)[-1:])
        changes = [{}, {"prefix": word}, *[{"prompt": word}] * model.definition.takes_prompt]
        sizes = {self._slots(n + 1) for n in range(self.options.batch_images)}
        for one, slots in itertools.product([self.using(**x) for x in changes], sizes):
            inputs = one.batch([blank], slots)[0]
            unused = [(own, x._replace(mask=np.zeros_like(x.mask))) for own, x in inputs]
            list(one._reranker(unused, 1))
        if self._checker:
            self._checker.warm_up(blank)

    def _description(
        self, image: Regions, ranked: list[Choice], count: int, is_far: bool | None
    ) -> Description:
        tokenizer, known = self.model.tokenizer, self.model.record
        best = ranked[0].candidate.tokens
        copied = known.has_caption(tokenizer.ptb_ids(best)) if known else None
        captions = (self._caption(one, image, n == 0) for n, one in enumerate(ranked))
        found = Description.of(captions, count, is_far, copied)
        return dataclasses.replace(found, omitted=omitted(found.caption, image.facts))

    def _caption(self, choice: Choice, image: Regions, is_best: bool) -> Caption:
        """It is made whole and held to the facts. The best is checked against the image too."""
        (candidate, confidence), options, tokenizer = choice, self.options, self.model.tokenizer
        given = len(options.prefix.split())
        least, written = max(given, options.min_words), editing.words_of(tokenizer, candidate)
        words = editing.without_loops(written, least)
        if self._reranker.is_cut(candidate):
            words = editing.whole_part(words, least)
        if (grounding := self.model.grounding) and not options.prompt.strip():
            words = without_inventions(words, grounding, image.facts, given, bool(options.request))
        if self._checker and is_best and options.sentences:
            words = self._checker.marked(image, words, given)
            words = editing.without_doubtful(words, least, options.sentences[0])
        text = tokenizer.text(candidate.tokens) if words == written else editing.text_of(words)
        doubtful = editing.misread(words)
        if tokenizer.is_pretrained and options.search != "consensus":
            confidence = editing.confidence(words)
        return Caption(text, confidence, self._reranker.is_finished(candidate.tokens), doubtful)

    @functools.cached_property
    def _checker(self) -> Checker | None:
        """Only for a model as it was published. A fine-tuned one writes as it was taught."""
        definition = self.model.definition
        is_checked = isinstance(definition, PretrainedModel) and definition.family.checks_captions
        if self.model.params or not is_checked:
            return None
        return Checker(self.model, self.generator, lambda x: self.batch([x], self._slots(1))[0])

    def batch(self, images: Sequence[Regions], slots: int) -> tuple[Inputs, np.ndarray]:
        """Also gives each image's neighbours in the first model's graph, as rows of its bank."""
        return self._batch(images, slots)[:2]

    def _batch(
        self, images: Sequence[Regions], slots: int
    ) -> tuple[Inputs, np.ndarray, np.ndarray]:
        """And last, each image's own node in that graph."""
        images, inputs, graphs = list(map(self.check, images)), [], []
        most = max(len(image.features) for image in images)
        for model, params in zip(self.models, self._params, strict=True):
            room = fact_room(model.tokenizer, (one.facts for one in images), model.fact_kinds)
            lookup = Lookup(model.config, model.bank, model.tokenizer, room, model.fact_kinds)
            nodes = np.stack(list(map(lookup.node, images)))
            rows = model.bank.nearest(nodes, lookup.neighbours)
            # Whole multiples of the training size keep the shapes, and so the compilations, few.
            usual = model.definition.sizes.regions
            regions = -(-most // usual) * usual
            inputs.append((params, lookup.images(images, rows, slots, regions, search=True)))
            graphs.append((rows[:, : model.config.neighbours_used], nodes))
        return inputs, *graphs[0]
