"""The training split as tokens, pairs and features. A study's runs share one."""

import collections
import dataclasses
import functools
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from dgcn_jax.config.schema import Config, DataConfig, TrainConfig
from dgcn_jax.data.plan import Pairs, Slot
from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset
from dgcn_jax.decoding.consensus import Frequencies
from dgcn_jax.errors import DgcnError
from dgcn_jax.features.batches import RegionTable
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.models.model import FeatureScale, Model, Sizes
from dgcn_jax.models.scratch import ScratchModel
from dgcn_jax.pretrained.model import PretrainedModel, find_base
from dgcn_jax.pretrained.specs import DETECTOR
from dgcn_jax.pretrained.weights import pinned
from dgcn_jax.retrieval.bank import SentenceBank, Sentences, caption_table
from dgcn_jax.retrieval.representatives import evenly_spread
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.training_record import SeenImages, TrainingRecord, sentence_hashes, text_hashes
from dgcn_jax.text import lengths
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.text.vocabulary import Vocabulary, alphabetic, fitting_min_count, unknown_rate
from dgcn_jax.training import warm_start
from dgcn_jax.training.checks import needs_detector
from dgcn_jax.types import Tokens

log = logging.getLogger(__name__)

T = TypeVar("T")

SCALE_IMAGES = 512
MIN_STEPS_PER_EPOCH = 8


def sentences_to_learn(
    dataset: Dataset, config: Config, start: TrainedModel | None
) -> Sentences | None:
    """The data set's, unless the config leaves them out or the starting model has learned them."""
    if dataset.sentences is None or not config.sentences.epochs or config.model.is_pretrained:
        return None
    known = start and start.bank.sentences
    if start and not known:
        raise DgcnError(
            f"{config.init_from} learned from photos alone, and sentences come before photos. "
            "Leave out config.init_from, or set `config.sentences.epochs=0`."
        )
    is_known = known and np.array_equal(known.vectors, dataset.sentences.vectors)
    return None if is_known else dataset.sentences


def validation_images(dataset: Dataset, config: TrainConfig) -> np.ndarray:
    """Evenly spread, since a collection's files are often sorted by subject."""
    images = dataset.split("val")
    return evenly_spread(images, config.validation_images or len(images))


