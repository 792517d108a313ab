"""Captions and photos, or captions and features, to a stored data set."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dgcn_jax.cluster.connection import connect
from dgcn_jax.data.copies import BLANK, Pixels, Thumbnail, copy_labels, write_thumbnails
from dgcn_jax.data.shards import Stored
from dgcn_jax.data.source import Source
from dgcn_jax.data.store import holds_features, holds_sentences, stored_source, writing
from dgcn_jax.errors import DgcnError
from dgcn_jax.options import ExtractorOptions, PrepareOptions, part
from dgcn_jax.photos.decoding import find_photos, photo_size
from dgcn_jax.photos.folders import Photos
from dgcn_jax.preparation.captioned import read_with_splits, without_wordless
from dgcn_jax.preparation.facts import FactSources
from dgcn_jax.preparation.ingest import PhotoKeeper, extract_photos, import_features
from dgcn_jax.preparation.sentences import check_sentences, embedded, without_held_out
from dgcn_jax.preparation.splits import SplitHistory, assign_splits
from dgcn_jax.preparation.summary import SKIPPED_FILE, Summary
from dgcn_jax.pretrained.specs import choose_spec
from dgcn_jax.pretrained.weights import pinned
from dgcn_jax.readers.captions.reading import CaptionOptions, photos_beside
from dgcn_jax.readers.captions.sentences import read_sentences
from dgcn_jax.readers.captions.unchecked import UNCHECKED
from dgcn_jax.readers.features.reading import read_features
from dgcn_jax.readers.matching import match_photos, name_of, photo_finder
from dgcn_jax.storage.cloud import mirrored
from dgcn_jax.storage.files import write_csv
from dgcn_jax.values import CaptionedImage, Skipped

_Contents = dict[str, tuple[str, Pixels]]
"""Each key's digest of its features, and its thumbnail."""


def prepare(options: PrepareOptions) -> Summary:
    """Writes or updates the data set. With `features`, photos are not extracted."""
    out, images, features = options.out, options.images, options.features
    reading, extractor = part(CaptionOptions, options), part(ExtractorOptions, options)
    if features and extractor != ExtractorOptions():
        raise DgcnError("An extractor works on `images`. Leave it out when giving `features`.")
    if on_cluster := options.ray is not None:
        if features:
            raise DgcnError("`ray` extracts from `images`. Leave it out when giving `features`.")
        connect(str(options.ray))
    files, texts = [*options.captions, *options.val_captions, *options.test_captions], []
    if options.sentences:  # The columns that were named are the captions', if there are any.
        own = CaptionOptions(options.encoding) if files else reading
        texts = read_sentences(options.sentences, own)
    if texts and not files:
        if images or features or isinstance(options.facts, Path):
            raise DgcnError("Photos, features and facts need `captions`. Sentences need none.")
        return _sentences_alone(texts, out, extractor)
    photos = photos_beside(files) if images is None else find_photos(images)
    notes: list[str] = []

    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dgcn-photos-")))
        on_hand = Photos(photos, scratch)
        captioned, skipped = read_with_splits(options.captions, reading, options, on_hand, notes)
        if images is None and not photos and not features:
            raise DgcnError("Give `images`, a folder of photos, or `features`.")
        captioned = without_wordless(captioned, skipped)
        with_photo, without_photo = match_photos(captioned, photos)
        if features:
            entries = read_features(features, options.boxes)
        elif with_photo:
            find = photo_finder(tuple(photos))
            counted = {k for one in skipped if one.reason == UNCHECKED for k in find(one.item)}
            others = sorted(photos.keys() - with_photo.keys() - counted)
            skipped += without_photo + [Skipped("photo with no captions", key) for key in others]
        else:
            other = f"a photo is named {next(iter(photos))!r}" if photos else f"{images} has none"
            raise DgcnError(_nothing_matches("photo", captioned, other))
        sources = FactSources(options.facts, options.encoding, captioned, with_photo, photos)

        folder, publish = stack.enter_context(mirrored(out))
        source = _source(features, extractor, folder)
        if texts:
            check_sentences(texts, source)
        history = SplitHistory.read(folder)
        writer = stack.enter_context(writing(folder, source))
        writer.shards.after_shard, known = publish, len(skipped)
        keeper = PhotoKeeper(folder, source.extractor, not options.no_photos)
        before = _contents(writer.shards.stored.values(), keeper.thumbnails)
        if source.extractor is None:
            sized = _with_sizes(captioned, {image: photos[k] for k, image in with_photo.items()})
            kept = import_features(writer.shards, entries, sized, options.feature_ids, skipped)
        else:
            wanted = {key: photos[key] for key in with_photo}
            good = extract_photos(
                writer.shards, wanted, source.extractor, keeper, skipped, on_cluster
            )
            kept = {key: with_photo[key] for key in good}
        if not kept:
            first = skipped[known]
            other = f"the first left out is {first.item!r}: {first.reason} ({first.detail})"
            raise DgcnError(_nothing_matches("usable photo or features", captioned, other))
        writer.shards.finish()

        stored = {key: writer.shards.stored[key] for key in sorted(kept)}
        by_id = {image.id: photos[key] for key, image in with_photo.items()}
        copies = keeper.complete({stored[k]: by_id[x.id] for k, x in kept.items() if x.id in by_id})
        earlier, labels = _labelled(before, _contents(stored.values(), keeper.thumbnails))
        history.follow_content(earlier, labels)
        kept = assign_splits(kept, options, skipped, notes, history, labels)
        kept = sources.added_to(kept, notes)
        rows = [(image, stored[key]) for key, image in kept.items()]
        if holds_sentences(folder) and not texts:
            notes.append("Left out the sentences that it had. Give `sentences` again to keep them.")
        texts = without_held_out(texts, kept.values(), notes)
        writer.commit(rows, copies, embedded(texts, source) if texts else None, history.lends_val)
        history.write(folder)
        write_thumbnails(folder, keeper.thumbnails)
        write_csv(
            folder / SKIPPED_FILE,
            [("reason", "item", "detail"), *map(dataclasses.astuple, skipped)],
        )
    notes += _geometry_notes(rows)
    return Summary(out, source, list(kept.values()), skipped, notes, len(texts))


