"""The images that are to be captioned, and whether a caption that exists is theirs and current."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import find_photos
from dgcn_jax.readers.authorship import Mark, fingerprint
from dgcn_jax.readers.matching import match_photos
from dgcn_jax.values import NO_FACTS, CaptionedImage, Facts, ImageId

log = logging.getLogger(__name__)


@dataclasses.dataclass(slots=True)
class NewImage:
    """Small, since one is kept for every photo of a collection."""

    id: ImageId
    model: str
    """The fingerprint of the model, its search and any facts."""
    folder: Path | None = None
    key: str = ""
    """A photo's path below `folder`. For features, their stamp."""
    facts: Facts = NO_FACTS
    _content: str = ""

    def with_facts(self, facts: Facts) -> "NewImage":
        """Other facts make a caption stale, as another model does."""
        model = fingerprint(f"{self.model} {facts.lines()}")
        return dataclasses.replace(self, model=model, facts=facts) if facts else self

    @property
    def photo(self) -> Path | None:
        return self.folder and self.folder / self.key

    @property
    def mark(self) -> Mark:
        """All but the text's part."""
        photo = self.photo
        try:
            self._content = self._content or fingerprint(photo or self.key)
        except OSError:  # Reading it as a photo gives the cause.
            self._content = fingerprint("")
        folder = photo.parent.resolve() if photo else ""
        return Mark("", self._content, fingerprint(str(folder)), self.model)

    def ids(self) -> Iterator[ImageId]:
        """Its id and then, in case other photos have that, the same with more of its path."""
        yield self.id
        if self.folder and self.id == self.key:
            parts = self.folder.resolve().parts[1:]
            yield from ("/".join([*parts[-n:], self.key]) for n in range(1, len(parts) + 1))

    def is_done_by(self, mark: Mark, is_ours: bool, overwrite: bool) -> bool:
        """Our text stays while the image and the model are the same, and a person's always."""
        if is_ours:
            return mark.model == self.model and mark.image == self.mark.image
        if mark.image and not overwrite and mark.image != self.mark.image:
            log.warning(f"{self.photo or self.id} has changed. Your caption of it is kept.")
        return not overwrite


class Namesakes:
    """Tells a photo that has changed from another of the same name, by where each was found."""

    def __init__(self, photos: Sequence[NewImage], mark_at: Callable[[NewImage], Mark]) -> None:
        """`mark_at` gives the mark that stands under a photo's plain name."""
        self._photos, self._mark_at = photos, mark_at

    @functools.cached_property
    def _moves(self) -> set[tuple[str, str]]:
        """A folder has moved if one of its photos is now in another, unchanged."""
        marks = ((self._mark_at(photo), photo.mark) for photo in self._photos)
        return {(old.folder, new.folder) for old, new in marks if old.image == new.image}

    def is_of_another(self, mark: Mark, image: NewImage) -> bool:
        if not mark.folder or mark.image == (own := image.mark).image or mark.folder == own.folder:
            return False
        return (mark.folder, own.folder) not in self._moves


def new_photos(
    paths: Sequence[Path], wanted: Sequence[CaptionedImage] | None, model: str
) -> list[NewImage]:
    """Those in `paths`, which are photos and folders. Any `wanted` choose them, and give ids."""
    folders: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise DgcnError(f"There is no photo or folder {path}.")
        folder, keys = (path, find_photos(path)) if path.is_dir() else (path.parent, [path.name])
        for key in keys:
            first = folders.setdefault(key, folder)
            if first != folder and not (first / key).samefile(folder / key):
                raise DgcnError(
                    f"{first / key} and {folder / key} would both have the id {key}. "
                    "Give a folder that holds them both."
                )
    if not folders:
        raise DgcnError(f"There are no photos in {', '.join(map(str, paths))}.")
    if wanted is None:
        return [NewImage(key, model, folder, key) for key, folder in folders.items()]
    matched = match_photos(wanted, {key: folder / key for key, folder in folders.items()})[0]
    return [NewImage(image.id, model, folders[key], key) for key, image in matched.items()]
