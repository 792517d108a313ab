"""Which photo a record is of: the one that lies where its own did, and shows the same picture."""

import collections
import functools
import itertools
import os
import posixpath
import re
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dgcn_jax.photos import index
from dgcn_jax.photos.pictures import Picture, picture_of
from dgcn_jax.records.record import short_digest
from dgcn_jax.storage import old_marks
from dgcn_jax.values import ImageId

ORIGIN_FIELD = "dgcn_photo"
_ORIGIN = re.compile(r"([0-9a-f]{8})-([0-9a-f]{12})-([0-9a-f]{19})")


class Origin(NamedTuple):
    """Where a record's photo lay, and what it showed. It gives away no path."""

    folder: str
    """A digest of the way to the photo's folder from the record's, so the two can move together."""
    picture: Picture | None
    file: str = ""
    """What format 3 knew in place of the picture."""

    def __str__(self) -> str:
        return f"{self.folder}-{self.picture}"


def find_origin(cells: Iterable[object]) -> Origin | None:
    """In any cell of a row."""
    old = None
    for cell in cells:
        if isinstance(cell, str) and 40 <= len(cell) < 50:
            if found := _ORIGIN.fullmatch(cell.strip()):
                return Origin(found[1], Picture(found[2], found[3]))
            old = old or old_marks.origin_in(cell)
    return Origin(old[0], None, old[1]) if old else None


class Photo:
    """Small, since one is kept for every photo of a collection. So it holds only text."""

    __slots__ = ("id", "key", "_root", "_rest", "_picture")

    def __init__(
        self, id: ImageId, path: Path | None = None, key: str = "", picture: Picture | None = None
    ) -> None:
        self.id = id
        """Its path below the folder that the user gave, unless they gave it another id."""
        self.key = key
        """Its path below that folder, in any case."""
        whole = str(path or "")
        self._rest = key if whole.endswith(key) else ""
        self._root = sys.intern(whole.removesuffix(key))
        self._picture = str(picture or "")

    @property
    def path(self) -> Path | None:
        """None if only its features are at hand."""
        return Path(whole) if (whole := self._root + self._rest) else None

    @property
    def picture(self) -> Picture:
        if not self._picture:
            assert self.path
            self._picture = str(picture_of(self.path))
        return Picture(*self._picture.split("-"))

    def is_same_as(self, origin: Origin | None) -> bool:
        if origin and origin.picture:
            return origin.picture.digest == self.picture.digest
        return bool(origin and self.path and origin.file == old_marks.file_digest(self.path))

    def has_changed(self, origin: Origin | None) -> bool:
        """Beyond resizing and retouching."""
        return bool(origin and origin.picture and not origin.picture.is_like(self.picture))


def stored_name(image_id: object) -> str:
    """The same for an id and for what a file gives back of it, guarded against spreadsheets."""
    name = str(image_id).lstrip("'")
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


class Claim(NamedTuple):
    """All that a stored record says of its photo."""

    name: str
    origin: Origin | None


class Places:
    """Where photos lie, as seen from the folder of a file of records."""

    def __init__(self, base: Path) -> None:
        self._base = base.resolve()
        self._folder = functools.cache(self._read_folder)

    def _read_folder(self, folder: str) -> tuple[str, str, str]:
        """Its real path, its digest, and its digest in format 3."""
        real = os.path.realpath(folder)
        return real, short_digest(os.path.relpath(real, self._base)), short_digest(real)

    def spots(self, path: Path) -> list[tuple[str, str]]:
        """The digest of its folder, with its name."""
        folder, name = os.path.split(path)
        return [(digest, stored_name(name)) for digest in self._folder(folder)[1:]]

    def origin(self, photo: Photo) -> Origin:
        path = photo.path
        assert path
        return Origin(self._folder(os.path.split(path)[0])[1], photo.picture)

    def _names(self, photo: Photo) -> Iterator[str]:
        """Its key, and then the same with more and more of its path."""
        assert photo.path
        yield (name := photo.key)
        above = os.path.abspath(photo.path).split("/")[1 : -name.count("/") - 1]  # noqa: PTH100
        yield from ("/".join([*above[-n:], name]) for n in range(1, len(above) + 1))

    def name(self, photo: Photo, taken: Container[str], old: str = "") -> str:
        """For its record. The `old` name stays while it is true, and says no less than the key."""
        numbered = (f"{n}/{photo.key}" for n in itertools.count(2))
        if old and any(stored_name(name) == old for name in self._names(photo)):
            return old
        names = itertools.chain(self._names(photo), numbered)
        return next(x for x in names if stored_name(x) not in taken or stored_name(x) == old)

    def is_in_place(self, claim: Claim) -> bool:
        """Whether its picture still lies where it did, as far as this machine has seen."""
        return any(_spot(claim) in self.spots(path) for path in whereabouts(claim))


