"""A prepared data set: feature shards that only grow, joined with small tables that are replaced.

`dataset.json` is written last and names the tables, so an edit appears whole or not at all.
"""

import contextlib
import copy
import dataclasses
import errno
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image

from dgcn_jax.config.schema import STORED_NEIGHBOURS
from dgcn_jax.data import copies
from dgcn_jax.data.shards import ShardReader, ShardWriter, Stored, unwritable
from dgcn_jax.data.source import Source
from dgcn_jax.errors import DgcnError
from dgcn_jax.retrieval.bank import Sentences
from dgcn_jax.retrieval.neighbours import Index
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.checksums import (
    CHECKSUM,
    damaged,
    json_digest,
    read_checked,
    read_table,
    table_name,
    with_checksum,
    write_checked,
)
from dgcn_jax.storage.files import exclusive, read_versioned, write_json
from dgcn_jax.storage.upgrade import FORMAT_VERSION
from dgcn_jax.values import NO_FACTS, CaptionedImage, Facts, ImageId, Regions

SMALL_COLLECTION = 1000
"""With fewer photos, each one that is held out costs the model more than its score tells."""
UNUSED = "unused"
"""In a view of a data set, the split of the images that it leaves out."""
_TABLES = (("pooled", "nearest"), ("embedding", "nearest_by_embedding"))


@dataclasses.dataclass(frozen=True)
class Example:
    """One row of the image table."""

    id: ImageId
    key: str
    """The photo's path below its folder, or the id in the feature files."""
    split: str
    captions: Sequence[str]
    size: Sequence[float]
    row: int
    """The record in the feature shards."""
    photo: str = ""
    """The path of the photo's copy below the data set, if it keeps one."""
    facts: Facts = NO_FACTS
    unchecked: bool = False
    """Its captions are a model's, and nobody has checked them."""

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Example":
        if "facts" in row:
            row = row | {"facts": Facts(**row["facts"])}
        return cls(**row)

    def to_json(self) -> dict[str, Any]:
        """What an image lacks has no key, which would change the data's fingerprint."""
        row = dataclasses.asdict(self)
        del row["facts"]["columns"]
        if not self.facts.date:
            del row["facts"]["date"]
        return {k: v for k, v in row.items() if k not in ("facts", "unchecked") or getattr(self, k)}


def _read_header(folder: Path) -> dict[str, Any]:
    path = folder / "dataset.json"
    header = read_versioned(path, FORMAT_VERSION)
    if "source" not in header or not upgrade.is_intact(header):
        raise DgcnError(
            f"{path} is damaged or was edited. Copy it again, or prepare into another folder."
        )
    return header


def stored_source(folder: Path) -> Source | None:
    """Where the features in `folder` came from, if a data set was begun there."""
    if not (folder / "dataset.json").exists():
        return None
    return Source.from_json(_read_header(folder)["source"])


def holds_sentences(folder: Path) -> bool:
    return any(folder.glob("tables/sentences-*"))


def holds_features(folder: Path) -> bool:
    return any(folder.glob("features/index-*"))


