"""The captions and facts in a photo's own metadata and its XMP sidecars. GPS is never read."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import ExifTags, Image, IptcImagePlugin

from dgcn_jax.photos import decoding as photos
from dgcn_jax.photos.folders import PHOTO_SUFFIXES, RAW_SUFFIXES
from dgcn_jax.readers.authorship import NO_MARK, Mark, find_mark
from dgcn_jax.readers.names import is_photo
from dgcn_jax.readers.xmp import Packet
from dgcn_jax.values import Facts

DESCRIPTION, ALT_TEXT = "dc:description", "Iptc4xmpCore:AltTextAccessibility"
TIFF_DESCRIPTION = "tiff:ImageDescription"
"""Some tools copy the description to it."""
WRITER = "photoshop:CaptionWriter"
"""IPTC's Description Writer holds our mark, since photo tools show it, keep it and copy it."""

_SHOWN = "Iptc4xmpExt:LocationShown//Iptc4xmpExt:"
_CREATED = "Iptc4xmpExt:LocationCreated//Iptc4xmpExt:"
_FACE = "mwg-rs:Regions//*[mwg-rs:Type='Face' or @mwg-rs:Type='Face']/mwg-rs:Name"
_PLACE = ("Sublocation", "City", "ProvinceState", "CountryName")
_CORE_PLACE = ("Iptc4xmpCore:Location", "photoshop:City", "photoshop:State", "photoshop:Country")
_XMP = {
    "captions": (DESCRIPTION, TIFF_DESCRIPTION, ALT_TEXT),
    "writers": (WRITER,),
    "title": ("dc:title", "photoshop:Headline"),
    "people": ("Iptc4xmpExt:PersonInImage", _FACE, "MP:RegionInfo//MPReg:PersonDisplayName"),
    "keywords": ("dc:subject",),
    "hierarchy": ("lr:hierarchicalSubject",),
    **{x: (core, _SHOWN + x, _CREATED + x) for x, core in zip(_PLACE, _CORE_PLACE, strict=True)},
}
_IPTC = {"captions": 120, "writers": 122, "title": 5, "keywords": 25}
_IPTC |= zip(_PLACE, (92, 90, 95, 101), strict=True)
_MARKS = re.compile(r"dgcn-\w{8}(?:(?:-\w{8}){3})?")
# What cameras, phones, scanners and editors write where a description or a title belongs.
_BOILERPLATE = re.compile(
    r"""[\W_]* | [A-Z]{3,}(\ [A-Z]+)?\ (DSC|CSC|DIGITAL\ CAMERA|CAMERA\ PICTURES)
    | (cof|dav|sdr|mde|nor|rpt|ptr|btr|edf|hdr|bst|fbt|rbt|oznor|ozedf|smacap)(_\w+|[A-Z]{2})?
    | DCIM[\\/].* | Maker:.*Date:.* | Exif_JPEG_\w+ | <(KENOX|Digimax|Samsung|SAMSUNG|VLUU)\b.*>
    | (?i: default | untitled | screenshot | samsung | picasa | (kodak\ )?digital\ (still\ )?camera
        | my\ beautiful\ picture | created\ with\ (the\ )?gimp.* | processed\ with\ vsco.*
        | lead\ technologies.* | _?(img|dsc[fn]?|dji|gopr|pict|mg|p)[_-]?\d{4,}[\d_-]*)""",
    re.VERBOSE,
)

Fields = dict[str, list[str]]
"""The values in one packet, IPTC block or EXIF block, by the names of `_XMP`."""


@dataclasses.dataclass(frozen=True)
class Metadata:
    captions: Sequence[str]
    """Descriptions and alt texts, in any language: the sidecars' and then the photo's own."""
    embedded: Sequence[str]
    """Those in the photo itself."""
    marks: Sequence[Mark]
    facts: Facts

    def mark_of(self, caption: str) -> Mark:
        """NO_MARK if it is a person's."""
        return next((mark for mark in self.marks if mark.fits(caption)), NO_MARK)

    @property
    def checked(self) -> list[str]:
        return [caption for caption in self.captions if not self.mark_of(caption).text]


