"""The marks of files that have no room for one, in a hidden file in their folder.

It holds digests and names, and never a caption.
"""

import collections
import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dgcn_jax.errors import DgcnError
from dgcn_jax.records.origins import Photo, find_origin
from dgcn_jax.records.record import NO_MARK, Mark, find_mark
from dgcn_jax.storage import old_marks
from dgcn_jax.storage.digests import digest

LEDGER = ".dgcn-written.jsonl"


class Entry(NamedTuple):
    """What we wrote to a file. A mark without a recipe is of a copy of a person's decision."""

    mark: Mark = NO_MARK
    photo: str = ""
    """The name of the photo that the file is about."""
    origin: str = ""


NO_ENTRY = Entry()


class Ledger:
    """One folder's. Lines are only added, and a file's last one holds."""

    def __init__(self, folder: Path) -> None:
        self._path, self._size = folder / LEDGER, 0
        self.entries: dict[str, list[Entry]] = collections.defaultdict(list)
        """By the file's name, the oldest first."""
        self._pending: dict[str, list[Entry]] = collections.defaultdict(list)
        self._by_text: dict[str, list[Entry]] = collections.defaultdict(list)
        self.refresh()

    def refresh(self) -> None:
        """Reads the lines that were added since, by any process."""
        if not self._path.is_file():
            return
        with self._path.open("rb") as file:
            file.seek(self._size)
            added = file.read()
        self._size += len(added)
        for line in filter(None, added.split(b"\n")):
            with contextlib.suppress(ValueError, TypeError, KeyError):  # A full disk cut it.
                self._take(old_marks.ledger_line(json.loads(line)))

    def _take(self, line: dict[str, str]) -> None:
        mark, name = find_mark([line["mark"]]), line["file"]
        entry = Entry(mark, line["photo"], line["origin"])
        self._by_text[mark.text].append(entry)
        if "pending" in line:
            self._pending[name].append(entry)
        else:
            self.entries[name].append(entry)
            self._pending.pop(name, None)

    def last(self, name: str) -> Entry:
        return self.entries[name][-1] if self.entries.get(name) else NO_ENTRY

    def current(self, name: str) -> list[Entry]:
        """What the file may hold of ours: the last entry, or one that a stopped run began."""
        return [*self._pending.get(name, ()), self.last(name)]

    def all(self, name: str) -> list[Entry]:
        return [*self.entries.get(name, ()), *self._pending.get(name, ())]

    def with_text(self, text: str) -> list[Entry]:
        return self._by_text.get(Mark.of(text).text, [])

    def is_of_earlier_picture(self, name: str, photo: Photo) -> bool:
        """Whether the photo has become another picture, and nobody has saved the file since."""
        file, origin = self._path.with_name(name), find_origin([self.last(name).origin])
        if not (photo.path and file.exists() and photo.has_changed(origin)):
            return False
        return file.stat().st_mtime_ns <= photo.path.stat().st_ctime_ns

    def note_confirmed(self, name: str, photo: Photo) -> None:
        """A file that was saved after its picture changed stays so, even if the photo is copied."""
        origin = find_origin([(entry := self.last(name)).origin])
        has_changed = photo.path and photo.has_changed(origin)
        if origin and has_changed and not self.is_of_earlier_picture(name, photo):
            self.add(name, entry._replace(origin=str(origin._replace(picture=photo.picture))))

    def add(self, name: str, entry: Entry, pending: bool = False) -> None:
        line = {"file": name, "photo": entry.photo, "mark": str(entry.mark), "origin": entry.origin}
        text = json.dumps(line | {"pending": True} if pending else line)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{text}")
        self.refresh()

    @contextlib.contextmanager
    def writing(self, names: Sequence[str], entry: Entry) -> Iterator[None]:
        """Wherever the block is stopped, the file's old text and its new one are both known."""
        for name in names:
            self.add(name, entry, pending=True)
        yield
        for name in names:
            self.add(name, entry)


class Ledgers(dict[Path, Ledger]):
    """By their folders. Each is read once."""

    def __missing__(self, folder: Path) -> Ledger:
        return self.setdefault(folder, Ledger(folder))


def file_mark(path: Path, recipe: str = "") -> Mark:
    """Of a whole file, such as a table of scores or a figure."""
    return Mark(digest(path)[:8], recipe)


def check_ours(path: Path, option: str) -> None:
    """Raises unless `path`, which the user gave as `option`, is new, empty or as we wrote it."""
    if path.is_dir():
        raise DgcnError(f"`{option}` takes a file, and {path} is a folder.")
    written = Ledger(path.parent).last(path.name).mark
    if path.exists() and path.stat().st_size and written != file_mark(path):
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
            Ledger(path.parent).add(path.name, Entry(file_mark(path)))