class DatasetWriter:
    def __init__(self, folder: Path, source: Source) -> None:
        self._folder, self._source = folder, source
        before = stored_source(folder)
        is_same = before and before.matches(source) and before.embeds == source.embeds
        if holds_features(folder) and not is_same:
            raise DgcnError(
                f"{folder} holds features from {before}, and these would be from {source}. "
                "Give another `out`."
            )
        # Runs know their data by its fingerprint, so this part of it never changes.
        if before and is_same:
            self._origin = upgrade.data_origin(_read_header(folder))
        elif spec := source.extractor:
            self._origin = [spec.digest, spec.input_size, spec.grid, spec.regions]
        else:
            self._origin = [source.kind]
        if not holds_features(folder):
            self._write_header({})
        self.shards = ShardWriter(folder / "features", before_repair=lambda: self._write_header({}))

    def _write_header(self, contents: dict[str, Any]) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            "source": self._source.to_json(),
            "origin": self._origin,
        }
        write_json(self._folder / "dataset.json", with_checksum(header | contents))

    def commit(
        self,
        images: Sequence[tuple[CaptionedImage, Stored]],
        photos: Mapping[str, str] | None = None,
        sentences: Sentences | None = None,
        lends_val: bool = False,
    ) -> None:
        """Writes the tables for `images`, each of which has a split, and makes them current.

        `photos` names the copies that the folder keeps, by key.
        """
        images = sorted(images, key=lambda pair: pair[1].key)
        examples = [
            Example(
                image.id,
                stored.key,
                str(image.split),
                image.captions,
                stored.size or image.size or stored.extent or (1, 1),
                stored.row,
                (photos or {}).get(stored.key, ""),
                image.facts,
                image.unchecked,
            )
            for image, stored in images
        ]
        table = [example.to_json() for example in examples]
        features: list[object] = [
            self._origin,
            *((stored.key, stored.stamp) for _, stored in images),
        ]
        features += ["embeddings"] * self._source.embeds
        # Where a record lies, and whether its photo is kept, make no other data of it.
        content = [{k: v for k, v in row.items() if k != "photo"} | {"row": 0} for row in table]
        training = np.array([example.split == "train" for example in examples])
        checksums = {
            "shard_sizes": self.shards.sizes(),
            "records": [stored.checksum for _, stored in images],
        }
        names = {
            "images": table_name("images", table),
            "checksums": table_name("checksums", checksums),
            "neighbours": f"neighbours-{json_digest([features, training.tolist()])}.safetensors",
        }
        tables = self._folder / "tables"
        write_json(tables / names["images"], table, indent=None)
        write_json(tables / names["checksums"], checksums, indent=None)
        if not _has_checksum(tables / names["neighbours"]):
            self._write_neighbours(tables / names["neighbours"], examples, training)
        header = {
            "feature_width": self.shards.width,
            "regions": max((stored.regions for _, stored in images), default=0),
            "has_boxes": all(stored.has_boxes for _, stored in images),
            "fingerprint": json_digest([features, content, *["lends_val"] * lends_val]),
            "lends_val": lends_val,
            "tables": names,
        }
        if sentences:
            header |= self._add_sentences(sentences, header, names)
        self._write_header(header)
        for kind in ("images", "checksums", "neighbours", "sentences", "vectors"):
            for file in tables.glob(f"{kind}-*"):
                if file.name not in names.values() and file.suffix in (".json", ".safetensors"):
                    file.unlink()
        for file in set(self._folder.glob(copies.COPIES)) - {
            self._folder / e.photo for e in examples
        }:
            file.unlink()

    def _add_sentences(
        self, sentences: Sentences, header: dict[str, Any], names: dict[str, str]
    ) -> dict[str, Any]:
        """Returns what they change of the header. With no photos, they give the model's shape."""
        texts, spec = list(sentences.texts), self._source.extractor
        assert spec and spec.grid
        names["sentences"] = table_name("sentences", texts)
        names["vectors"] = f"vectors-{json_digest([self._origin, texts])}.safetensors"
        write_json(self._folder / "tables" / names["sentences"], texts, indent=0)
        arrays = {"vectors": sentences.vectors, "nearest": sentences.nearest}
        write_checked(self._folder / "tables" / names["vectors"], arrays)
        return {
            "feature_width": sentences.vectors.shape[1],
            "regions": spec.grid**2,
            "fingerprint": json_digest([header["fingerprint"], texts]),
        }

    def _write_neighbours(self, path: Path, examples: list[Example], training: np.ndarray) -> None:
        arrays = {}
        for kind, table in _TABLES[: 1 + self._source.embeds] if examples else ():
            vectors = arrays[kind] = self.shards.vectors(kind, [e.row for e in examples])
            arrays[table] = _nearest(vectors, training, slice(None))
        write_checked(path, arrays)


def _nearest(
    vectors: Float[np.ndarray, "images width"],
    training: Bool[np.ndarray, " images"],
    wanted: Bool[np.ndarray, " images"] | slice,
) -> Int[np.ndarray, "images neighbours"]:
    """The nearest training images of those that are `wanted`."""
    members, own = np.flatnonzero(training), np.where(training, training.cumsum() - 1, -1)
    count = max(min(STORED_NEIGHBOURS, len(members) - 1), 0)
    table = np.zeros((len(vectors), count), np.int32)
    if count:
        index = Index(vectors[members])
        table[wanted] = members[index.nearest(vectors[wanted], count, own[wanted])]
    return table


def _has_checksum(path: Path) -> bool:
    with contextlib.suppress(DgcnError):
        return CHECKSUM in read_checked(path)[0]
    return False


@contextlib.contextmanager
def writing(folder: Path, source: Source) -> Iterator[DatasetWriter]:
    """Opens a new or existing data set for one process to add to."""
    try:
        with exclusive(folder, "dataset.json", "out"):
            yield DatasetWriter(folder, source)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise unwritable(folder, error) from None


