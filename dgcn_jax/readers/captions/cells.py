"""The photos, captions and marks in one cell of a record."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions import chat
from dgcn_jax.readers.captions.columns import Key, Names, caption_columns, keys_of, mark_columns
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.names import photo_path

# Spreadsheets write TRUE in the user's language.
_YES = {"true", "1", "1.0", "yes", "y", "t", "x", "wahr", "vrai", "verdadero", "vero", "waar"}
_MARK = re.compile(r"(?:is|was)?(?:pre)?(rejected|canned)")
_NAME_KEYS = ("path", "file_name", "filename", "url")


class Written(NamedTuple):
    text: str
    mark: str = ""
    """Empty, "rejected" or "canned"."""


def photo_names(value: Any, origin: str) -> list[str]:
    """Of a cell that holds a name, an id, an object with a path, or a list of those."""
    names = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            item = next((item[key] for key in _NAME_KEYS if item.get(key)), item)
        if isinstance(item, float) and item.is_integer():
            item = int(item)
        if item is not None and type(item) not in (str, int):
            raise DgcnError(f"{origin}: an image must be a file name or an id, not {item!r:.80}.")
        if item is not None and (name := photo_path(str(item))):
            names.append(name)
    return names


def captions_in(
    value: Any, origin: str, options: CaptionOptions, inside: Sequence[str] = ()
) -> list[Written]:
    """Of a cell that holds a text, an object with one, a chat, or a list. Null is an empty text."""
    if value is None or isinstance(value, str):
        return [Written(value or "")]
    if chat.is_chat(value) and not inside:
        return [Written(chat.first_answer(value))]
    if isinstance(value, list) and not any(isinstance(item, list) for item in value):
        return [one for item in value for one in captions_in(item, origin, options, inside)]
    if not isinstance(value, dict):
        raise DgcnError(f"{origin}: a caption must be text in quotes, not {value!r:.80}.")
    keys, marks = _object_columns(tuple(value))
    if inside or len(keys) == 1:
        texts = captions_in(value.get((inside or keys)[0]), origin, options, inside[1:])
    elif isinstance(value.get("tokens"), list):
        texts = [Written(" ".join(w.text for w in captions_in(value["tokens"], origin, options)))]
    else:
        raise DgcnError(
            f"{origin}: a caption is an object with the keys {list(value)!r:.200}. "
            f"Name the one with the text, as in {options.flag('caption-column')} COLUMN.KEY."
        )
    return marked(texts, value, marks)


def marked(captions: list[Written], cells: Mapping[Any, Any], marks: Names) -> list[Written]:
    """With the marks of their record. A mark holds for all of them, or is a list like theirs."""
    for key, name in marks.items():
        values = cells.get(key)
        if not (isinstance(values, list) and len(values) == len(captions)):
            values = [values] * len(captions)
        captions = [
            Written(caption.text, caption.mark or _mark(name, value))
            for caption, value in zip(captions, values, strict=True)
        ]
    return captions


def _mark(name: str, value: Any) -> str:
    """Of `is_rejected: true`, or of `status: rejected`."""
    said = str(value).strip().casefold()
    found = _MARK.fullmatch(name if said in _YES else said)
    return found[1] if found else ""


@functools.lru_cache(64)
def _object_columns(keys: tuple[str, ...]) -> tuple[Sequence[Key], Names]:
    names = keys_of([keys])
    # Karpathy's sentences have it, whatever else they hold.
    found = ["raw"] if "raw" in keys else caption_columns(names, CaptionOptions())[0]
    return found, mark_columns(names)
