"""The facts that a data set stores with each image's captions."""

import collections
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.facts import FactsSource
from dgcn_jax.readers.matching import name_of
from dgcn_jax.text.facts import RECURRING, Usage, used_kinds
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.values import NO_FACTS, CaptionedImage, Facts

log = logging.getLogger(__name__)

MOST_READ = 5000
"""Images whose captions are searched for names."""


class FactSources:
    """An image's row in a table of facts, else the columns beside its captions, else its metadata.

    The table and the metadata are read only if `facts` names them.
    """

    def __init__(
        self,
        facts: Path | bool,
        encoding: str,
        images: Sequence[CaptionedImage],
        with_photo: Mapping[str, CaptionedImage],
        photos: Mapping[str, Path],
    ) -> None:
        """Reads a table at once, so that a fault in it shows before any features are extracted."""
        self._is_wanted = bool(facts)
        self._keys = {image.id: name_of(image) for image in images}
        self._keys |= {image.id: key for key, image in with_photo.items()}
        named = {key: Path(key) for key in self._keys.values()} | dict(photos)
        source = facts if isinstance(facts, Path) else None
        self._source = FactsSource(
            source, photos if source and source.is_dir() else named, encoding
        )

    def _of(self, image: CaptionedImage) -> Facts:
        key = self._keys[image.id]
        try:
            is_listed = key in self._source.listed
            facts = image.facts if image.facts and not is_listed else self._source.of(key)
        except DgcnError as error:
            log.warning(f"Read no facts of {key}. {error}")
            return NO_FACTS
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


def notes_on_names(images: Sequence[CaptionedImage]) -> list[str]:
    """What the training captions have and the facts lack, and the other way round."""
    photos = [(image.captions, image.facts) for image in images if image.split == "train"]
    read = " that were read" * (len(photos) >= MOST_READ)
    photos, notes = photos[:: len(photos) // MOST_READ + 1], []
    for kind, found in Usage(photos).unexplained().items():
        if found:
            common = (f"{text!r:.60}" for text, _ in collections.Counter(found).most_common(3))
            notes.append(
                f"The captions of {len(found):,} of {len(photos):,} training images{read} have a "
                f"{kind} that no fact explains, such as {', '.join(common)}."
            )
    if notes:
        notes.append(
            "A fine-tuned model writes a name or a year only if the photo's facts have it, but "
            f"may guess a name that {RECURRING} or more photos have and no fact does. To teach it "
            "those, add the columns people, place and date beside the captions, or give "
            "`facts` a table with them. Then give `facts` when you caption too."
        )
    known = {label for _, facts in photos for label, _ in facts.lines()}
    if unused := sorted(known - {*used_kinds(photos)}):
        kinds = ", ".join(unused).lower()
        notes.append(f"No model is given these facts, since the captions hardly use them: {kinds}.")
    return notes
