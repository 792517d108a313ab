"""Fills a data set from photos or from feature files, leaving out what it holds."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image
from tqdm import tqdm

from dgcn_jax.cluster.folders import SentFolder
from dgcn_jax.cluster.pool import Work, spread
from dgcn_jax.data.copies import (
    SHORTER_SIDE,
    TILE_SIDE,
    Pixels,
    Thumbnail,
    is_intact,
    photo_name,
    read_thumbnails,
    small_copy,
    thumbnail_pixels,
)
from dgcn_jax.data.shards import ShardWriter, Stored
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import UnsupportedPhoto, open_photo
from dgcn_jax.pretrained.specs import RESNET_CROP
from dgcn_jax.readers.matching import FeatureIds, name_of
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import replacing
from dgcn_jax.values import CaptionedImage, ExtractorSpec, FeatureEntry, Regions, Skipped

WIDTH_VOTERS = 15
WORKER_BATCH = 64
"""Photos that a cluster's worker takes at a time."""

_Extracted = Iterator[tuple[str, Regions | DgcnError]]


class _Small(NamedTuple):
    thumbnail: Pixels
    copy: bytes

    @classmethod
    def of(cls, photo: Image.Image, side: int) -> Self:
        """With a `side` of 0, there is no copy."""
        return cls(thumbnail_pixels(photo), small_copy(photo, side) if side else b"")


class PhotoKeeper:
    """Keeps a thumbnail and a small copy of each photo, beside its features."""

    def __init__(self, folder: Path, spec: ExtractorSpec | None, keeps_copies: bool) -> None:
        self.thumbnails = read_thumbnails(folder)
        self._folder, self._keeps_copies, self._side = folder, keeps_copies, SHORTER_SIDE
        if spec and spec.embeds:
            self._side = TILE_SIDE
        if spec and spec.name.startswith("resnet"):  # Large enough for it to be tuned on.
            self._side = max(SHORTER_SIDE, round(spec.input_size / RESNET_CROP))

    @property
    def copy_side(self) -> int:
        return self._side if self._keeps_copies else 0

    def keep(self, key: str, stamp: str, photo: Image.Image | _Small) -> None:
        small = photo if isinstance(photo, _Small) else _Small.of(photo, self.copy_side)
        self.thumbnails[key] = Thumbnail(stamp, small.thumbnail)
        if small.copy:
            with replacing(self._folder / photo_name(key, stamp)) as scratch:
                scratch.write_bytes(small.copy)

    def complete(self, files: Mapping[Stored, Path]) -> dict[str, str]:
        """Makes what is missing or damaged, and returns the name of each key's copy."""
        names = {one.key: photo_name(one.key, one.stamp) for one in files if self._keeps_copies}

        def is_kept(stored: Stored) -> bool:
            thumbnail, name = self.thumbnails.get(stored.key), names.get(stored.key)
            has_copy = not name or is_intact(self._folder / name)
            return has_copy and thumbnail is not None and thumbnail.stamp == stored.stamp

        def make(stored: Stored) -> None:
            try:
                self.keep(stored.key, stored.stamp, open_photo(files[stored], self._side))
            except DgcnError:  # Imported features do without their photo.
                names.pop(stored.key, None)
                self.thumbnails.pop(stored.key, None)

        missing, pool = [one for one in files if not is_kept(one)], ThreadPoolExecutor(4)
        try:
            list(tqdm(pool.map(make, missing), "Keeping photos", len(missing), delay=2))
        finally:
            pool.shutdown(cancel_futures=True)
        return names


def _holds(shards: ShardWriter, key: str, stamp: str) -> bool:
    return key in shards.stored and shards.stored[key].stamp == stamp


def _extracted_here(
    photos: Iterable[tuple[str, Path]], spec: ExtractorSpec, keep: Callable[[str, Any], None]
) -> _Extracted:
    from dgcn_jax.pretrained.extractor import Extractor

    return Extractor(spec).extract(photos, keep)


def _load_on_worker(spec: ExtractorSpec, weights: SentFolder | None, side: int) -> Work:
    from dgcn_jax.pretrained.extractor import Extractor

    extractor = Extractor(spec.located(weights and weights.copy))

    def extract(items: list[Any]) -> list[tuple[Regions | DgcnError, _Small | None]]:
        photos, small = ((str(n), photo) for n, (photo,) in enumerate(items)), {}
        results = extractor.extract(photos, lambda n, x: small.update({n: _Small.of(x, side)}))
        return [(result, small.get(n)) for n, result in results]

    return extract