def _sentences_alone(texts: Sequence[str], out: str, extractor: ExtractorOptions) -> Summary:
    with mirrored(out) as (folder, _):
        if holds_features(folder):
            raise DgcnError(f"{out} holds photos. Give their `captions` too, or another `out`.")
        check_sentences(texts, source := _source((), extractor, folder))
        with writing(folder, source) as writer:
            writer.commit([], None, embedded(texts, source))
    return Summary(out, source, [], [], [], len(texts))


def _source(features: Sequence[Path], extractor: ExtractorOptions, folder: Path) -> Source:
    if features:
        return Source("imported", files=tuple(path.resolve().name for path in features))
    before = (stored_source(folder) or Source("photos")).extractor
    if not (before and holds_features(folder)):
        # After a start that failed, other options are a correction, and owe that start nothing.
        stored = before if extractor == ExtractorOptions() else None
        return Source("photos", pinned(choose_spec(stored, **vars(extractor))))
    spec = choose_spec(before, **vars(extractor))
    # The hub's weights stay as they were recorded. A folder may have changed.
    is_settled = spec.weights == before.weights and not Path(spec.weights).is_dir()
    return Source("photos", spec if is_settled else pinned(spec))


def _contents(records: Iterable[Stored], thumbnails: Mapping[str, Thumbnail]) -> _Contents:
    blank = Thumbnail("", BLANK)
    return {one.key: (one.digest, thumbnails.get(one.key, blank).pixels) for one in records}


def _labelled(before: _Contents, now: _Contents) -> tuple[dict[str, int], dict[str, int]]:
    """The keys of both, with one label for all copies of a photo."""
    gone = {k: image for k, image in before.items() if k not in now or now[k][0] != image[0]}
    found = copy_labels([*gone.values(), *now.values()], start=len(gone)).tolist()
    labels = dict(zip(now, found[len(gone) :], strict=True))
    unchanged = {key: labels[key] for key in before if key not in gone}
    return unchanged | dict(zip(gone, found, strict=False)), labels


def _nothing_matches(what: str, captioned: Sequence[CaptionedImage], other: str) -> str:
    image = captioned[0]
    known_as = "" if str(image.id) == name_of(image) else f" (id {image.id})"
    return (
        f"No caption has a {what}. The captions name {name_of(image)!r}{known_as}; {other}. "
        "If another column names the images, give it as `image_column`."
    )


def _with_sizes(
    images: Sequence[CaptionedImage], photos: dict[CaptionedImage, Path]
) -> list[CaptionedImage]:
    def sized(image: CaptionedImage) -> CaptionedImage:
        if image.size is None and image in photos:
            # An unreadable photo leaves the size to the boxes, and the summary counts those.
            with contextlib.suppress(DgcnError):
                return dataclasses.replace(image, size=photo_size(photos[image]))
        return image

    return [sized(image) for image in images]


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
            "train with `config.model.object_input=features`."
        )
    return notes
