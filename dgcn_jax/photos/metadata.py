"""The tags of a photo and of its XMP sidecars, and the facts among them. GPS is never a fact."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos import exiftool, index
from dgcn_jax.photos.devices import is_a_devices
from dgcn_jax.photos.exiftool import Tags
from dgcn_jax.photos.folders import PHOTO_FORMATS, RAW_SUFFIXES
from dgcn_jax.photos.new_sidecar import COPIED
from dgcn_jax.storage.digests import digest
from dgcn_jax.values import Facts

MAX_SIDECAR_BYTES = 16 * 2**20
DESCRIPTION, TIFF_DESCRIPTION = "XMP-dc:Description", "XMP-tiff:ImageDescription"
EXIF_DESCRIPTION = "IFD0:ImageDescription"
OLDER_DESCRIPTIONS = ("IPTC:Caption-Abstract", EXIF_DESCRIPTION, "PNG:Description")
DESCRIPTIONS = (DESCRIPTION, TIFF_DESCRIPTION, *OLDER_DESCRIPTIONS)
ALT_TEXT, EXTENDED = "XMP-iptcCore:AltTextAccessibility", "XMP-iptcCore:ExtDescrAccessibility"
CAPTIONS = (*DESCRIPTIONS, EXTENDED, ALT_TEXT)
COMMENTS = (
    "XMP-exif:UserComment",
    "ExifIFD:UserComment",
    "IFD0:XPComment",
    "File:Comment",
    "PNG:Comment",
)
WRITER = "XMP-photoshop:CaptionWriter"
WRITERS = (WRITER, "IPTC:Writer-Editor")
BARE, BARE_TAGS = "Bare", (DESCRIPTION, ALT_TEXT, WRITER)
"""Among the tags of a sidecar that holds only these, as format 3 made them."""

# A slash leads into a structure.
_TITLES = ("XMP-dc:Title", "XMP-photoshop:Headline", "IPTC:ObjectName", "IPTC:Headline")
_PEOPLE = ("XMP-iptcExt:PersonInImage", "XMP-MP:RegionInfoMP/Regions/PersonDisplayName")
_REGIONS = "XMP-mwg-rs:RegionInfo/RegionList"
_KEYWORDS = ("XMP-dc:Subject", "IPTC:Keywords")
_HIERARCHY = "XMP-lr:HierarchicalSubject"
_DATES = (
    "XMP-photoshop:DateCreated",
    "XMP-exif:DateTimeOriginal",
    "IPTC:DateCreated",
    "ExifIFD:DateTimeOriginal",
)
_PLACE_PARTS = ("Sublocation", "City", "ProvinceState", "CountryName")
_PLACES = (
    ("XMP-iptcCore:Location", "XMP-photoshop:City", "XMP-photoshop:State", "XMP-photoshop:Country"),
    *(
        tuple(f"XMP-iptcExt:{location}/{part}" for part in _PLACE_PARTS)
        for location in ("LocationShown", "LocationCreated")
    ),
    ("IPTC:Sub-location", "IPTC:City", "IPTC:Province-State", "IPTC:Country-PrimaryLocationName"),
)
_FACTS = (*_TITLES, *_PEOPLE, _REGIONS, *_KEYWORDS, _HIERARCHY, *_DATES, *sum(_PLACES, ()))
_USED = {path.partition("/")[0] for path in (*CAPTIONS, *COMMENTS, *WRITERS, *_FACTS)}
_OTHERS = sorted(tag for tag in _USED | COPIED if not tag.startswith(("XMP", "IPTC")))
_SIDECAR_OPTIONS = ["-e", "-FileType", "-XMP:all"]
"""Each tag that is named costs ExifTool time, whether the file can have it or not."""
_OPTIONS = [*_SIDECAR_OPTIONS, "-XMP", "-IPTC:all", *(f"-{tag}" for tag in _OTHERS)]
_LANGUAGE = re.compile(r"-[a-z]{2,3}(-\w+)*$")


class Metadata(NamedTuple):
    """Of one file."""

    path: Path
    tags: Tags
    encoding: str = "utf-8-sig"
    """Of text that is not UTF-8. IPTC and EXIF seldom name theirs, and most is from Windows."""

    def texts(self, path: str) -> list[str]:
        """Those that are not blank."""
        return list(filter(None, map(self.decoded, _at(self.tags, path.split("/")))))

    def text(self, tag: str) -> str:
        return "; ".join(self.texts(tag))

    def with_languages(self, tags: Sequence[str]) -> list[str]:
        """Those of `tags` that it has, each followed by its forms in other languages."""
        present = sorted((without_language(tag), tag) for tag in self.tags)
        return [own for tag in tags for plain, own in present if plain == tag]

    def decoded(self, value: object) -> str:
        content = exiftool.as_bytes(value).partition(b"\0")[0]
        with contextlib.suppress(UnicodeError):
            return content.decode().strip()
        encoding = "cp1252" if self.encoding.lower().startswith("utf") else self.encoding
        return content.decode(encoding, "replace").strip()


@functools.lru_cache(256)
def without_language(tag: str) -> str:
    group, _, name = tag.partition(":")
    return tag if group == "IPTC" else f"{group}:{_LANGUAGE.sub('', name)}"


def _at(value: Any, path: Sequence[str]) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _at(item, path)
    elif not path:
        yield value
    elif isinstance(value, dict) and path[0] in value:
        yield from _at(value[path[0]], path[1:])


def is_sidecar(path: Path) -> bool:
    return path.suffix.lower() == ".xmp"


def sidecar_content(path: Path) -> bytes:
    with path.open("rb") as file:
        if len(content := file.read(MAX_SIDECAR_BYTES + 1)) > MAX_SIDECAR_BYTES:
            raise DgcnError(f"The XMP of {path} is larger than {MAX_SIDECAR_BYTES >> 20} MiB.")
    return content


def read_metadata(path: Path, encoding: str = "utf-8-sig") -> Metadata:
    """Raises DgcnError if its XMP is damaged, since that may hold a person's words."""
    try:
        content = sidecar_content(path) if is_sidecar(path) else None
        stamp = "" if content is None else digest(content)
        text = index.remembered("tags", path, lambda: _used(all_tags(path, content)), stamp)
    except OSError as error:
        raise DgcnError(f"{path} cannot be read: {error.strerror}.") from None
    return Metadata(path, json.loads(text), encoding)