class TrainingData:
    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        start: TrainedModel | None,
        subwords: Sequence[str] | None = None,
        opened: PretrainedModel | None = None,
    ) -> None:
        """`start` is the model that `config.init_from` names, whose tokens are kept.

        A run that goes on gives the `subwords` that it began with. An `opened` pretrained model
        shares its frozen weights.
        """
        self.start, self._in_memory = start, config.input.in_memory
        self.dataset, self.images = dataset, dataset.split("train")
        self._used = [*self.images, *validation_images(dataset, config.train)]
        self.captions = [text for i in self.images for text in dataset.examples[i].captions]
        self.words = [tokenize(caption) for caption in self.captions]
        """As the scores see them, whatever the model is taught."""
        self.new_sentences = sentences_to_learn(dataset, config, start)
        texts = [*self.captions, *(self.new_sentences.texts if self.new_sentences else ())]
        self.language = [*self.words, *map(tokenize, texts[len(self.captions) :])]
        """The words of the captions, and then of the sentences to learn."""
        more = f", after {len(texts) - len(self.captions):,} sentences" * bool(self.new_sentences)
        log.info(
            f"Training on {len(self.images):,} images and {len(self.captions):,} captions{more}."
        )

        self.model = opened or self._new_model(config, texts, subwords)
        """A study's runs each give it their own config."""
        self.tokenizer = self.model.tokenizer
        self.read_features(self.model.features)
        whole = list(map(self.tokenizer.encode, texts))
        self.limit, every = lengths.cut(self.tokenizer, whole, config.data.max_words)
        self.texts, self.texts_cut = texts, lengths.count_cut(every)
        if self.texts_cut:
            log.info(
                f"{self.texts_cut:,} captions are cut to config.data.max_words, {self.limit.words}."
            )
        tokens, self.sentence_tokens = every[: len(self.captions)], every[len(self.captions) :]
        self.sentence_bank = start.bank.sentences if start else None
        if self.new_sentences:
            table = caption_table([[one] for one in self.sentence_tokens])[:, 0]
            self.sentence_bank = SentenceBank(self.new_sentences.vectors, table)

        counts = np.array([len(dataset.examples[i].captions) for i in self.images], int)
        self.pairs = Pairs(np.repeat(self.images, counts), tokens)
        self.all_slots = self.pairs.slots(np.arange(len(self.pairs)))
        self._ends = counts.cumsum()
        self.tokens = self.by_image(tokens)
        """Each training image's captions."""
        self.scale = self.node_scale = FeatureScale.none(self.model.sizes.features)
        if len(self.images):
            sample = self.images[:: -(-len(self.images) // SCALE_IMAGES)]
            self.scale = FeatureScale.of(self.features[i].features for i in sample)
            self.node_scale = FeatureScale.of([dataset.nodes(by_embedding=True)[0][sample]])

    def by_image(self, of_pairs: Sequence[T]) -> list[Sequence[T]]:
        return [of_pairs[start:end] for start, end in itertools.pairwise([0, *self._ends])]

    @functools.cached_property
    def _documents(self) -> list[list[Tokens]]:
        """A sentence counts as an image with one caption."""
        documents = [*self.tokens, *([one] for one in self.sentence_tokens)]
        return [list(map(self.tokenizer.ptb_ids, captions)) for captions in documents]

    @functools.cached_property
    def frequencies(self) -> Frequencies:
        """A starting model's sentences outnumber the captions, so its counts of them stay."""
        if self.start and self.sentence_bank and not self.new_sentences:
            return self.start.frequencies
        return Frequencies.count(self._documents)

    @functools.cached_property
    def record(self) -> TrainingRecord:
        before = (self.start and self.start.record) or TrainingRecord()
        # The features that a tuned ResNet gives cannot be compared with those from before.
        is_tuned = self.start and self.start.definition.tuned
        images = before.images.without_sketches() if is_tuned else before.images
        sentences = sentence_hashes(self.texts[len(self.captions) :])
        return TrainingRecord(
            SeenImages.in_split(self.dataset, "train").after(images),
            text_hashes(itertools.chain(*self._documents)),
            np.union1d(before.sentences, sentences),
        )

    def read_features(self, features: Mapping[str, Source]) -> None:
        """Takes these from now on. Every host must call it."""
        self.features = ImageFeatures(self.dataset, features)
        self.features.extract(self._used, together=True)
        self.regions = RegionTable(self.features, self._used, self.model.sizes, self._in_memory)

    def _new_model(
        self, config: Config, texts: Sequence[str], subwords: Sequence[str] | None
    ) -> Model:
        dataset, start, detector = self.dataset, self.start, None
        if needs_detector(config.model, dataset):
            detector = (start and start.definition.detector) or Source("photos", pinned(DETECTOR))
        elif config.model.takes_objects:
            log.info("The data's regions are DETR's boxes already, and all of them are used.")
        if config.model.is_pretrained:
            base = (start and start.definition.base) or find_base(config.base)
            model = dataclasses.replace(PretrainedModel.open(base), detector=detector)
            return model.with_config(config.model).with_embedder(
                dataset.source, dataset.feature_width
            )
        tokenizer = Subwords(subwords) if subwords else self._make_vocabulary(texts, config.data)
        has_sentences = bool(self.new_sentences or (start and start.bank.sentences))
        sizes = Sizes(dataset.feature_width, dataset.max_regions, len(tokenizer), has_sentences)
        return ScratchModel(config.model, tokenizer, sizes, dataset.source, detector=detector)

    def _make_vocabulary(self, texts: Sequence[str], data: DataConfig) -> Tokenizer:
        letters_only = data.words == "alphabetic"
        captions = map(alphabetic, self.language) if letters_only else self.language
        counts = collections.Counter(word for words in captions for word in words)
        cut_off = data.min_word_count or fitting_min_count(counts)
        vocabulary: Tokenizer = Vocabulary.from_counts(counts, cut_off, letters_only)
        if not vocabulary.entries:
            raise DgcnError(
                f"No word of the training captions is seen {cut_off} times. "
                "Lower `config.data.min_word_count`, or set it to 0 to fit it to the data."
            )
        if data.words == "subwords":
            vocabulary = Subwords.learn(texts, cut_off)
            log.info(f"{len(vocabulary.entries):,} subwords spell them; unknown-word rate 0%.")
        else:
            log.info(
                f"{len(vocabulary.entries):,} words are seen {cut_off} or more times; "
                f"unknown-word rate {unknown_rate(counts, cut_off):.1%}."
            )
        if self.start is None:
            return vocabulary
        old = self.start.tokenizer
        old = Vocabulary(old.entries, letters_only) if old.kind == "words" else old
        return warm_start.extended(old, vocabulary)

    def images_of(self, slots: Sequence[Slot]) -> np.ndarray:
        return self.pairs.image[[slot[0] for slot in slots]]


def fit_batch(name: str, wanted: int, images: int) -> int:
    """The batch size, lowered for a data set so small that an epoch would be a step or two."""
    fitted = min(wanted, -(-images // MIN_STEPS_PER_EPOCH))
    if fitted < wanted:
        log.info(f"Lowered config.{name} from {wanted} to {fitted} for {images} images.")
    return fitted
