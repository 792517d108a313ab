"""Tells what we wrote from what a person wrote. Text is ours only while it fits its mark.

A result file has a mark in each row. Other files have theirs in a hidden ledger in their folder.
"""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.digests import digest
from dgcn_jax.values import CaptionedImage, Skipped

MARK_FIELD = "unchecked"
TO_REVIEW = "yes"
"""In place of a mark, beside a person's caption that `dgcn review` should show."""
LEDGER = ".dgcn-written.jsonl"
UNCHECKED = "a model's caption that nobody has checked"
_MARK = re.compile(r"\s*dgcn-(\w{8})(?:-(\w{8})-(\w{8})-(\w{8}))?\s*")


def fingerprint(content: str | Path) -> str:
    """Of a file's bytes, or of a text whatever a spreadsheet or an editor did to its spacing."""
    if isinstance(content, Path):
        return digest(content)[:8]
    plain = unicodedata.normalize("NFC", " ".join(content.lstrip("\ufeff'").split()))
    return digest(plain.encode(errors="backslashreplace"))[:8]


class Mark(NamedTuple):
    """Fingerprints of what we wrote and, where a rerun must know, of what it was made from."""

    text: str = ""
    image: str = ""
    """The photo's content, or the features'."""
    folder: str = ""
    """Where the photo lay, which tells a changed photo from another of the same name."""
    model: str = ""
    """With its search."""

    def __str__(self) -> str:
        return "-".join(["dgcn", *filter(None, self)])

    def of(self, written: str | Path) -> "Mark":
        return self._replace(text=fingerprint(written))

    def reviewed(self) -> "Mark":
        """It fits no text, and still says which photo the caption is of."""
        return self._replace(text="reviewed")

    def fits(self, written: str | Path) -> bool:
        return bool(self.text) and self.text == fingerprint(written)


NO_MARK = Mark()


def find_mark(cells: Iterable[object]) -> Mark:
    """In any cell of a row, so that columns may be moved and renamed."""
    for cell in cells:
        if isinstance(cell, str) and "dgcn-" in cell and (found := _MARK.fullmatch(cell)):
            return Mark(*found.groups(""))
    return NO_MARK


def only_checked(
    images: Sequence[CaptionedImage], skipped: list[Skipped], advice: str = ""
) -> list[CaptionedImage]:
    """The others are added to `skipped`."""
    skipped += [Skipped(UNCHECKED, str(one.id), one.captions[0]) for one in images if one.unchecked]
    if not (checked := [image for image in images if not image.unchecked]):
        raise DgcnError(
            f"All {len(images):,} captions are a model's, and nobody has checked them. Check "
            "some with `dgcn review`, or edit those that are wrong. To accept one in an editor, "
            f"clear its cell in the column '{MARK_FIELD}', or add an empty line to its sidecar."
            f"{advice}"
        )
    return checked


class Entry(NamedTuple):
    mark: Mark = NO_MARK
    photo: str = ""
    """The name of the photo that the file is about."""


class Ledgers:
    """Reads each folder's ledger once. Lines are only added, and a file's last one holds."""

    def __init__(self) -> None:
        self._entries: dict[Path, dict[str, Entry]] = {}
        self._by_text: dict[Path, dict[str, dict[str, Mark]]] = {}

    def _of(self, folder: Path) -> dict[str, Entry]:
        if folder not in self._entries:
            entries = self._entries.setdefault(folder, {})
            by_text = self._by_text.setdefault(folder, {})
            ledger = folder / LEDGER
            for line in ledger.read_bytes().splitlines() if ledger.is_file() else ():
                with contextlib.suppress(ValueError, TypeError):  # A line that a full disk cut.
                    name, photo, mark = json.loads(line)
                    entries[name] = Entry(find_mark([mark]), photo)
            for mark, _ in entries.values():
                by_text.setdefault(mark.text, {})[mark.image] = mark
        return self._entries[folder]

    def entry(self, file: Path) -> Entry:
        return self._of(file.parent).get(file.name, Entry())

    def record(self, file: Path, mark: Mark, photo: str = "") -> None:
        self._of(file.parent)[file.name] = Entry(mark, photo)
        file.parent.mkdir(parents=True, exist_ok=True)
        with (file.parent / LEDGER).open("a", encoding="utf-8") as ledger:
            ledger.write("\n" + json.dumps([file.name, photo, str(mark)]))

    def sidecar_mark(self, file: Path, text: str, photo: Path | None) -> Mark:
        """NO_MARK if the text is a person's. They accept ours by adding an empty line to it.

        A sidecar that was renamed, or moved into a folder below, is known by its photo.
        """
        if text.replace(" ", "").endswith("\n\n"):
            return NO_MARK
        if (mark := self.entry(file).mark).fits(text):
            return mark
        for folder in file.absolute().parents if photo and photo.is_file() else ():
            marks = self._of(folder) and self._by_text[folder].get(fingerprint(text))
            if marks and photo and (moved := marks.get(fingerprint(photo))):
                return moved
        return NO_MARK


def check_ours(path: Path, option: str) -> None:
    """Raises unless `path`, which the user gave as `option`, is new, empty or as we wrote it."""
    if path.is_dir():
        raise DgcnError(f"`{option}` takes a file, and {path} is a folder.")
    if path.exists() and path.stat().st_size and not Ledgers().entry(path).mark.fits(path):
        raise DgcnError(
            f"{path} holds something else than what dgcn last wrote there. "
            f"Delete it, or give another `{option}`."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DgcnError(f"{path} cannot be written: {error.strerror}.") from None


@contextlib.contextmanager
def claimed(path: Path, option: str) -> Iterator[None]:
    """For a block that replaces `path` whole. What it writes, the next such block may replace."""
    check_ours(path, option)
    try:
        yield
    finally:
        if path.is_file():
            Ledgers().record(path, NO_MARK.of(path))