def sidecars_of(photo: Path) -> list[Path]:
    """Those that exist of `a.jpg.xmp`, its raw file's `a.nef.xmp`, and `a.xmp`."""
    raw = [x for suffix in RAW_SUFFIXES for x in (suffix, suffix.upper())]
    long = [path for own in (photo.suffix, *raw) for path in _beside(photo, [".xmp"], own)]
    short = _beside(photo, [".xmp"])
    found = long + ([] if short and has_namesake(photo) else short)
    # Where a file system ignores case, one file has several of those names.
    return list({path.name.casefold(): path for path in reversed(found)}.values())[::-1]


def has_namesake(photo: Path) -> bool:
    """Whether another photo could own `a.xmp`. A raw file is taken for the same picture."""
    return bool(_beside(photo, PHOTO_SUFFIXES - {photo.suffix.lower(), *RAW_SUFFIXES}))


def has_raw(photo: Path) -> bool:
    return bool(_beside(photo, RAW_SUFFIXES))


def _beside(photo: Path, suffixes: Iterable[str], infix: str = "") -> list[Path]:
    """The files of the photo's stem. Strings are several times faster than paths here."""
    stem = str(photo).removesuffix(photo.suffix) + infix
    names = (stem + own for suffix in suffixes for own in (suffix, suffix.upper()))
    return [Path(name) for name in names if os.path.lexists(name)]


def read_metadata(photo: Path) -> Metadata:
    """Each fact comes from the first source that has it. Raises DgcnError if XMP is damaged."""
    own = _embedded(photo)
    sources = [_xmp_fields(Packet.read(path)) for path in sidecars_of(photo)] + own

    def of_all(field: str) -> list[str]:
        return [text for source in sources for text in source.get(field, ())]

    def of_first(field: str) -> list[str]:
        return next(filter(None, (source.get(field) for source in sources)), [])

    def written(field: str) -> list[str]:
        texts = [x for x in of_all(field) if x != photo.stem and not _is_boilerplate(x)]
        return list(dict.fromkeys(texts))

    captions, people = written("captions"), [x for x in of_first("people") if x != "Unknown"]
    # Lightroom adds each face to the keywords, and darktable its own notes on the file.
    notes = [
        x for tag in of_all("hierarchy") if tag.startswith("darktable|") for x in tag.split("|")
    ]
    keywords = [word for word in of_first("keywords") if word not in people + notes]
    places = ([source[part][0] for part in _PLACE if source.get(part)] for source in sources)
    place = ", ".join(dict.fromkeys(next(filter(None, places), [])))
    title = next(iter(written("title")), "")
    marks = [find_mark([x]) for writer in of_all("writers") for x in _MARKS.findall(writer)]
    embedded = [text for source in own for text in source.get("captions", ())]
    return Metadata(captions, embedded, marks, Facts(title, place, people, keywords))


def _is_boilerplate(text: str) -> bool:
    return bool(_BOILERPLATE.fullmatch(text[:200])) or (is_photo(text) and " " not in text)


def _xmp_fields(packet: Packet) -> Fields:
    return {field: [x for path in _XMP[field] for x in packet.values(path)] for field in _XMP}


def _embedded(photo: Path) -> list[Fields]:
    """No pixels are decoded. A photo that cannot be opened is reported when it is read as one."""
    packet, iptc, exif, png = b"", {}, b"", ""
    with (
        contextlib.suppress(Exception),  # Pillow raises many types on damaged files.
        Image.open(photo, formats=list(photos.PHOTO_FORMATS)) as image,
    ):
        packet = image.info.get("xmp") or b""
        packet = packet.encode() if isinstance(packet, str) else bytes(packet)
        png = str(image.info.get("Description", "")).strip()
        with contextlib.suppress(Exception):
            iptc = IptcImagePlugin.getiptcinfo(image) or {}
        # A PNG's own method would decode it.
        exif = Image.Image.getexif(image).get(ExifTags.Base.ImageDescription, b"")
    return [
        _xmp_fields(Packet(packet, photo)) if packet else {},
        {field: _texts(iptc.get((2, number))) for field, number in _IPTC.items()},
        {"captions": _texts(exif.encode("latin-1", "replace") if isinstance(exif, str) else exif)},
        {"captions": [png]} if png else {},
    ]


def _texts(values: object) -> list[str]:
    """IPTC and EXIF seldom name their encoding. What is not UTF-8 is read as Windows wrote it."""
    texts = []
    for value in values if isinstance(values, list) else [values]:
        if isinstance(value, bytes) and (value := value.partition(b"\0")[0].strip()):
            try:
                texts.append(value.decode())
            except UnicodeDecodeError:
                texts.append(value.decode("cp1252", "replace"))
    return texts