class Dataset:
    def __init__(self, folder: Path) -> None:
        if not (folder / "dataset.json").is_file():
            raise DgcnError(f"{folder} is not a data set. Make one with `dgcn prepare`.")
        header = _read_header(folder)
        if "tables" not in header:
            raise DgcnError(f"{folder} is unfinished. Run the same `dgcn prepare` again.")
        self.folder = folder
        self.format_version: int = header["format_version"]
        self.source = Source.from_json(header["source"])
        self.feature_width: int = header["feature_width"]
        self.max_regions: int = header["regions"]
        self.has_boxes: bool = header["has_boxes"]
        self.fingerprint: str = header["fingerprint"]
        self.lends_val: bool = header.get("lends_val", False)
        """Whether nobody asked for its val split, so that a model may learn from it in the end."""
        self._whole: Dataset | None = None
        tables = {name: folder / "tables" / file for name, file in header["tables"].items()}
        images = read_table(tables["images"], upgrade.names_tables_by_content(header))
        self.examples = list(map(Example.from_json, images))
        self._arrays, _ = read_checked(tables["neighbours"])
        checksums = read_table(tables["checksums"]) if "checksums" in tables else {}
        rows = dict(zip((e.row for e in self.examples), checksums.get("records", ()), strict=False))
        sizes, self._tables = checksums.get("shard_sizes", ()), tables
        if self.examples:  # A data set of sentences alone has no shards.
            self._shards = ShardReader(folder / "features", self.feature_width, sizes, rows)

    @functools.cached_property
    def sentences(self) -> Sentences | None:
        if "sentences" not in self._tables:
            return None
        arrays, _ = read_checked(self._tables["vectors"])
        return Sentences(
            read_table(self._tables["sentences"]), arrays["vectors"], arrays["nearest"]
        )

    def nodes(self, by_embedding: bool) -> tuple[Float[np.ndarray, "images width"], np.ndarray]:
        """Each image's vector, and its nearest training images by that, as indices of `examples`.

        The vector is the mean of its regions, unless an embedding is wanted and there is one.
        """
        if not self.examples:
            return np.empty((0, self.feature_width), np.float16), np.empty((0, 0), np.int32)
        kind, table = _TABLES[by_embedding and self.source.embeds]
        return self._arrays[kind], self._arrays[table]

    def photo(self, index: int) -> Path:
        if not self.examples[index].photo:
            raise DgcnError(
                f"{self.folder} keeps no photo of {self.examples[index].id}. "
                "Run `dgcn prepare` again, with `images` and without `no_photos`."
            )
        path = self.folder / self.examples[index].photo
        if path.exists() and not copies.is_intact(
            path
        ):  # A data set may be copied without its photos.
            raise damaged(path)
        return path

    def split(self, name: str) -> Int[np.ndarray, " images"]:
        return np.flatnonzero([example.split == name for example in self.examples])

    def copies_of_training(self, split: str) -> Bool[np.ndarray, " images"]:
        """Which images of `split` are in training too, be it renamed, resized or saved again."""
        training, (pooled, _) = self.split("train"), self.nodes(by_embedding=False)
        indices = [*training, *self.split(split)]
        images = [(copies.features_digest(pooled[n]), self._thumbnails[n]) for n in indices]
        labels = copies.copy_labels(images, start=len(training))
        return np.isin(labels[len(training) :], labels[: len(training)])

    @functools.cached_property
    def _thumbnails(self) -> list[copies.Pixels]:
        stored = copies.read_thumbnails(self.folder)

        def from_copy(name: str) -> copies.Pixels:  # Where no thumbnail was stored.
            with contextlib.suppress(OSError), Image.open(self.folder / name) as photo:
                return copies.thumbnail_pixels(photo)
            return copies.BLANK

        return [
            stored[e.key].pixels if e.key in stored else from_copy(e.photo) for e in self.examples
        ]

    def with_captions(self, captions: Mapping[str, Sequence[str]]) -> Self:
        """The images with these keys have these captions in place of their own."""
        other = copy.copy(self)
        other.examples = [
            dataclasses.replace(one, captions=captions.get(one.key, one.captions))
            for one in self.examples
        ]
        return other

    @property
    def whole(self) -> "Dataset":
        """With the splits as they are stored."""
        return self._whole or self

    def moving(self, indices: Collection[int] | np.ndarray, split: str) -> Self:
        """A view in which these images are in `split`. Every image keeps its index."""
        if all(self.examples[index].split == split for index in indices):
            return self
        view = copy.copy(self)
        view._whole, view.examples = self.whole, list(self.examples)
        for index in indices:
            view.examples[index] = dataclasses.replace(self.examples[index], split=split)
        splits, view._arrays = np.array([e.split for e in view.examples]), dict(self.whole._arrays)
        if not np.array_equal(view.split("train"), self.whole.split("train")):
            for kind, table in _TABLES[: 1 + self.source.embeds]:
                vectors = view._arrays[kind]
                view._arrays[table] = _nearest(vectors, splits == "train", splits != UNUSED)
        return view

    def regions(self, index: int) -> Regions:
        return self.read([index])[0]

    def read(self, indices: Sequence[int] | np.ndarray) -> list[Regions]:
        examples = [self.examples[index] for index in indices]
        records = self._shards.read([example.row for example in examples]) if examples else []
        return [
            dataclasses.replace(
                record,
                boxes=record.boxes if self.has_boxes else None,
                size=(example.size[0], example.size[1]),
                embedding=self._arrays["embedding"][index] if self.source.embeds else None,
                facts=example.facts,
            )
            for index, example, record in zip(indices, examples, records, strict=True)
        ]
