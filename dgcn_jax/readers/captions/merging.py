"""Joins what rows and files say about each image, and cleans the captions."""

import dataclasses
import posixpath
import re
from collections import Counter
from collections.abc import Iterable

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.tables import Mention
from dgcn_jax.values import NO_FACTS, CaptionedImage, Facts, ImageId, Skipped

MAX_CAPTION_CHARACTERS = 10_000
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclasses.dataclass
class _Gathered:
    image: CaptionedImage
    """All but the captions."""
    origin: str
    split_origin: str
    captions: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    """By the number of the file that gave them."""
    unchecked: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    """A model's captions, which count only if there are no others."""


def merge(
    files: Iterable[Iterable[Mention | Skipped]],
) -> tuple[list[CaptionedImage], list[Skipped]]:
    """One image for each that `files` mention, in the order of first mention."""
    gathered: list[_Gathered] = []
    by_id: dict[ImageId, _Gathered] = {}
    by_name: dict[str, _Gathered] = {}
    skipped: list[Skipped] = []
    for number, file in enumerate(files):
        for mention in file:
            if isinstance(mention, Skipped):
                skipped.append(mention)
                continue
            image = mention.image
            known = by_id.get(image.id) or _namesake(by_name.get(image.file_name or ""), image)
            if known:
                _update(known, mention)
            else:
                known = _Gathered(image, mention.origin, mention.origin)
                gathered.append(known)
            by_id[image.id] = known
            if image.file_name:
                by_name.setdefault(image.file_name, known)
            by_file = known.unchecked if image.unchecked else known.captions
            by_file.setdefault(number, []).extend(cleaned(mention, skipped))
    images = []
    for known in gathered:
        checked = _union(known.captions.values())
        if captions := checked or _union(known.unchecked.values()):
            images.append(
                dataclasses.replace(known.image, captions=captions, unchecked=not checked)
            )
        else:
            skipped.append(Skipped("image without a caption", str(known.image.id), known.origin))
    return images, skipped


def check_length(caption: str, origin: str) -> None:
    """For a caption that cannot be skipped."""
    if len(caption) > MAX_CAPTION_CHARACTERS and len(_folded(caption)) > MAX_CAPTION_CHARACTERS:
        raise DgcnError(
            f"{origin} has a caption of more than {MAX_CAPTION_CHARACTERS:,} characters. "
            "Shorten or remove it."
        )


def _folded(caption: str) -> str:
    """With single spaces. It stops short in a caption that is too long in any case."""
    return " ".join(caption.replace("\0", " ").split(maxsplit=MAX_CAPTION_CHARACTERS))


def _namesake(known: _Gathered | None, image: CaptionedImage) -> _Gathered | None:
    """The same file name means the same image, unless both have ids of their own."""
    if known and any(each.id == each.file_name for each in (known.image, image)):
        return known
    return None


def _update(known: _Gathered, mention: Mention) -> None:
    old, new = known.image, mention.image
    if old.split and new.split and old.split != new.split:
        raise DgcnError(
            f"Image {old.id} is in two splits: {old.split} in {known.split_origin} and "
            f"{new.split} in {mention.origin}. All captions of an image belong in one."
        )
    if old.file_name and new.file_name and not _same_photo(old.file_name, new.file_name):
        raise DgcnError(
            f"The id {new.id} is {old.file_name} in {known.origin} and {new.file_name} in "
            f"{mention.origin}. Give each image an id of its own."
        )
    if not old.split:
        known.split_origin = mention.origin
    known.image = CaptionedImage(
        id=new.id if old.id == old.file_name else old.id,
        captions=(),
        file_name=old.file_name or new.file_name,
        split=old.split or new.split,
        size=old.size or new.size,
        aliases=tuple(dict.fromkeys(old.aliases + new.aliases)),
        groups=old.groups + new.groups,
        facts=joined_facts([old.facts, new.facts]),
    )


def joined_facts(rows: Iterable[Facts]) -> Facts:
    """Of one photo's rows: the first title, place and date, and all people and keywords."""
    if not (known := [one for one in rows if one or one.columns]):
        return NO_FACTS
    columns: dict[str, str] = {}
    for one in known:
        columns |= {name: cell for name, cell in one.columns.items() if not columns.get(name)}
    return Facts(
        next((one.title for one in known if one.title), ""),
        next((one.place for one in known if one.place), ""),
        [name for one in known for name in one.people],
        [word for one in known for word in one.keywords],
        next((one.date for one in known if one.date), ""),
        columns,
    )


def _same_photo(one: str, other: str) -> bool:
    """COCO's 2017 file names are those of 2014 without a prefix."""
    names = {re.sub(r"^COCO_[a-z]+\d+_", "", posixpath.basename(name)) for name in (one, other)}
    return len(names) == 1


def cleaned(mention: Mention, skipped: list[Skipped]) -> list[str]:
    """The captions that can be used. The others are added to `skipped`."""
    captions, image_id = [], str(mention.image.id)
    for written in mention.image.captions:
        caption = _folded(written)
        if not caption:
            skipped.append(Skipped("empty caption", image_id, mention.origin))
        elif len(caption) > MAX_CAPTION_CHARACTERS:
            reason = f"caption of more than {MAX_CAPTION_CHARACTERS:,} characters"
            skipped.append(Skipped(reason, image_id, mention.origin))
        elif _SURROGATE.search(caption):
            skipped.append(Skipped("caption that is not valid Unicode", image_id, mention.origin))
        else:
            captions.append(caption)
    return captions


def _union(files: Iterable[list[str]]) -> tuple[str, ...]:
    """Two people may write the same caption, so only what another file repeats is dropped."""
    joined: list[str] = []
    for captions in files:
        earlier = Counter(joined)
        for caption in captions:
            earlier[caption] -= 1
            if earlier[caption] < 0:
                joined.append(caption)
    return tuple(joined)
