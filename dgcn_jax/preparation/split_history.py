"""What a data set remembers of its splits, so that no image moves when others come or go."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from dgcn_jax.errors import DgcnError
from dgcn_jax.preparation.splits import Fractions, hold_out, size_of
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.checksums import checksum_holds, read_table, with_checksum
from dgcn_jax.storage.files import read_json, write_json

log = logging.getLogger(__name__)

FILE = "splits.json"


@dataclasses.dataclass
class SplitHistory:
    splits: dict[str, str] = dataclasses.field(default_factory=dict)
    """The last split of every key that the data set ever had."""
    seed: int | None = None
    """None if it is not known, as in a data set without this file."""
    fractions: Fractions = dataclasses.field(default_factory=dict)
    current: set[str] = dataclasses.field(default_factory=set)
    """The keys in the table of images."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The table of images has the last word, since this file is written after it."""
        history = cls()
        with contextlib.suppress(FileNotFoundError, DgcnError):
            stored = read_json(folder / FILE)
            if isinstance(stored, dict) and checksum_holds(stored):
                history = cls(stored["splits"], stored["seed"], stored["fractions"])
        if (folder / FILE).exists() and not history.splits:
            log.warning(f"{folder / FILE} is damaged, so images that had left count as new.")
        with contextlib.suppress(DgcnError, FileNotFoundError, KeyError, TypeError):
            header = read_json(folder / "dataset.json")
            table = folder / "tables" / header["tables"]["images"]
            rows = read_table(table, upgrade.names_tables_by_content(header))
            history.splits |= {row["key"]: row["split"] for row in rows}
            history.current = {row["key"] for row in rows}
        return history

    def write(self, folder: Path) -> None:
        stored = {"splits": self.splits, "seed": self.seed, "fractions": self.fractions}
        write_json(folder / FILE, with_checksum(stored), indent=0)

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
