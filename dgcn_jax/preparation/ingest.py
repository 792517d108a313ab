"""Fills a data set from photos or from feature files, leaving out what it holds."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from dgcn_jax.data.copies import (
    SHORTER_SIDE,
    TILE_SIDE,
    Thumbnail,
    is_intact,
    keep_photo,
    photo_name,
    read_thumbnails,
    thumbnail_pixels,
)
from dgcn_jax.data.shards import ShardWriter, Stored
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import UnsupportedPhoto, open_photo
from dgcn_jax.pretrained.specs import RESNET_CROP
from dgcn_jax.readers.matching import FeatureIds, name_of
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.storage.digests import digest
from dgcn_jax.values import CaptionedImage, ExtractorSpec, FeatureEntry, Regions, Skipped

WIDTH_VOTERS = 15


class PhotoKeeper:
    """Keeps a thumbnail and a small copy of each photo, beside its features."""

    def __init__(self, folder: Path, spec: ExtractorSpec | None, keeps_copies: bool) -> None:
        self.thumbnails = read_thumbnails(folder)
        self._folder, self._keeps_copies, self._side = folder, keeps_copies, SHORTER_SIDE
        if spec and spec.embeds:
            self._side = TILE_SIDE
        if spec and spec.name.startswith("resnet"):  # Large enough for it to be tuned on.
            self._side = max(SHORTER_SIDE, round(spec.input_size / RESNET_CROP))

    def keep(self, key: str, stamp: str, photo: Image.Image) -> None:
        self.thumbnails[key] = Thumbnail(stamp, thumbnail_pixels(photo))
        if self._keeps_copies:
            keep_photo(photo, self._folder / photo_name(key, stamp), self._side)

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


def extract_photos(
    shards: ShardWriter,
    photos: Mapping[str, Path],
    spec: ExtractorSpec,
    keeper: PhotoKeeper,
    skipped: list[Skipped],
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
        from dgcn_jax.pretrained.extractor import Extractor

        done = len(stamps) - len(missing)
        results = Extractor(spec).extract(missing, lambda key, x: keeper.keep(key, stamps[key], x))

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