def _extracted_on_cluster(
    photos: Iterable[tuple[str, Path]],
    spec: ExtractorSpec,
    keep: Callable[[str, Any], None],
    side: int,
) -> _Extracted:
    """Only the driver writes, so the workers need not see the data set."""
    weights = SentFolder.of_weights(spec)
    load = functools.partial(_load_on_worker, spec, weights, side)
    items = ((key, (photo,)) for key, photo in photos)
    for key, (result, small) in spread(load, items, WORKER_BATCH, [weights]):
        if small:
            keep(key, small)
        yield key, result


def extract_photos(
    shards: ShardWriter,
    photos: Mapping[str, Path],
    spec: ExtractorSpec,
    keeper: PhotoKeeper,
    skipped: list[Skipped],
    on_cluster: bool = False,
) -> set[str]:
    """Extracts the photos that are new or changed, and returns the keys of all that are stored."""
    stamps = {}
    for key in tqdm(sorted(photos), "Checking photos", unit="photo", delay=2, leave=False):
        try:
            stamps[key] = digest(photos[key], algorithm="sha1")
        except OSError as error:
            skipped.append(Skipped("unreadable photo", key, str(error)))
    missing = [(key, photos[key]) for key in stamps if not _holds(shards, key, stamps[key])]
    if missing:
        done = len(stamps) - len(missing)

        def keep(key: str, photo: Image.Image | _Small) -> None:
            keeper.keep(key, stamps[key], photo)

        if on_cluster:
            results = _extracted_on_cluster(missing, spec, keep, keeper.copy_side)
        else:
            results = _extracted_here(missing, spec, keep)

        def readable() -> Iterator[tuple[str, Regions]]:
            for key, result in tqdm(results, "Extracting", len(stamps), unit="photo", initial=done):
                if isinstance(result, DgcnError):
                    kind = "unsupported" if isinstance(result, UnsupportedPhoto) else "unreadable"
                    skipped.append(Skipped(f"{kind} photo", key, str(result)))
                    del stamps[key]
                else:
                    yield key, result

        def store(part: list[tuple[str, Regions]]) -> None:
            for key, regions in part:
                shards.add(key, stamps[key], regions)

        with ThreadPoolExecutor(1, "shards") as writer:  # While the next shard is extracted.
            written = writer.submit(store, [])
            for part in chunks(readable(), shards.shard_images):
                written.result()
                written = writer.submit(store, part)
            written.result()
    return set(stamps)


def import_features(
    shards: ShardWriter,
    entries: Iterable[FeatureEntry],
    images: Sequence[CaptionedImage],
    id_kind: str | None,
    skipped: list[Skipped],
) -> dict[str, CaptionedImage]:
    """Stores the first good entry of each captioned image, and returns the images by key."""
    ids = FeatureIds(images, id_kind)
    keys: dict[CaptionedImage, str] = {}

    def is_repeat(image: CaptionedImage, entry: FeatureEntry) -> bool:
        if image in keys:
            skipped.append(Skipped("second copy of features", entry.key, entry.origin))
        return image in keys

    def decoded() -> Iterator[tuple[CaptionedImage, FeatureEntry, Regions]]:
        for entry in tqdm(entries, "Importing", unit="image", delay=1):
            image = ids.find(entry.key)
            if image is None:
                skipped.append(Skipped("features with no captions", entry.key, entry.origin))
            elif is_repeat(image, entry):
                continue
            elif _holds(shards, entry.key, entry.stamp):
                keys[image] = entry.key
            else:
                try:
                    yield image, entry, entry.load()
                except DgcnError as error:
                    skipped.append(Skipped("damaged features", entry.origin, str(error)))

    # The first few entries vote on the width, so that a wrong first row does not reject the rest.
    stream = decoded()
    first = [] if shards.width else list(itertools.islice(stream, WIDTH_VOTERS))
    votes = collections.Counter(regions.features.shape[1] for _, _, regions in first)
    width = shards.width or max(votes, key=votes.__getitem__, default=0)
    for image, entry, regions in itertools.chain(first, stream):
        if regions.features.shape[1] != width:
            detail = f"{entry.key} is {regions.features.shape[1]} wide, the others {width}"
            skipped.append(Skipped("features of another width", entry.origin, detail))
        elif not is_repeat(image, entry):
            shards.add(entry.key, entry.stamp, regions)
            keys[image] = entry.key
    skipped += [Skipped("captions with no features", name_of(i)) for i in images if i not in keys]
    return {key: image for image, key in keys.items()}
