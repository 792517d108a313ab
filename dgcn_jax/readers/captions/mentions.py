"""The one reader of records. Every container gives it tables, and it says what they mention."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions import chat
from dgcn_jax.readers.captions.cells import Written, captions_in, marked, photo_names
from dgcn_jax.readers.captions.columns import Columns
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.names import SPLIT_NAMES, image_id, photo_path, whole_number
from dgcn_jax.records import CaptionedImage, ImageId, Skipped

MAX_RECORD_PHOTOS = 100

Cells = Mapping[Any, Any]
Row = tuple[str, Cells]
"""Where a record lies, for messages, and its cells."""


@dataclasses.dataclass(frozen=True)
class Table:
    columns: Columns
    rows: Iterable[Row | Skipped]
    split: str | None = None
    """That of rows which name none."""


@dataclasses.dataclass(frozen=True)
class Mention:
    """One image of one record. Its captions are as written, and other records may add to them."""

    origin: str
    image: CaptionedImage
    beside: ImageId | None = None
    """An earlier image of the same record."""


def mentions(table: Table, options: CaptionOptions) -> Iterator[Mention | Skipped]:
    for row in table.rows:
        if isinstance(row, Skipped):
            yield row
            continue
        origin, cells = row
        written = _captions(cells, table.columns, origin, options)
        images = _images(cells, table.columns, origin, options)
        if not images:
            text = " ".join(one.text for one in written)
            yield Skipped("row without an image name", origin, text[:80])
            continue
        split = _split(cells, table.columns, origin) or table.split
        is_paired = _is_paired(len(images), len(written), origin, options)
        for n, (own_id, name) in enumerate(images):
            own = written[n : n + 1] if is_paired else written
            for one in own:
                if one.mark:
                    yield Skipped(f"caption marked as {one.mark}", str(own_id), origin)
            image = CaptionedImage(
                own_id,
                tuple(one.text for one in own if not one.mark),
                name,
                split,
                _size(cells, origin) if table.columns.sized else None,
                _aliases(cells, table.columns, origin) if len(images) == 1 else (),
            )
            yield Mention(origin, image, images[0][0] if n else None)


def _captions(
    cells: Cells, columns: Columns, origin: str, options: CaptionOptions
) -> list[Written]:
    values = [cells.get(column) for column in columns.captions]
    # A table's row may end early, but a result that is an object must say what it has.
    if options.purpose == "results" and values == [None] and isinstance(columns.captions[0], str):
        raise DgcnError(f"{origin}: `{columns.captions[0]}` must be text in quotes.")
    # With a column for each caption, an image that has fewer leaves the others blank.
    values = [value for value in values if value not in (None, "")] or values[:1]
    found = [one for value in values for one in captions_in(value, origin, options, columns.inside)]
    return found if options.purpose == "results" else marked(found, cells, columns.marks)


def _images(
    cells: Cells, columns: Columns, origin: str, options: CaptionOptions
) -> list[tuple[ImageId, str | None]]:
    """Each one's id and file name."""
    value = cells.get(columns.image)
    if columns.photo_in_chat and chat.is_chat(turns := cells.get(columns.captions[0])):
        value = chat.photos_in(turns) or value
    names = list(dict.fromkeys(photo_names(value, origin))) if value is not None else []
    if len(names) > MAX_RECORD_PHOTOS:
        raise DgcnError(f"{origin} has more than {MAX_RECORD_PHOTOS} photos. Give it in parts.")
    if columns.folder and (folder := photo_names(cells.get(columns.folder), origin)):
        names = [photo_path(f"{folder[0]}/{name}") for name in names]
    if columns.id_required or cells.get(columns.id) is not None:
        return [(image_id(cells.get(columns.id), columns.id, origin), next(iter(names), None))]
    if not names and not options.needs_images:
        return [(origin, None)]
    return [(name, name) for name in names]


def _is_paired(photos: int, captions: int, origin: str, options: CaptionOptions) -> bool:
    if photos == 1 or not options.needs_images:
        return False
    if photos == captions and not options.photo_lists:
        raise DgcnError(
            f"{origin} has {photos} photos and {photos} captions. Give --photo-lists paired if "
            "each photo has its own, or --photo-lists shared if all are of every photo."
        )
    if photos != captions and options.photo_lists == "paired":
        raise DgcnError(f"{origin} has {photos} photos and {captions} captions, which do not pair.")
    return options.photo_lists == "paired"


def _aliases(cells: Cells, columns: Columns, origin: str) -> tuple[str, ...]:
    # Karpathy's imgid is a row number, which for COCO equals the id of some other image.
    if columns.alias is None or cells.get(columns.id) is not None:
        return ()
    return tuple(photo_names(cells.get(columns.alias), origin))


def _split(cells: Cells, columns: Columns, origin: str) -> str | None:
    value = cells.get(columns.split)
    name = "" if value is None else str(value).strip().casefold()
    if name and name not in SPLIT_NAMES:
        ignoring = "" if columns.id else ', or ignore the column with --split-column ""'
        raise DgcnError(
            f"{origin}: the split {value!r:.80} is unknown. Use train, val or test{ignoring}."
        )
    return SPLIT_NAMES.get(name)


def _size(cells: Cells, origin: str) -> tuple[int, int] | None:
    given = cells.get("width"), cells.get("height")
    if not all(given):
        return None
    width, height = map(whole_number, given)
    if width is None or height is None:
        raise DgcnError(f"{origin}: `width` and `height` must be whole numbers, not {given!r:.80}.")
    # Converters write 0 or -1 for a size that they do not know.
    return (width, height) if min(width, height) > 0 else None