def _used(tags: Tags) -> str:
    used = {tag: tags[tag] for tag in tags if without_language(tag) in _USED}
    others = [tag for tag in tags if tag.startswith("XMP-") and tag not in BARE_TAGS]
    is_bare = used and not others and tags.get("File:FileType") == "XMP"
    return json.dumps(used | {BARE: True} if is_bare else used)


def all_tags(path: Path, content: bytes | None = None) -> Tags:
    """Of the file, or of the `content` that it has or is about to have."""
    status = path.stat() if content is None else None
    return _all_tags(path.absolute(), content, status and (status.st_size, status.st_ctime_ns))


@functools.lru_cache(2)  # A photo is read again for its new sidecar, and that once it is written.
def _all_tags(path: Path, content: bytes | None, _stamp: object) -> Tags:
    if content is not None and not content.strip():
        return {}
    suffix = path.suffix.lower()
    options = _SIDECAR_OPTIONS if is_sidecar(path) else _OPTIONS
    if suffix in PHOTO_FORMATS["JPEG"]:  # Without the maker's notes, which take most of the time.
        options = [*options, "-fast2"]
    told = suffix if suffix in (".xmp", *RAW_SUFFIXES) else ""
    tags = exiftool.read(path if content is None else content, options, told)
    warning = str(tags.get("ExifTool:Warning", ""))
    if warning.startswith("XMP format error"):
        raise DgcnError(f"The XMP of {path} is damaged: {warning:.200}.")
    if is_sidecar(path) and tags.get("File:FileType") != "XMP":
        raise DgcnError(f"The XMP of {path} is damaged: it is some other kind of file.")
    if content and is_sidecar(path) and b"\0" in content[:4] and not _USED & tags.keys():
        raise DgcnError(f"The XMP of {path} is not UTF-8. Save it again with your photo tool.")
    return tags


def facts_in(files: Sequence[Metadata], photo: Path) -> Facts:
    """Each fact comes from the first of the files, and then the first tag, that has it."""

    def each(tags: Sequence[str]) -> Iterator[list[str]]:
        return filter(None, (file.texts(tag) for file in files for tag in tags))

    titles = (texts[0] for texts in each(_TITLES) if texts[0] not in (photo.name, photo.stem))
    title = next((text for text in titles if not is_a_devices(text)), "")
    people = next(filter(None, map(_people, files)), [])
    # Lightroom adds each face to the keywords, and darktable its own notes on the file.
    trees = [tree.split("|") for texts in each([_HIERARCHY]) for tree in texts]
    others = people + [word for tree in trees if tree[0] == "darktable" for word in tree]
    keywords = [word for word in next(each(_KEYWORDS), []) if word not in others]
    places = ([x for tag in tags for x in f.texts(tag)[:1]] for f in files for tags in _PLACES)
    place = ", ".join(dict.fromkeys(next(filter(None, places), [])))
    days = (re.match(r"[1-9]\d{3}(:\d\d){0,2}", texts[0]) for texts in each(_DATES))
    date = next((day[0].replace(":00", "").replace(":", "-") for day in days if day), "")
    return Facts(title, place, people, keywords, date)


def _people(file: Metadata) -> list[str]:
    """digiKam calls a face "Unknown" until it is given a name."""
    regions = (one for one in _at(file.tags, _REGIONS.split("/")) if isinstance(one, dict))
    faces = [file.decoded(one.get("Name", "")) for one in regions if one.get("Type") == "Face"]
    names = [name for tag in _PEOPLE for name in file.texts(tag)] + faces
    return [name for name in names if name not in ("", "Unknown")]
