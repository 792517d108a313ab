"""Each image's split: the captions' own, or a seeded one that holds as others come and go."""

import collections
import contextlib
import dataclasses
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self

from scipy.cluster.hierarchy import DisjointSet

from dgcn_jax.data.store import SMALL_COLLECTION
from dgcn_jax.errors import DgcnError
from dgcn_jax.options import SplitOptions
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.checksums import checksum_holds, read_table, with_checksum
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import read_json, write_json
from dgcn_jax.values import CaptionedImage, Skipped

log = logging.getLogger(__name__)

DEFAULT_FRACTION = 0.1
MOST_BY_DEFAULT = 5000

Fractions = dict[str, float | None]
"""The share of each split that is drawn. None asks for the default."""
FILE = "splits.json"


def size_of(fraction: float | None, images: int) -> int:
    if fraction is None:
        return min(max(round(images * DEFAULT_FRACTION), 1), MOST_BY_DEFAULT)
    return max(round(images * fraction), fraction > 0)


def hold_out(
    keys: Collection[str],
    fractions: Fractions,
    seed: int,
    known: Mapping[str, str] | None = None,
    resized: Collection[str] = (),
) -> dict[str, str]:
    """The split of each key that is not for training.

    Keys keep their `known` splits, and new ones fill what each split lacks of its share. Only for
    a `resized` split do known keys move, and then as few as will do.
    """
    known = known or {}
    ranked = sorted(keys, key=lambda key: digest(ascii((seed, key)).encode()))
    held = {key: known[key] for key in ranked if known.get(key, "train") != "train"}
    for split, fraction in fractions.items():
        size = size_of(fraction, len(keys))
        members = [key for key in ranked if held.get(key) == split]
        free = [key for key in ranked if key not in held and (key not in known or split in resized)]
        free.sort(key=lambda key: known.get(key) == "train")  # A model may have learned those.
        missing = min(size - len(members), len(keys) - len(held) - 1)
        held |= dict.fromkeys(free[: max(missing, 0)], split)
        for key in members[size:] if split in resized else ():
            del held[key]
        ranked.reverse()  # Each split starts from its own end of the ranking.
    return held


@dataclasses.dataclass
class SplitHistory:
    """What a data set remembers of its splits."""

    splits: dict[str, str] = dataclasses.field(default_factory=dict)
    """The last split of every key that the data set ever had."""
    seed: int | None = None
    """None if it is not known, as in a data set without this file."""
    fractions: Fractions = dataclasses.field(default_factory=dict)
    current: set[str] = dataclasses.field(default_factory=set)
    """The keys in the table of images."""
    lends_val: bool = False
    """As `Dataset.lends_val`."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The table of images has the last word, since this file is written after it."""
        history = cls()
        with contextlib.suppress(FileNotFoundError, DgcnError):
            stored = read_json(folder / FILE)
            if isinstance(stored, dict) and checksum_holds(stored):
                history = cls(stored["splits"], stored["seed"], stored["fractions"])
                history.lends_val = stored.get("lends_val", False)
        if (folder / FILE).exists() and not history.splits:
            log.warning(f"{folder / FILE} is damaged, so images that had left count as new.")
        with contextlib.suppress(DgcnError, FileNotFoundError, KeyError, TypeError):
            header = read_json(folder / "dataset.json")
            table = folder / "tables" / header["tables"]["images"]
            rows = read_table(table, upgrade.names_tables_by_content(header))
            history.splits |= {row["key"]: row["split"] for row in rows}
            history.current = {row["key"] for row in rows}
            history.lends_val = header.get("lends_val", False)
        return history

    def write(self, folder: Path) -> None:
        stored = {"splits": self.splits, "seed": self.seed, "fractions": self.fractions}
        write_json(folder / FILE, with_checksum(stored | {"lends_val": self.lends_val}), indent=0)

    def follow_content(self, before: Mapping[str, int], now: Mapping[str, int]) -> None:
        """A renamed or copied photo has the split of the original. Both label keys by content."""
        # A name that has left follows its photo, which a new seed may have moved since.
        known = sorted(self.splits.keys() & before.keys(), key=lambda k: (k in self.current, k))
        by_content = {before[key]: self.splits[key] for key in known}
        self.splits |= {key: by_content[before[key]] for key in known if key not in self.current}
        for key, label in now.items():
            if label in by_content and (key not in self.splits or before.get(key) != label):
                self.splits[key] = by_content[label]

    def draw(self, groups: Mapping[str, str], asked: Fractions, seed: int | None) -> dict[str, str]:
        """Splits the keys of `groups`, and remembers how. What is None stays as it was.

        `asked` has the splits to draw. The keys of one group go together.
        """
        earlier = {k: split for k, split in self.splits.items() if split in ("train", *asked)}
        before = {split: self._fraction(split, earlier) for split in asked}
        fractions = {split: before[split] if x is None else x for split, x in asked.items()}
        if sum(share or 0 for share in fractions.values()) >= 1:
            raise DgcnError(
                "With the fraction that this data set has kept, no image is left to train on. "
                "Give both `val_fraction` and `test_fraction`."
            )
        resized = [
            split
            for split, share in fractions.items()
            if size_of(share, len(earlier)) != size_of(before[split], len(earlier))
        ]
        if self.seed is None and _explains(seed or 0, earlier, before):
            self.seed = seed or 0
        known = {key: earlier.get(key, "train") for key in groups if key in self.splits}
        if seed not in (None, self.seed):
            self.seed, known = seed, {}
        self.fractions = fractions

        # Where a group's keys differ, as when a new record joins two, all go to training.
        in_order = sorted(known, key=lambda key: (known[key] == "train", key))
        was = {groups[key]: known[key] for key in in_order}
        held = hold_out(set(groups.values()), fractions, self.seed or 0, was, resized)
        return {key: held.get(group, "train") for key, group in groups.items()}

    def _fraction(self, split: str, earlier: Mapping[str, str]) -> float | None:
        """As it was recorded, or else as the images show it."""
        if split in self.fractions or len(earlier) < 3:  # Fewer cannot show it.
            return self.fractions.get(split)
        size = list(earlier.values()).count(split)
        return None if size == size_of(None, len(earlier)) else size / len(earlier)


def _explains(seed: int, splits: Mapping[str, str], fractions: Fractions) -> bool:
    held = {key: split for key, split in splits.items() if split != "train"}
    return hold_out(splits, fractions, seed) == held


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
    is_new = not history.splits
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
        if is_new and options.test_fraction is None and len(images) < SMALL_COLLECTION:
            fractions["test"] = 0.0
    for key in [key for key in splits if images[key].unchecked and splits[key] != "train"]:
        skipped.append(Skipped("held-out image with unchecked captions", key, splits.pop(key)))
    groups = _groups({key: images[key] for key in splits if splits[key] == "train"}, contents)
    unchecked = {group for key, group in groups.items() if images[key].unchecked}
    groups = {key: group for key, group in groups.items() if group not in unchecked}
    drawn = history.draw(groups, fractions, options.seed)
    splits |= drawn
    is_default = not given and history.fractions["val"] is None
    history.lends_val = is_default and (is_new or history.lends_val)
    if names := " and ".join(split for split in fractions if split in drawn.values()):
        notes.append(f"The captions give no {names} split: made a seeded split by image (`seed`).")
    counts = collections.Counter(splits.values())
    if history.lends_val and counts["val"] and counts["train"] < SMALL_COLLECTION:
        notes.append(
            "By default, the exported model learns from the val images too. "
            "To keep images from it, give `test_fraction` or `val_fraction`."
        )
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