def whereabouts(claim: Claim) -> Iterator[Path]:
    """The files that are known to show its picture now."""
    if picture := claim.origin and claim.origin.picture:
        for path in index.places_of(picture.digest):
            if path.is_file() and picture_of(path).digest == picture.digest:
                yield path


def _spot(claim: Claim, folder: str = "") -> tuple[str, str]:
    folder = folder or (claim.origin.folder if claim.origin else "")
    return folder, stored_name(posixpath.basename(claim.name))


class Owners:
    """The photo of each claim. Of a claim that its photo would make now, only the name is kept."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self.by_name: dict[str, Photo] = {}
        """Of those claims."""
        self._others: dict[Claim, Photo] = {}

    def _is_current(self, claim: Claim, photo: Photo) -> bool:
        origin = claim.origin
        return bool(origin and origin.picture and origin == self._places.origin(photo))

    def add(self, claim: Claim, photo: Photo) -> None:
        if self.by_name.get(claim.name, photo) is photo and self._is_current(claim, photo):
            self.by_name[photo.key if photo.key == claim.name else claim.name] = photo
        else:
            self._others[claim] = photo

    def get(self, claim: Claim) -> Photo | None:
        named = self.by_name.get(claim.name)
        return named if named and self._is_current(claim, named) else self._others.get(claim)

    def __iter__(self) -> Iterator[tuple[Claim, Photo]]:
        for name, photo in self.by_name.items():
            yield Claim(name, self._places.origin(photo)), photo
        yield from self._others.items()


def find_owners(claims: Iterable[Claim], photos: Sequence[Photo], places: Places) -> Owners:
    """The photo of each claim whose photo is among these. It may have changed since."""
    return _Matching(claims, photos, places).owners


class _Matching:
    """Takes the surest evidence first. A photo that has a record is not given another's."""

    def __init__(self, claims: Iterable[Claim], photos: Sequence[Photo], places: Places) -> None:
        self._photos, self._places = photos, places
        self.owners = Owners(places)
        self._owned: set[Photo] = set()
        rest = dict.fromkeys(x for x in claims if not (x.origin and self._take_unchanged(x)))
        self._away = [claim for claim in rest if claim.origin]
        gone = [claim for claim in self._away if not places.is_in_place(claim)]
        typed = [claim for claim in rest if not claim.origin]
        self._take_moved(gone)
        self._moves = self._moved_folders() if gone or typed else {}
        for claim in gone:
            self._take_changed(claim)
        self._take_by_name(typed)

    @functools.cached_property
    def _folders(self) -> dict[str, dict[str, Photo]]:
        """Each one's photos by name. A folder's two digests share them, which halves their room."""
        folders: dict[str, dict[str, Photo]] = {}
        for photo in self._photos:
            if path := photo.path:
                (digest, name), (former, _) = self._places.spots(path)
                folders[former] = folders.setdefault(digest, {})
                folders[digest][name] = photo
        return folders

    def _at(self, folder: str, name: str) -> Photo | None:
        return self._folders.get(folder, {}).get(name)

    def _known(self) -> Iterator[tuple[Claim, Photo | None]]:
        """Each claim that has an origin, with its photo so far."""
        yield from ((claim, photo) for claim, photo in self.owners if claim.origin)
        yield from ((claim, None) for claim in self._away if not self.owners.get(claim))

    def _take(self, claim: Claim, photo: Photo) -> None:
        self.owners.add(claim, photo)
        self._owned.add(photo)

    def _take_unchanged(self, claim: Claim) -> bool:
        if (photo := self._at(*_spot(claim))) and photo.is_same_as(claim.origin):
            self._take(claim, photo)
            return True
        return False

    def _take_moved(self, claims: Sequence[Claim]) -> None:
        """Of several copies of a picture, a claim gets the one whose path is most like its name."""
        wanted = collections.defaultdict(list)
        for claim in claims:
            assert claim.origin
            picture = claim.origin.picture
            for tail in _tails(claim.name):
                wanted[picture.digest if picture else claim.origin.file, tail].append(claim)
        has_old = any(claim.origin and claim.origin.file for claim in claims)
        pairs = []
        for photo in self._photos if claims else ():
            if photo.path and photo not in self._owned:
                digests = [photo.picture.digest]
                digests += [old_marks.file_digest(photo.path)] if has_old else []
                for key in itertools.product(digests, _tails(str(photo.path.absolute()))):
                    pairs += [(len(key[1]), key, photo)] if key in wanted else []
        for _, key, photo in sorted(pairs, key=lambda pair: -pair[0]):
            while wanted[key] and photo not in self._owned:
                if not self.owners.get(claim := wanted[key].pop(0)):
                    self._take(claim, photo)

    def _moved_folders(self) -> dict[str, str]:
        """Where most of a folder's pictures are now. One file that two folders share is no move."""
        sizes = collections.Counter(_spot(claim)[0] for claim, _ in self._known())
        moves = collections.Counter(
            (_spot(claim)[0], self._places.spots(photo.path)[0][0])
            for claim, photo in self.owners
            if photo.path
        )
        return {old: new for (old, new), count in moves.items() if count > max(1, sizes[old] / 2)}

    def _candidates(self, claim: Claim, folders: Iterable[str]) -> list[Photo]:
        """The photos of its name in those folders, or in the folders that they have become."""
        folders = sorted(folders)
        folders += [self._moves[old] for old in folders if old in self._moves]
        found = (self._at(*_spot(claim, folder)) for folder in folders)
        return list(dict.fromkeys(x for x in found if x and x not in self._owned))

    def _take_changed(self, claim: Claim) -> None:
        """A namesake has taken the place of a picture that is known to lie elsewhere."""
        if not self.owners.get(claim):
            for photo in self._candidates(claim, [_spot(claim)[0]])[:1]:
                if not (photo.has_changed(claim.origin) and any(whereabouts(claim))):
                    self._take(claim, photo)

    def _take_by_name(self, claims: Sequence[Claim]) -> None:
        """A row that was typed, or cleared in format 3, is of the folder of the rows like it."""
        if not claims:
            return
        names, by_name = {claim.name for claim in claims}, {}
        folders, by_tail = collections.defaultdict(set), collections.defaultdict(list)
        for claim, owner in self._known():
            if claim.name in names:
                by_name[claim.name] = owner
            folders[posixpath.dirname(claim.name)].add(_spot(claim)[0])
        by_id = {stored_name(photo.key): photo for photo in self._photos}
        for photo in self._photos:
            for tail in _tails(str(photo.path.absolute()))[1:] if photo.path else ():
                if stored_name(tail) in names:
                    by_tail[stored_name(tail)].append(photo)
        for claim in sorted(claims, key=lambda claim: claim.name not in by_id):
            if claim.name in by_name:
                found = list(filter(None, [by_name[claim.name]]))
            elif like_it := folders.get(posixpath.dirname(claim.name)):
                found = self._candidates(claim, like_it)
            else:
                found = [by_id[claim.name]] if claim.name in by_id else by_tail[claim.name]
                found = [photo for photo in found if photo not in self._owned]
            if len(found) == 1:
                self._take(claim, found[0])


def _tails(path: str) -> list[str]:
    """Nothing, the file's name, and then more and more of its path."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts), -1, -1)]
