"""Which photo, or which entry of a feature or results file, a captioned image means."""

import collections
import functools
import re
import unicodedata
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import UNSUPPORTED_SUFFIXES
from dgcn_jax.readers.names import PHOTO_EXTENSION, is_photo, is_url, photo_path
from dgcn_jax.values import CaptionedImage, Skipped

_NUMBERED = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)", re.ASCII)
# Label Studio's hash before an upload's name, and a wiki's namespace.
_ADDED = re.compile(r"^(.*/upload/\d+/|(?=\d{0,7}[a-f]))[0-9a-f]{8}-|^(File|Datei|Fichier|Image):")
_LONGEST_PATH = 4096


def _fold(name: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold())


def _number(stem: str) -> str:
    """COCO_val2014_000000000042 and 000042 are both image 42."""
    numbered = _NUMBERED.fullmatch(stem)
    return numbered[1] if numbered else stem


def name_of(image: CaptionedImage) -> str:
    return image.file_name or str(image.id)


def stem_of(name: str) -> str:
    """What is left of a photo's name however it is spelt."""
    return _number(_fold(_as_saved(name)).stem).replace("_", " ")


def _as_saved(name: str) -> str:
    """A photo's name once it is downloaded, or before it was uploaded."""
    name = urllib.parse.unquote(name).replace("\xa0", " ")
    if name.lower().endswith(UNSUPPORTED_SUFFIXES):  # A catalogue names the camera's raw file.
        name = name.rpartition(".")[0]
    return _ADDED.sub("", name.rpartition("/")[2] if is_url(name) else name, count=1)


@functools.lru_cache(1)
def photo_finder(photos: tuple[str, ...]) -> Callable[[str], list[str]]:
    """Gives the paths below the photo folder that a name could mean.

    Letter case, Unicode form, leading folders and a missing suffix may differ. A folder that both
    sides name may not, so `cats/1.jpg` never takes `dogs/1.jpg`.
    """
    # A photo is found under its whole path, and under each shorter tail of it.
    exact, whole, tails = set(), collections.defaultdict(list), collections.defaultdict(list)
    for photo in photos:
        exact.add(photo)
        path = _fold(photo)
        for last in {path.name, path.stem, _number(path.stem)}:
            parts = (*path.parts[:-1], last)
            whole[parts].append(photo)
            for start in range(1, len(parts)):
                tails[parts[start:]].append(photo)

    def find(name: str) -> list[str]:
        if name in exact or not exact or len(name) > _LONGEST_PATH:
            return [name] if name in exact else []
        saved = _as_saved(name)
        # Wikis write a space and an underscore for each other.
        for spelling in dict.fromkeys([name, saved, saved.replace(" ", "_")]):
            parts = _fold(spelling).parts
            searches = [whole.get(parts), tails.get(parts)]
            searches += [whole.get(parts[start:]) for start in range(1, len(parts))]
            if found := next(filter(None, searches), None):
                return found
        return []

    return find


def match_photos(
    images: Sequence[CaptionedImage], photos: Iterable[str]
) -> tuple[dict[str, CaptionedImage], list[Skipped]]:
    """Pairs paths below the photo folder with images, where there is no doubt."""
    find, claims, skipped = photo_finder(tuple(photos)), collections.defaultdict(list), []
    for image in images:
        name = name_of(image)
        if not (found := find(name)):
            skipped.append(Skipped("captions with no photo", name))
        elif len(found) > 1:
            skipped.append(Skipped("name fits several photos", name, ", ".join(found[:3])))
        else:
            claims[found[0]].append(image)
    matched: dict[str, CaptionedImage] = {}
    for photo, rivals in claims.items():
        exact = [image for image in rivals if name_of(image) == photo]
        within = [image for image in rivals if name_of(image).endswith(f"/{photo}")]
        if exact or len(within or rivals) == 1:
            matched[photo] = (exact or within or rivals)[0]
        for image in rivals:
            if image is not matched.get(photo):
                skipped.append(Skipped("photo named in two ways", name_of(image), photo))
    return matched, skipped


def _index(
    images: Iterable[CaptionedImage],
    names: Callable[[CaptionedImage], Iterable[str]],
    spelling: Callable[[str], str],
) -> dict[str, list[CaptionedImage]]:
    """The images that go by each name."""
    known: dict[str, list[CaptionedImage]] = {}
    for image in images:
        for name in set(map(spelling, names(image))):
            known.setdefault(name, []).append(image)
    return known


def _file_names(image: CaptionedImage) -> Iterable[str]:
    path = PurePosixPath(name_of(image))
    return name_of(image), path.name, path.stem, _as_saved(name_of(image))


def _bare_names(image: CaptionedImage) -> Iterable[str]:
    """Sidecars and some tables name a photo without its suffix."""
    return () if is_photo(name_of(image)) else (name_of(image),)


def _no_suffix(name: str) -> str:
    return re.sub(rf"{PHOTO_EXTENSION}$", "", photo_path(name))


def _loosely(name: str) -> str:
    return _number(str(_fold(name)))


def match_results(
    names: Sequence[str], references: Sequence[CaptionedImage], path: Path
) -> list[CaptionedImage]:
    """One kind of name must fit the whole file, since an image's row number can be another's id."""
    unknown = list(names)
    kinds = (lambda image: [str(image.id)], lambda image: image.aliases, _file_names)
    for kind, spelling in [*((kind, photo_path) for kind in kinds), (_bare_names, _no_suffix)]:
        known = _index(references, kind, photo_path)
        found = [known.get(spelling(name), []) for name in names]
        missing = [name for name, images in zip(names, found, strict=True) if not images]
        if not missing:
            for name, images in zip(names, found, strict=True):
                if len(images) > 1:
                    ids = " and ".join(repr(image.id) for image in images[:2])
                    raise DgcnError(f"{path}: {name!r:.80} fits both {ids}. Give the whole id.")
            return [image for (image,) in found]
        unknown = min(unknown, missing, key=len)
    raise DgcnError(
        f"There is no reference for {len(unknown):,} of the {len(names):,} results in {path}, "
        f"such as {unknown[0]!r:.80}. The references have ids such as {references[0].id!r}. "
        "Add the file that holds their captions, or remove those results."
    )


class FeatureIds:
    """Finds the image that a feature file's key means, by its id or by its file name."""

    def __init__(self, images: Sequence[CaptionedImage], kind: str | None = None) -> None:
        """`kind` is "id" or "name" to allow only that reading."""
        kinds = {"id": lambda image: (str(image.id), *image.aliases), "name": _file_names}
        self._known = [_index(images, kinds[k], _loosely) for k in kinds if kind in (None, k)]

    def find(self, key: str) -> CaptionedImage | None:
        readings = [known.get(_loosely(key), []) for known in self._known]
        found = [images[0] for images in readings if len(images) == 1]
        if len(set(found)) > 1:
            raise DgcnError(
                f"The features {key!r} fit {name_of(found[0])} by id and {name_of(found[1])} by "
                "file name. Say which is meant with `feature_ids=id` or `feature_ids=name`."
            )
        return found[0] if found else None
