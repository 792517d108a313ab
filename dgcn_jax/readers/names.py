"""How caption files name photos and splits."""

import posixpath
import re
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import PHOTO_SUFFIXES
from dgcn_jax.values import ImageId

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "dev", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
PHOTO_EXTENSION = rf"\.(?i:{'|'.join(sorted(suffix[1:] for suffix in PHOTO_SUFFIXES))})"

_PHOTO = re.compile(rf"{PHOTO_EXTENSION}$")
# Flickr's caption number, a URL's query, or the link that Airtable puts after a name.
_AFTER_NAME = re.compile(rf"({PHOTO_EXTENSION})(#\d+|\?\S{{0,4096}}+| \(https?://.*+)$")
_IN_QUERY = re.compile(rf"[?&]\w+=([^?&]*{PHOTO_EXTENSION})(&|$)")
_URL = re.compile(r"(https?|s3|gs|ftp):/", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,29})(\.0+)?")


def is_photo(name: Any) -> bool:
    return isinstance(name, str) and bool(_PHOTO.search(_bare(name)))


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def _bare(name: str) -> str:
    name = name.strip()
    name = name[: found.end(1)] if (found := _AFTER_NAME.search(name)) else name
    return found[1] if "?" in name and (found := _IN_QUERY.search(name)) else name


def photo_path(name: str) -> str:
    """One spelling for `./a/b.jpg`, `a\\b.jpg`, `a/b.jpg#0`, `a/b.jpg?v=1` and `?d=a/b.jpg`."""
    name = _bare(name).replace("\\", "/")
    return posixpath.normpath(name) if name else ""


def photo_paths(cell: str) -> list[str]:
    """A cell may list several photos, as a shop's export does."""
    pieces = re.split(r"[,;|\n\u2028]", cell)
    names = pieces if pieces[1:] and all(map(is_photo, pieces)) else [cell]
    return list(filter(None, map(photo_path, names)))


def whole_number(value: Any) -> int | None:
    """42, whether it was written 42, 42.0 or "42". Leading zeros make it a name."""
    found = _WHOLE_NUMBER.fullmatch(str(value).strip())
    return int(found[1]) if found else None


def image_id(value: Any, key: object, origin: str) -> ImageId:
    """An id that a file gives apart from the photo's name, in the field `key`."""
    if type(value) is int:
        return value
    if value is None:
        raise DgcnError(f"{origin} has no `{key}`.")
    if (number := whole_number(value)) is not None:
        return number
    if isinstance(value, str) and value.strip():
        return value.strip()
    raise DgcnError(f"{origin}: `{key}` must be a whole number or a name, not {value!r:.80}.")


def split_in(title: str) -> str | None:
    """The split that a key or sheet such as `val2014` or `Train set` is named after."""
    words = re.findall(r"[^\W\d_]+", title.casefold())
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def split_named(value: Any, origin: str, other_fix: str = "") -> str:
    if split := SPLIT_NAMES.get(str(value).strip().casefold()):
        return split
    raise DgcnError(
        f"{origin}: the split {value!r:.80} is unknown. Use train, val or test{other_fix}."
    )
