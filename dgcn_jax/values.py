"""What readers and extractors hand to the store. Light enough to import for the command's help."""

from __future__ import annotations

import dataclasses
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image

ImageId = int | str
SPLITS = ("train", "val", "test")
PHASES = ("sentences", "cross-entropy", "fine-tuning", "self-critical")
PRETRAINED = "pretrained"
"""The name of a pretrained vision-language model's decoder, and of its tower as an extractor."""
FEATURES = {
    "grid": ("features", "boxes", "labels"),
    "visual_tokens": ("features", "boxes", "labels"),
    "box_features": ("features", "boxes", "labels"),
    "boxes": ("objects",),
    "embedding": ("embedding",),
}
"""A photo's features by name, each with the fields of `Regions` that it fills."""


@dataclasses.dataclass(frozen=True)
class PhaseId:
    """Its text names the phase's checkpoints and metrics, and begins with the kind."""

    kind: str
    """One of PHASES, or "reviewers"."""
    numbers: tuple[int, ...] = ()
    """The first and last reviewer, or the steps of earlier phases that gave the first weights."""

    def __str__(self) -> str:
        joint = ["from"] if self.numbers and self.kind in PHASES else []
        return "-".join([self.kind, *joint, *map(str, self.numbers)])


@dataclasses.dataclass(frozen=True)
class Facts:
    """What is known of a photo beside its pixels. False if that is nothing."""

    title: str = ""
    place: str = ""
    people: Sequence[str] = ()
    """Held as a tuple, like `keywords`. One string is one name."""
    keywords: Sequence[str] = ()
    date: str = ""
    """As it is written, such as "1987-06-02" or "about 1950"."""
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    """A table's cells, by their headers in lower case. Only a template that names one reads it."""

    def __post_init__(self) -> None:
        for name in ("title", "place", "date"):
            object.__setattr__(self, name, _one_line(getattr(self, name)))
        for name in ("people", "keywords"):
            given = getattr(self, name) or ()
            items = map(_one_line, [given] if isinstance(given, str) else given)
            object.__setattr__(self, name, tuple(dict.fromkeys(filter(None, items))))

    def __bool__(self) -> bool:
        return bool(self.title or self.place or self.people or self.keywords or self.date)

    def lines(self) -> list[tuple[str, str]]:
        """A label and a value for each fact that is known."""
        people, keywords = (
            ("; " if "," in "".join(items) else ", ").join(items)
            for items in (self.people, self.keywords)
        )
        known = {"Title": self.title, "Place": self.place, "People": people, "Keywords": keywords}
        known["Date"] = self.date
        return [(label, value) for label, value in known.items() if value]


def _one_line(text: str | None) -> str:
    valid = str(text or "").replace("\0", " ").encode(errors="replace").decode()
    return unicodedata.normalize("NFC", " ".join(valid.split()))


NO_FACTS = Facts()

MOST_OBJECTS = 16
WHOLE_PHOTO = "whole photo"


@dataclasses.dataclass(frozen=True)
class Objects:
    """The whole photo, and then what a detector believes to be in it, the surest first."""

    boxes: np.ndarray
    labels: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Regions:
    """One image as a set of regions, without padding."""

    features: np.ndarray
    """[regions, width], floating point."""
    boxes: np.ndarray | None = None
    """[regions, 4] as x1, y1, x2, y2 in the pixels of `size`."""
    size: tuple[float, float] | None = None
    """The image's width and height."""
    labels: tuple[str, ...] = ()
    """A class name for each region, where a detector gave them."""
    embedding: np.ndarray | None = None
    """[width]: the whole image as a unit vector, where the extractor gives one."""
    facts: Facts = NO_FACTS
    photo: PurePath | Image | None = dataclasses.field(default=None, compare=False, repr=False)
    """A small copy, in which a pretrained model may look again."""
    objects: Objects | None = None
    """For a model that pools a grid's cells under them."""

    def with_feature(self, name: str, other: Regions) -> Regions:
        return dataclasses.replace(self, **{x: getattr(other, x) for x in FEATURES[name]})


@dataclasses.dataclass(frozen=True)
class FeatureEntry:
    """One image in a user's feature files, not yet decoded."""

    key: str
    """The id that the file gives the image."""
    origin: str
    """The file and line, for messages."""
    stamp: str
    """A cheap checksum of the content. An entry stored with this stamp is not decoded again."""
    load: Callable[[], Regions]
    """Raises DgcnError if the entry is damaged. Valid until the next entry is read."""


@dataclasses.dataclass(frozen=True)
class CaptionedImage:
    """One image in a user's caption files."""

    id: ImageId
    """The id in results files: COCO's integer where there is one, else the file name."""
    captions: tuple[str, ...]
    file_name: str | None = None
    """The photo's path as the file gives it, with forward slashes."""
    split: str | None = None
    """One of SPLITS, or None where the files assign none."""
    size: tuple[int, int] | None = None
    aliases: tuple[str, ...] = ()
    """Other ids under which feature or results files may know the image."""
    groups: tuple[str, ...] = ()
    """The records that it shares with other photos, which it stays with when a split is drawn."""
    unchecked: bool = False
    """Its captions are a model's, and nobody has checked them. It is never held out."""
    facts: Facts = NO_FACTS


@dataclasses.dataclass(frozen=True)
class Skipped:
    """Something in the input that was left out."""

    reason: str
    """A short fixed phrase, by which the summary counts."""
    item: str
    """Which image, file or line."""
    detail: str = ""


@dataclasses.dataclass(frozen=True)
class ExtractorSpec:
    """All that decides an extractor's output. It is stored with data sets and models."""

    name: str
    weights: str
    """A model hub name or a local folder. An exported model leaves a folder's path empty."""
    input_size: int
    grid: int | None = None
    """Cells along each side, for extractors that pool to a grid."""
    regions: int | None = None
    """Boxes kept, for detectors."""
    revision: str | None = None
    """The hub's commit of the weights. A folder has none."""
    digest: str | None = None
    """The SHA-256 of the checkpoint's files, if it was recorded."""
    form: str | None = None
    """SigLIP's products: "bfloat16" or "8bit". Stored data may also have "float32", which gives
    no embedding, and "global", which appends the pooled feature to each region. A pretrained
    model's tower is "int8", or has none and is exact."""

    def with_weights(self, weights: object) -> ExtractorSpec:
        """With other weights, if any are given."""
        if not weights or str(weights) == self.weights:
            return self
        return dataclasses.replace(self, weights=str(weights), revision=None, digest=None)

    def located(self, weights: object) -> ExtractorSpec:
        """With the place, if one is given, where the same weights now lie. Loading checks them."""
        return dataclasses.replace(self.with_weights(weights), digest=self.digest)

    @property
    def version(self) -> str:
        """Of its weights."""
        return str(self.revision or self.digest)[:16]

    @property
    def is_local(self) -> bool:
        return not self.weights or PurePath(self.weights).is_absolute()

    @property
    def embeds(self) -> bool:
        """Whether each image also gets an embedding."""
        return self.form in ("bfloat16", "8bit")

    @property
    def gives(self) -> tuple[str, ...]:
        """The names of its `FEATURES`."""
        if self.name == PRETRAINED:
            return ("visual_tokens",)
        regions = "grid" if self.grid else "box_features"
        return (regions, "embedding") if self.embeds else (regions,)
