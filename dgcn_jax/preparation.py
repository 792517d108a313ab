"""Captions and photos, or captions and features, to a stored data set."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from dgcn_jax.cloud import mirrored
from dgcn_jax.data import photo_store
from dgcn_jax.data.matching import match_photos, name_of
from dgcn_jax.data.shards import Stored
from dgcn_jax.data.source import Source
from dgcn_jax.data.splits import hold_out
from dgcn_jax.data.store import stored_source, writing
from dgcn_jax.data.summary import SKIPPED_FILE, Summary
from dgcn_jax.errors import DgcnError
from dgcn_jax.files import write_csv
from dgcn_jax.ingest import extract_photos, import_features
from dgcn_jax.readers.captions import CaptionOptions, read_captions
from dgcn_jax.readers.features import read_features
from dgcn_jax.records import CaptionedImage, ExtractorSpec, ImageId, Skipped
from dgcn_jax.tokenizer import tokenize
from dgcn_jax.vision.photos import find_photos, open_photo
from dgcn_jax.vision.specs import DEFAULT_EXTRACTOR, RESNET_CROP, make_spec


@dataclasses.dataclass(frozen=True)
class SplitOptions:
    val_captions: Sequence[Path] = ()
    test_captions: Sequence[Path] = ()
    val_fraction: float | None = None
    test_fraction: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        shares = [self.val_fraction or 0, self.test_fraction or 0]
        if min(shares) < 0 or not sum(shares) < 1:
            raise DgcnError(
                "--val-fraction and --test-fraction must be 0 or more, and sum below 1."
            )


def prepare(
    *,
    captions: Sequence[Path],
    out: str | Path,
    images: Path | None = None,
    features: Sequence[Path] = (),
    boxes: Sequence[Path] = (),
    feature_ids: str | None = None,
    extractor: ExtractorSpec | None = None,
    caption_options: CaptionOptions | None = None,
    splits: SplitOptions | None = None,
    keep_photos: bool = True,
) -> Summary:
    """Writes or updates the data set in `out`. With `features`, photos are not extracted."""
    if images is None and not features:
        raise DgcnError("Give --images, a folder of photos, or --features.")
    if features and extractor:
        raise DgcnError("An extractor works on --images. Leave it out when giving --features.")
    splits = splits or SplitOptions()
    captioned, skipped = _read_captions(captions, caption_options or CaptionOptions(), splits)
    photos = {} if images is None else find_photos(images)
    captioned = _without_wordless(captioned, skipped)
    with_photo, without_photo = match_photos(captioned, photos)

    with mirrored(str(out)) as (folder, publish):
        if features:
            entries = read_features(features, boxes)
            source = Source("imported", files=tuple(path.resolve().name for path in features))
        else:
            before = stored_source(folder) or Source("photos")
            spec = extractor or before.extractor or make_spec(DEFAULT_EXTRACTOR)
            source = Source("photos", spec)
            skipped += without_photo
            skipped += [
                Skipped("photo with no captions", key) for key in photos if key not in with_photo
            ]
            if not with_photo:
                other = (
                    f"a photo is named {next(iter(photos))!r}" if photos else f"{images} has none"
                )
                raise DgcnError(_nothing_matches("photo", captioned, other))

        with writing(folder, source) as writer:
            writer.shards.after_shard, known = publish, len(skipped)
            if features:
                sized = _with_sizes(
                    captioned, {image: photos[k] for k, image in with_photo.items()}
                )
                kept = import_features(writer.shards, entries, sized, feature_ids, skipped)
            else:
                good = extract_photos(
                    writer.shards, {k: photos[k] for k in with_photo}, spec, skipped
                )
                kept = {key: with_photo[key] for key in good}
            if not kept:
                first = skipped[known]
                other = f"the first left out is {first.item!r}: {first.reason} ({first.detail})"
                raise DgcnError(_nothing_matches("usable photo or features", captioned, other))
            writer.shards.finish()

            notes: list[str] = []
            kept = _assign_splits(kept, splits, skipped, notes)
            rows = [(image, writer.shards.stored[key]) for key, image in kept.items()]
            files = {image.id: photos[key] for key, image in with_photo.items()}
            writer.commit(rows, _copy_photos(rows, files, source, folder) if keep_photos else None)
            write_csv(
                folder / SKIPPED_FILE,
                [("reason", "item", "detail"), *map(dataclasses.astuple, skipped)],
            )
    return Summary(str(out), source, list(kept.values()), skipped, notes + _geometry_notes(rows))


def _copy_photos(
    rows: Sequence[tuple[CaptionedImage, Stored]],
    files: dict[ImageId, Path],
    source: Source,
    out: Path,
) -> dict[str, str]:
    """Returns the name of each key's copy. A ResNet's are large enough for it to be tuned on."""
    spec, side = source.extractor, photo_store.SHORTER_SIDE
    if spec and spec.name.startswith("resnet"):
        side = max(side, round(spec.input_size / RESNET_CROP))
    names, openers = {}, {}
    for image, stored in rows:
        if image.id in files:
            name = names[stored.key] = photo_store.photo_name(stored.key, stored.stamp)
            openers[name] = functools.partial(open_photo, files[image.id])
    photo_store.keep_photos(out, openers, side)
    return {key: name for key, name in names.items() if (out / name).exists()}


def _nothing_matches(what: str, captioned: Sequence[CaptionedImage], other: str) -> str:
    image = captioned[0]
    known_as = "" if str(image.id) == name_of(image) else f" (id {image.id})"
    return f"No caption has a {what}. The captions name {name_of(image)!r}{known_as}; {other}."


def _read_captions(
    paths: Sequence[Path], options: CaptionOptions, splits: SplitOptions
) -> tuple[list[CaptionedImage], list[Skipped]]:
    images, skipped = read_captions(paths, options)
    if not splits.val_captions and not splits.test_captions:
        return images, skipped
    by_id = {i.id: dataclasses.replace(i, split=i.split or "train") for i in images}
    for split, files in (("val", splits.val_captions), ("test", splits.test_captions)):
        held, more = read_captions(files, options) if files else ([], [])
        skipped += more
        for image in held:
            if image.id in by_id:
                raise DgcnError(
                    f"Image {image.id} is in --{split}-captions, and in another caption file too. "
                    "An image belongs to one split."
                )
            by_id[image.id] = dataclasses.replace(image, split=split)
    return list(by_id.values()), skipped


def _without_wordless(
    images: Sequence[CaptionedImage], skipped: list[Skipped]
) -> list[CaptionedImage]:
    kept = []
    for image in images:
        wordless = [caption for caption in image.captions if not tokenize(caption)]
        skipped += [Skipped("caption with no words", name_of(image), text) for text in wordless]
        if captions := tuple(text for text in image.captions if text not in wordless):
            kept.append(dataclasses.replace(image, captions=captions))
    if not kept:
        raise DgcnError(f"No caption has a word in it. The first is {images[0].captions[0]!r}.")
    return kept


def _with_sizes(
    images: Sequence[CaptionedImage], photos: dict[CaptionedImage, Path]
) -> list[CaptionedImage]:
    def sized(image: CaptionedImage) -> CaptionedImage:
        if image.size is None and image in photos:
            # An unreadable photo leaves the size to the boxes, and the summary counts those.
            unreadable = contextlib.suppress(OSError, Image.DecompressionBombError)
            with unreadable, Image.open(photos[image]) as photo:
                return dataclasses.replace(image, size=photo.size)
        return image

    return [sized(image) for image in images]


def _assign_splits(
    images: dict[str, CaptionedImage],
    options: SplitOptions,
    skipped: list[Skipped],
    notes: list[str],
) -> dict[str, CaptionedImage]:
    """Keeps the files' own splits, and draws those that are missing and wanted from training."""
    given = {image.split for image in images.values() if image.split}
    fractions = {"val": options.val_fraction, "test": options.test_fraction}
    if given:
        fractions = {split: share for split, share in fractions.items() if share is not None}
        if twice := given & set(fractions):
            split = min(twice)
            raise DgcnError(f"The captions have a {split} split, so leave out --{split}-fraction.")
        skipped += [Skipped("in no split", key) for key in sorted(images) if not images[key].split]
        splits = {key: image.split for key, image in images.items() if image.split}
    else:
        splits = dict.fromkeys(images, "train")
    held = hold_out([key for key in splits if splits[key] == "train"], fractions, options.seed)
    splits |= held
    if held:
        drawn = " and ".join(dict.fromkeys(held.values()))
        notes.append(f"The captions give no {drawn} split: made a seeded split by image (--seed).")
    if "val" not in splits.values():
        notes.append("With no val split, training cannot stop early. --val-fraction makes one.")
    return {key: dataclasses.replace(images[key], split=split) for key, split in splits.items()}


def _geometry_notes(rows: Sequence[tuple[CaptionedImage, Stored]]) -> list[str]:
    notes = []
    unsized = [image for image, stored in rows if stored.has_boxes and not stored.size]
    if given := sum(image.size is not None for image in unsized):
        notes.append(f"Took the size of {given:,} images from the captions file or the photo.")
    if guessed := len(unsized) - given:
        notes.append(f"Took the size of {guessed:,} images from the extent of their boxes.")
    if boxless := sum(not stored.has_boxes for _, stored in rows):
        notes.append(
            f"{boxless:,} images have no boxes, which the object graph needs: "
            "train with --config.model.object_input=features."
        )
    return notes
