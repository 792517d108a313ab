"""What `prepare` tells of the data set that it wrote."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from dgcn_jax.data.source import Source
from dgcn_jax.preparation.facts import notes_on_names
from dgcn_jax.readers.matching import name_of
from dgcn_jax.runtime.messages import one_field
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.text.vocabulary import fitting_min_count, unknown_rate
from dgcn_jax.values import SPLITS, CaptionedImage, Skipped

SKIPPED_FILE = "skipped.csv"


@dataclasses.dataclass(frozen=True)
class Summary:
    folder: str
    source: Source
    images: Sequence[CaptionedImage]
    skipped: Sequence[Skipped]
    notes: Sequence[str]
    sentences: int = 0

    def __str__(self) -> str:
        lines = [f"Prepared {self.folder}, with features from {self.source}."]
        for split in SPLITS:
            if sizes := [len(image.captions) for image in self.images if image.split == split]:
                lines.append(f"  {split:<6}{len(sizes):>8,} images{sum(sizes):>10,} captions")
        if self.sentences:
            lines.append(f"  {self.sentences:,} sentences without photos")
        lines += self._text()
        for image in self.images[:1]:
            lines.append(f"For example, {name_of(image)} is captioned {image.captions[0]!r:.200}")
        lines += [*self.notes, *notes_on_names(self.images)]
        if self.skipped:
            lines.append(f"Skipped, and listed in {self.folder}/{SKIPPED_FILE}:")
            reasons = collections.Counter(entry.reason for entry in self.skipped)
            examples = {entry.reason: entry.item for entry in reversed(self.skipped)}
            for reason, count in reasons.most_common():
                lines.append(f"  {count:>6,}  {reason} (first: {examples[reason]})")
        return "\n".join(map(one_field, lines))

    def _text(self) -> list[str]:
        counts: collections.Counter[str] = collections.Counter()
        lengths = []
        for image in self.images:
            for words in map(tokenize, image.captions if image.split == "train" else ()):
                counts.update(words)
                lengths.append(len(words))
        if not lengths:
            only = "There is no training split, so this data set serves `dgcn evaluate` only."
            return [] if self.sentences else [only]
        cut_off = fitting_min_count(counts)
        kept = sum(count >= cut_off for count in counts.values())
        median, long = np.percentile(lengths, [50, 99])
        return [
            f"Vocabulary: {kept:,} of {len(counts):,} training words are seen {cut_off} or more "
            f"times; unknown-word rate {unknown_rate(counts, cut_off):.1%}.",
            f"Caption length in words: shortest {min(lengths)}, median {median:.0f}, "
            f"99th percentile {long:.0f}, longest {max(lengths)}.",
        ]
