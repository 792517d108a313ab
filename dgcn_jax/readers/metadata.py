"""The captions and facts in a photo's own metadata and its XMP sidecars. GPS is never read."""

import contextlib
import dataclasses
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import ExifTags, Image, IptcImagePlugin

from dgcn_jax.readers import photos
from dgcn_jax.readers.authorship import NO_MARK, Mark, find_mark
from dgcn_jax.readers.folders import RAW_SUFFIXES
from dgcn_jax.readers.names import PHOTO_SUFFIXES, is_photo
from dgcn_jax.readers.xmp import Packet
from dgcn_jax.records import Facts

DESCRIPTION, ALT_TEXT = "dc:description", "Iptc4xmpCore:AltTextAccessibility"
WRITER = "photoshop:CaptionWriter"
"""IPTC's Description Writer holds our mark, since photo tools show it, keep it and copy it."""

_SHOWN = "Iptc4xmpExt:LocationShown//Iptc4xmpExt:"
_CREATED = "Iptc4xmpExt:LocationCreated//Iptc4xmpExt:"
_FACE = "mwg-rs:Regions//*[mwg-rs:Type='Face' or @mwg-rs:Type='Face']/mwg-rs:Name"
_PLACE = ("Sublocation", "City", "ProvinceState", "CountryName")
_CORE_PLACE = ("Iptc4xmpCore:Location", "photoshop:City", "photoshop:State", "photoshop:Country")
_XMP = {
    "captions": (DESCRIPTION, "tiff:ImageDescription", ALT_TEXT),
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
    r"""[\W_]* | [A-Z ]*\ (DSC|CSC|(?i:digital\ (still\ )?camera|camera\ pictures))(?<!\bA\ .{14})
    | (cof|dav|sdr|mde|nor|rpt|ptr|btr|edf|hdr|bst|fbt|rbt|oznor|ozedf|smacap)(_\w+|[A-Z]{2})?
    | DCIM[\\/].* | Maker:.*Date:.* | Exif_JPEG_\w+ | <(KENOX|Digimax|Samsung|SAMSUNG|VLUU)\b.*>
    | (?i: default | untitled | screenshot | samsung | picasa | digital\ (still\ )?camera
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
    marks: Sequence[Mark]
    facts: Facts

    def mark_of(self, caption: str) -> Mark:
        """NO_MARK if it is a person's."""
        return next((mark for mark in self.marks if mark.fits(caption)), NO_MARK)

    @property
    def checked(self) -> list[str]:
        return [caption for caption in self.captions if not self.mark_of(caption).text]


def namesakes(photo: Path) -> tuple[list[Path], list[Path]]:
    """The raw files beside a photo, which are the same picture, and other photos of its stem."""
    others = PHOTO_SUFFIXES - {photo.suffix.lower()}
    found = _existing(photo.with_suffix(suffix) for suffix in sorted(others))
    raw = [path for path in found if path.suffix.lower() in RAW_SUFFIXES]
    return raw, [path for path in found if path not in raw]


def sidecars_of(photo: Path) -> list[Path]:
    """Those that exist of `a.jpg.xmp`, `a.nef.xmp` and, if no other photo could own it, `a.xmp`."""
    raw, rivals = namesakes(photo)
    long = [path.with_name(f"{path.name}.xmp") for path in (photo, *raw)]
    return _existing(long if rivals else [*long, photo.with_suffix(".xmp")])


def _existing(paths: Iterable[Path]) -> list[Path]:
    """Each with its suffix in lower case, or else in upper case."""
    found = []
    for path in paths:
        with contextlib.suppress(OSError):  # Its name is too long to exist.
            found += [x for x in (path, path.with_suffix(path.suffix.upper())) if x.is_file()][:1]
    return found


def read_metadata(photo: Path) -> Metadata:
    """Each fact comes from the first source that has it. Raises DgcnError if XMP is damaged."""
    sources = [_xmp_fields(Packet.read(path)) for path in sidecars_of(photo)] + _embedded(photo)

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
    return Metadata(captions, marks, Facts(title, place, people, keywords))


def _is_boilerplate(text: str) -> bool:
    return bool(_BOILERPLATE.fullmatch(text[:200])) or (is_photo(text) and " " not in text)


def _xmp_fields(packet: Packet) -> Fields:
    return {field: [x for path in _XMP[field] for x in packet.values(path)] for field in _XMP}


def _embedded(photo: Path) -> list[Fields]:
    """No pixels are decoded. A photo that cannot be opened is reported when it is read as one."""
    packet, iptc, exif = b"", {}, b""
    with (
        contextlib.suppress(Exception),  # Pillow raises many types on damaged files.
        warnings.catch_warnings(action="ignore"),
        Image.open(photo, formats=list(photos.PHOTO_FORMATS)) as image,
    ):
        packet = image.info.get("xmp") or b""
        with contextlib.suppress(Exception):
            iptc = IptcImagePlugin.getiptcinfo(image) or {}
        # A PNG's own method would decode it.
        exif = Image.Image.getexif(image).get(ExifTags.Base.ImageDescription, b"")
    return [
        _xmp_fields(Packet(packet.encode() if isinstance(packet, str) else packet, photo)),
        {field: _texts(iptc.get((2, number))) for field, number in _IPTC.items()},
        {"captions": _texts(exif.encode("latin-1", "replace") if isinstance(exif, str) else exif)},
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
