"""The captioned images of a data set that is being prepared, and the split that each is in."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.preparation.split_history import SplitHistory
from dgcn_jax.readers.captions.reading import CaptionOptions, read_captions
from dgcn_jax.readers.folders import Photos
from dgcn_jax.readers.matching import name_of
from dgcn_jax.records import CaptionedImage, Skipped
from dgcn_jax.text.tokenizer import tokenize


@dataclasses.dataclass(frozen=True)
class SplitOptions:
    val_captions: Sequence[Path] = ()
    test_captions: Sequence[Path] = ()
    val_fraction: float | None = None
    test_fraction: float | None = None
    seed: int | None = None
    """It and the fractions, if None, are as the data set has them, or else the defaults."""

    def __post_init__(self) -> None:
        shares = [self.val_fraction or 0, self.test_fraction or 0]
        if min(shares) < 0 or not sum(shares) < 1:
            raise DgcnError(
                "--val-fraction and --test-fraction must be 0 or more, and sum below 1."
            )


def read_with_splits(
    paths: Sequence[Path], options: CaptionOptions, splits: SplitOptions, photos: Photos
) -> tuple[list[CaptionedImage], list[Skipped]]:
    images, skipped = read_captions(paths, options, photos)
    if not splits.val_captions and not splits.test_captions:
        return images, skipped
    by_id = {i.id: dataclasses.replace(i, split=i.split or "train") for i in images}
    for split, files in (("val", splits.val_captions), ("test", splits.test_captions)):
        held, more = read_captions(files, options, photos) if files else ([], [])
        skipped += more
        for image in held:
            if image.id in by_id:
                raise DgcnError(
                    f"Image {image.id} is in --{split}-captions, and in another caption file too. "
                    "An image belongs to one split."
                )
            by_id[image.id] = dataclasses.replace(image, split=split)
    return list(by_id.values()), skipped


def without_wordless(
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


def assign_splits(
    images: dict[str, CaptionedImage],
    options: SplitOptions,
    skipped: list[Skipped],
    notes: list[str],
    history: SplitHistory | None = None,
) -> dict[str, CaptionedImage]:
    """Keeps the files' own splits, and draws those that are missing and wanted from training.

    The `history` of a data set that was prepared before holds images in place, and is added to.
    """
    history = history or SplitHistory()
    given = {image.split for image in images.values() if image.split}
    fractions = {"val": options.val_fraction, "test": options.test_fraction}
    if given:
        asked = {split for split, share in fractions.items() if share is not None}
        if twice := given & asked:
            split = min(twice)
            raise DgcnError(f"The captions have a {split} split, so leave out --{split}-fraction.")
        asked |= {split for split, share in history.fractions.items() if share} - given
        fractions = {split: share for split, share in fractions.items() if split in asked}
        skipped += [Skipped("in no split", key) for key in sorted(images) if not images[key].split]
        splits = {key: image.split for key, image in images.items() if image.split}
    else:
        splits = dict.fromkeys(images, "train")
    groups = {key: images[key].group or key for key in splits if splits[key] == "train"}
    drawn = history.draw(groups, fractions, options.seed)
    splits |= drawn
    if names := " and ".join(split for split in fractions if split in drawn.values()):
        notes.append(f"The captions give no {names} split: made a seeded split by image (--seed).")
    notes += _changes(history.splits, splits)
    if "val" not in splits.values():
        is_wanted = history.fractions.get("val", 0) != 0
        remedy = "New images, or a new --seed, fill it" if is_wanted else "--val-fraction makes one"
        notes.append(f"With no val split, training cannot stop early. {remedy}.")
    history.splits |= splits
    return {key: dataclasses.replace(images[key], split=split) for key, split in splits.items()}


def _changes(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    if not before:
        return []
    known = [(before[key], split) for key, split in now.items() if key in before]
    moves = collections.Counter((old, new) for old, new in known if old != new)
    kept, added = len(known) - moves.total(), len(now) - len(known)
    notes = [f"{kept:,} images keep their split, and {added:,} are new."]
    if moves:
        ways = (f"{count:,} from {old} to {new}" for (old, new), count in sorted(moves.items()))
        notes.append(f"{moves.total():,} images moved to another split: {', '.join(ways)}.")
    if any(old == "train" for old, _ in moves):
        notes.append("A model that was trained on the earlier split will score too high on this.")
    return notes
