"""Which fields of a record hold the image, its captions and its split."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.options import CaptionOptions

Key = int | str
"""A cell's position in a row, or its name in an object."""
Names = Mapping[Key, str]

# Patterns for names in lower case, without spaces or punctuation. An earlier pattern wins.
FILE_NAME = r"(image|img|photo|picture)s?(file)?(name|path)?|file(name|path)?"
_IMAGE_ID = r"(image|img|photo|coco)id"
_CLEARLY_IMAGE = (
    FILE_NAME,
    r"path",
    _IMAGE_ID,
    r"(image|img|photo|picture|file)(file)?(name|path|file)s|(image|photo)list|files|paths",
)
_USUAL_IMAGE = (*_CLEARLY_IMAGE, r"name", r"id")
_IMAGE = (*_USUAL_IMAGE, r"(image|img|photo)?(urls?|uri|key)|jpg|png")
_USUAL_CAPTION = (
    r"(image)?captions?(text)?\d*",
    r"(text|sentence|description|comment)s?\d*|raw|alt(text)?",
)
_CHAT = r"conversations?|messages|dialog(ue)?|chat|turns"
_CAPTION = (
    *_USUAL_CAPTION,
    r"captionstr(ing)?s?|sentencesraw",
    _CHAT,
    r"reports?|(reference|ref)(str)?s?\d*|prediction|pred|hypothesis|generatedtext|txt|caps?",
    r"\w{1,12}(caption|description)s?\d*|(caption|text|description)s?(?!ids?$|len|no$)[a-z]{2,3}",
)
_SPLIT = (r"split", r"set|subset|partition")
_MARK = r"(is|was)?(rejected|(pre)?canned)|(review|caption)?status"


@dataclasses.dataclass(frozen=True)
class Columns:
    """The keys of a record's cells, by what they hold."""

    image: Key | None = None
    captions: tuple[Key, ...] = ()
    split: Key | None = None
    alias: Key | None = None
    marks: Names = dataclasses.field(default_factory=dict)
    """Cells that can mark a caption as rejected or canned."""
    inside: tuple[str, ...] = ()
    """The keys that lead to the text, in a caption cell that holds objects."""
    photo_in_chat: bool = False
    id: str | None = None
    """An id apart from the photo's name, as COCO gives."""
    id_required: bool = False
    folder: str | None = None
    sized: bool = False
    """Whether `width` and `height` are those of the photo."""


def keys_of(records: Iterable[Iterable[str]]) -> Names:
    return {key: key for record in records for key in record}


def is_header(names: Names, options: CaptionOptions) -> bool:
    """Whether both the image and the caption go by a usual name, or by the one in a flag."""
    images = matches(names, options.image_column, _USUAL_IMAGE)
    return bool(images) and has_usual_caption(names, options)


def has_usual_caption(names: Names, options: CaptionOptions) -> bool:
    return bool(matches(names, options.caption_column, _USUAL_CAPTION))


def has_usual_name(names: Names) -> bool:
    return bool(matches(names, None, _USUAL_IMAGE + _USUAL_CAPTION))


def clear_images(names: Names, options: CaptionOptions) -> list[Key]:
    """The columns that can only mean an image, as `id` and `name` need not."""
    return matches(names, options.image_column, _CLEARLY_IMAGE)


def fit(names: Names, options: CaptionOptions) -> int:
    """2 if records with these names are clearly captions of images, 1 if they may be, else 0."""
    captions, _ = caption_columns(names, options)
    if not captions:
        return 0
    if clear_images(names, options):
        return 2
    has_image = matches(names, options.image_column, _IMAGE) or _is_chat(names, captions)
    return int(bool(has_image) or not options.needs_images)


def caption_columns(names: Names, options: CaptionOptions) -> tuple[list[Key], tuple[str, ...]]:
    """The columns and, from a flag such as `caption.en`, the keys inside them."""
    given = options.caption_column
    found = matches(names, given, _CAPTION)
    if found or not given:
        return found, ()
    outer, *inside = given.split(".")
    return matches(names, outer, ()), tuple(inside)


def mark_columns(names: Names) -> Names:
    return {key: _plain(names[key]) for key in matches(names, None, [_MARK])}


def find_columns(
    names: Names, options: CaptionOptions, origin: str, image: Key | None = None
) -> Columns:
    """Raises DgcnError, naming the flag to give, where the names leave a doubt.

    `image` is the image's cell, if the layout has settled that.
    """

    def doubt(problem: str, role: str) -> DgcnError:
        listing = ", ".join(f"{name!r:.40}" for name in list(names.values())[:20])
        flag = options.flag(f"{role}-column")
        return DgcnError(f"{origin}: {problem}. Its columns are {listing}. Name one with {flag}.")

    def sure(role: str, given: str | None, found: list[Key], needed: bool) -> list[Key]:
        if given and not found:
            raise doubt(f"there is no column {given!r}", role)
        if needed and not found:
            raise doubt(f"no column has a usual name for the {role}", role)
        # caption_1 and caption_2 are both captions.
        kinds = {_plain(names[n]).rstrip("0123456789") if role == "caption" else n for n in found}
        if len(kinds) > 1:
            rivals = " or ".join(repr(names[n]) for n in found[:5])
            raise doubt(f"the {role} could be in {rivals}", role)
        return found

    captions, inside = caption_columns(names, options)
    in_chat = image is None and _is_chat(names, captions) and not clear_images(names, options)
    if image is None and options.needs_images:
        images = matches(names, options.image_column, _IMAGE)
        image = next(iter(sure("image", options.image_column, images, not in_chat)), None)
    sure("caption", options.caption_column, captions, needed=True)
    splits = [] if options.split_column == "" else matches(names, options.split_column, _SPLIT)
    sure("split", options.split_column, splits, needed=False)
    if image is None and splits:  # Sentences need the image only for the split that it is in.
        image = next((n for n in clear_images(names, options) if n not in captions), None)
    if image is not None and image in captions:
        raise doubt(f"{names[image]!r} cannot hold both the image and the caption", "image")
    alias = next((n for n in matches(names, None, [_IMAGE_ID]) if n != image), None)
    split = next(iter(splits), None)
    return Columns(image, tuple(captions), split, alias, mark_columns(names), inside, in_chat)


def matches(names: Names, given: str | None, patterns: Sequence[str]) -> list[Key]:
    """The columns named `given` or, without it, those that fit the first pattern that any fits."""
    if given and given in names.values():
        return [key for key, name in names.items() if name == given]
    plain = {key: _plain(name) for key, name in names.items()}
    for pattern in [re.escape(_plain(given) or given)] if given else patterns:
        fits = re.compile(pattern).fullmatch
        if found := [key for key, name in plain.items() if fits(name)]:
            return found
    return []


def _is_chat(names: Names, captions: Sequence[Key]) -> bool:
    return bool(captions and re.fullmatch(_CHAT, _plain(names[captions[0]])))


@functools.lru_cache(1024)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
