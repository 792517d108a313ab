"""The facts that a data set stores with each image's captions."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from dgcn_jax.readers.facts import listed_facts, own_facts
from dgcn_jax.readers.matching import name_of
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.values import NO_FACTS, CaptionedImage, Facts


class FactSources:
    """An image's row in the table of facts, else the columns beside its captions, else metadata."""

    def __init__(
        self,
        facts: Path | bool,
        encoding: str,
        images: Sequence[CaptionedImage],
        with_photo: Mapping[str, CaptionedImage],
        photos: Mapping[str, Path],
    ) -> None:
        """Reads a table at once, so that a fault in it shows before any features are extracted."""
        self._is_wanted, self._photos = bool(facts), photos
        self._keys = {image.id: name_of(image) for image in images}
        self._keys |= {image.id: key for key, image in with_photo.items()}
        named = {key: Path(key) for key in self._keys.values()} | dict(photos)
        self._rows = listed_facts(facts, named, encoding) if isinstance(facts, Path) else {}

    def _of(self, image: CaptionedImage) -> Facts:
        key = self._keys[image.id]
        if key in self._rows:
            facts = self._rows[key]
        else:
            facts = image.facts or (
                own_facts(self._photos[key]) if key in self._photos else NO_FACTS
            )
        # A title that repeats the caption would hand the model its answer.
        if facts.title and tokenize(facts.title) in map(tokenize, image.captions):
            return dataclasses.replace(facts, title="")
        return facts

    def added_to(
        self, images: Mapping[str, CaptionedImage], notes: list[str]
    ) -> dict[str, CaptionedImage]:
        if not self._is_wanted:
            notes += ["Left out all facts."] * any(image.facts for image in images.values())
            return {key: dataclasses.replace(x, facts=NO_FACTS) for key, x in images.items()}
        items = tqdm(images.items(), "Reading facts", unit="image", delay=2, leave=False)
        images = {key: dataclasses.replace(image, facts=self._of(image)) for key, image in items}
        if known := [image.facts for image in images.values() if image.facts]:
            counts = collections.Counter(label for facts in known for label, _ in facts.lines())
            kinds = ", ".join(f"{label.lower()} {count:,}" for label, count in counts.most_common())
            notes.append(
                f"{len(known):,} of {len(images):,} images have facts: {kinds}. "
                "Only a pretrained decoder reads them."
            )
        return images
