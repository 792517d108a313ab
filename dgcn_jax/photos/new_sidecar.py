"""What a new sidecar starts with. darktable and digiKam read it in place of the photo's own XMP."""

from collections.abc import Callable, Iterator

from dgcn_jax.photos.exiftool import Tags, as_bytes

_SAME_NAME = {
    ("IPTC", "XMP-photoshop"): "Headline Credit Source City Category Urgency",
    ("IFD0", "XMP-tiff"): "Make Model",
    ("ExifIFD", "XMP-exif"): "ExposureTime FNumber ISO FocalLength",
    ("ExifIFD", "XMP-exifEX"): "LensModel",
    ("GPS", "XMP-exif"): "GPSLatitude GPSLongitude GPSAltitude GPSAltitudeRef",
}
_SOURCES = {
    "XMP-dc:Title": ("IPTC:ObjectName", "IFD0:XPTitle"),
    "XMP-dc:Creator": ("IPTC:By-line", "IFD0:Artist", "IFD0:XPAuthor", "PNG:Author"),
    "XMP-dc:Rights": ("IPTC:CopyrightNotice", "IFD0:Copyright", "PNG:Copyright"),
    "XMP-dc:Subject": ("IPTC:Keywords", "IFD0:XPKeywords"),
    "XMP-xmp:Rating": ("IFD0:Rating",),
    "XMP-xmp:CreateDate": ("ExifIFD:CreateDate", "IPTC:DigitalCreationDate"),
    "XMP-exif:DateTimeOriginal": ("ExifIFD:DateTimeOriginal",),
    "XMP-exif:UserComment": ("ExifIFD:UserComment", "IFD0:XPComment", "File:Comment"),
    "XMP-photoshop:DateCreated": ("IPTC:DateCreated",),
    "XMP-photoshop:AuthorsPosition": ("IPTC:By-lineTitle",),
    "XMP-photoshop:CaptionWriter": ("IPTC:Writer-Editor",),
    "XMP-photoshop:Instructions": ("IPTC:SpecialInstructions",),
    "XMP-photoshop:SupplementalCategories": ("IPTC:SupplementalCategories",),
    "XMP-photoshop:TransmissionReference": ("IPTC:OriginalTransmissionReference",),
    "XMP-photoshop:State": ("IPTC:Province-State",),
    "XMP-photoshop:Country": ("IPTC:Country-PrimaryLocationName",),
    "XMP-iptcCore:CountryCode": ("IPTC:Country-PrimaryLocationCode",),
    "XMP-iptcCore:Location": ("IPTC:Sub-location",),
    **{
        f"{group}:{name}": (f"{older}:{name}",)
        for (older, group), names in _SAME_NAME.items()
        for name in names.split()
    },
}
_REST = {
    "ExifIFD:DateTimeOriginal": "ExifIFD:OffsetTimeOriginal",
    "ExifIFD:CreateDate": "ExifIFD:OffsetTimeDigitized",
    "IPTC:DateCreated": "IPTC:TimeCreated",
    "IPTC:DigitalCreationDate": "IPTC:DigitalCreationTime",
    "GPS:GPSLatitude": "GPS:GPSLatitudeRef",
    "GPS:GPSLongitude": "GPS:GPSLongitudeRef",
}
"""XMP has one value where IPTC and EXIF have two."""
COPIED = {*(tag for tags in _SOURCES.values() for tag in tags), *_REST.values()}


def packet_of(tags: Tags) -> bytes:
    """The photo's own XMP, whole."""
    return as_bytes(tags.get("XMP:XMP", ""))


def mapped_to_xmp(tags: Tags, decoded: Callable[[object], str]) -> Iterator[tuple[str, str]]:
    """Those of its IPTC and EXIF tags that its XMP lacks."""

    def values(tag: str) -> list[str]:
        found = tags.get(tag, [])
        return list(filter(None, map(decoded, found if isinstance(found, list) else [found])))

    for tag, sources in _SOURCES.items():
        if values(tag) or not (source := next(filter(values, sources), None)):
            continue
        for value in values(source):
            rest = "".join(values(_REST.get(source, "")))
            if source.startswith("GPS:"):
                yield tag, f"-{value}" if rest in ("S", "W") else value
            elif source == "IFD0:XPKeywords":
                yield from ((tag, word.strip()) for word in value.split(";"))
            else:
                yield tag, f"{value} {rest}" if rest and source.startswith("IPTC") else value + rest
