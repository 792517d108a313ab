"""The split that each image of a data set is in."""

import collections
import dataclasses
from collections.abc import Collection, Mapping

from scipy.cluster.hierarchy import DisjointSet

from dgcn_jax.errors import DgcnError
from dgcn_jax.preparation.captioned import SplitOptions
from dgcn_jax.preparation.split_history import SplitHistory
from dgcn_jax.values import CaptionedImage, Skipped


def assign_splits(
    images: dict[str, CaptionedImage],
    options: SplitOptions,
    skipped: list[Skipped],
    notes: list[str],
    history: SplitHistory | None = None,
    contents: Mapping[str, int] | None = None,
) -> dict[str, CaptionedImage]:
    """Keeps the files' own splits, and draws those that are missing and wanted from training.

    The `history` of a data set that was prepared before holds images in place, and is added to.
    `contents` gives one label to the keys that are copies of one photo.
    """
    history, contents = history or SplitHistory(), contents or {k: n for n, k in enumerate(images)}
    given = {image.split for image in images.values() if image.split}
    fractions = {"val": options.val_fraction, "test": options.test_fraction}
    if given:
        asked = {split for split, share in fractions.items() if share is not None}
        if twice := given & asked:
            split = min(twice)
            raise DgcnError(f"The captions have a {split} split, so leave out `{split}_fraction`.")
        asked |= {split for split, share in history.fractions.items() if share} - given
        fractions = {split: share for split, share in fractions.items() if split in asked}
        skipped += [Skipped("in no split", key) for key in sorted(images) if not images[key].split]
        splits = {key: image.split for key, image in images.items() if image.split}
    else:
        splits = dict.fromkeys(images, "train")
    for key in [key for key in splits if images[key].unchecked and splits[key] != "train"]:
        skipped.append(Skipped("held-out image with unchecked captions", key, splits.pop(key)))
    groups = _groups({key: images[key] for key in splits if splits[key] == "train"}, contents)
    unchecked = {group for key, group in groups.items() if images[key].unchecked}
    groups = {key: group for key, group in groups.items() if group not in unchecked}
    drawn = history.draw(groups, fractions, options.seed)
    splits |= drawn
    if names := " and ".join(split for split in fractions if split in drawn.values()):
        notes.append(f"The captions give no {names} split: made a seeded split by image (`seed`).")
    notes += _copies(splits, contents, drawn)
    notes += _changes(history.splits, splits)
    if "val" not in splits.values():
        is_wanted = history.fractions.get("val", 0) != 0
        remedy = "New images, or a new `seed`, fill it" if is_wanted else "`val_fraction` makes one"
        notes.append(f"With no val split, training cannot stop early. {remedy}.")
    history.splits |= splits
    return {key: dataclasses.replace(images[key], split=split) for key, split in splits.items()}


def _groups(images: Mapping[str, CaptionedImage], contents: Mapping[str, int]) -> dict[str, str]:
    """One name for the photos of a record and all their copies."""
    joined, firsts = DisjointSet(images), dict[object, str]()
    for key, image in images.items():
        for shared in (contents[key], *image.groups):
            joined.merge(firsts.setdefault(shared, key), key)
    names: dict[str, str] = {}
    for keys in joined.subsets():
        names |= dict.fromkeys(keys, min(keys))
    return names


def _copies(
    splits: Mapping[str, str], contents: Mapping[str, int], drawn: Collection[str]
) -> list[str]:
    notes = []
    if repeats := len(drawn) - len({contents[key] for key in drawn}):
        notes.append(f"{repeats:,} images are copies of others, and each shares that one's split.")
    trained = {contents[key] for key, split in splits.items() if split == "train"}
    for name in ("val", "test"):
        if count := sum(split == name and contents[k] in trained for k, split in splits.items()):
            notes.append(
                f"{count:,} {name} images are copies of training images. Your splits are kept, "
                "and scores will also be given without those."
            )
    return notes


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
