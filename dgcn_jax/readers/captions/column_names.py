"""The usual names of columns, and how a header is compared with them."""

import functools
import re
from collections.abc import Iterable, Sequence

from dgcn_jax.readers.captions.tables import Column

# Patterns for names in lower case, without spaces or punctuation. An earlier pattern wins.
FILE_NAME = r"(image|img|photo|picture)s?(file)?(name|path)?|file(name|path)?|sourcefile"
IMAGE_ID = r"(image|img|photo|coco)(id|no|number)"
_LISTS = r"(image|img|photo|picture|file)(file)?(name|path|file)s|(image|photo)list|files|paths"
CLEARLY_IMAGE = (FILE_NAME, "path", IMAGE_ID, _LISTS)
IMAGE = (
    *CLEARLY_IMAGE,
    "entry",
    "name",
    "id",
    r"(image|img|photo|source)?(urls?|uri|src|key)|jpg|png",
)
CLEARLY_CAPTION = (r"(image)?captions?(text)?\d*", r"captionstr(ing)?s?")
ALT_TEXT = r"(image)?alt(text)?"
PREDICTION = r"prediction|pred|hypothesis|generated(text|caption)"
CAPTION = (
    *CLEARLY_CAPTION,
    rf"(text|sentence|description)s?\d*|(sentences)?raw|{ALT_TEXT}",
    r"conversations?|messages|dialog(ue)?|chat|turns",
    rf"reports?|(reference|ref)(str)?s?\d*|txt|caps?|{PREDICTION}",
    r"(?!seo|meta)\w{1,16}(caption|description)s?\d*|(sentences|text)(tokens|text|raw)"
    r"|(caption|text|description)s?(?!ids?$|len|no$)[a-z]{2,3}|(iptc)?captionabstract",
    "annotationsresultvaluetext",  # Label Studio's JSON
)
SPLIT = ("split", "set|subset|partition")


def named(columns: Iterable[Column], patterns: Sequence[str]) -> list[Column]:
    """The columns that fit the first pattern that any fits."""
    names = {column: plain("".join(column)) for column in columns}
    found = ([c for c in names if re.fullmatch(pattern, names[c])] for pattern in patterns)
    return next(filter(None, found), [])


def called(columns: Iterable[Column], name: str | None) -> list[Column]:
    """The columns at or below the path `name`: as it is spelt, or else in any case."""
    paths = [(c, ".".join(c[:n])) for c in columns for n in range(1, len(c) + 1)]
    exact = [column for column, path in paths if path == name]
    return exact or [c for c, path in paths if name and plain(path) == (plain(name) or name)]


@functools.lru_cache(1024)
def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
