"""Parquet files, also with the photos inside, as the Hugging Face hub stores them."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.cells import photo_names
from dgcn_jax.readers.captions.columns import (
    FILE_NAME,
    Columns,
    Key,
    Names,
    clear_images,
    find_columns,
    keys_of,
    matches,
)
from dgcn_jax.readers.captions.mentions import Row, Table
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.folders import Photos
from dgcn_jax.readers.unpacking import MIB, check_unpacked, unpacked_limit

MAX_GROUP_BYTES = 1024 * MIB
"""Of photos in one row group, which is read whole."""
MAX_PHOTO_RATIO = 10
_PHOTO_COLUMNS = (FILE_NAME, r"jpe?g|png|webp")
_VALUE_BYTES = 8
_BATCH_ROWS = 64


def parquet_table(path: Path, options: CaptionOptions, photos: Photos) -> Table:
    with _reading(path):
        file = pq.ParquetFile(path)
        schema = file.schema_arrow
    inner = keys_of([[field.name for field in schema if _holds_photos(field.type)]])
    others = keys_of([[name for name in schema.names if name not in inner]])
    photo = _photo_column(inner, others, path, options) if options.needs_images else None
    if photo is None:
        columns = find_columns(others, options, str(path))
        return Table(columns, _rows(path, file.metadata, _used(columns), None))
    given = None if matches(inner, options.image_column, ()) else options.image_column
    named = next(iter(matches(others, given, [FILE_NAME])), None)
    # A flag that names no column is refused there, with the list of them.
    columns = find_columns(others, options, str(path), named if given else photo)
    used = _used(dataclasses.replace(columns, image=named))
    rows = _rows(path, file.metadata, used, photo)
    return Table(dataclasses.replace(columns, image=photo), _named(rows, photo, named, photos))


def _holds_photos(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    if hasattr(kind, "value_type"):
        return _holds_photos(kind.value_type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _photo_column(inner: Names, others: Names, path: Path, options: CaptionOptions) -> str | None:
    """Bytes under an unusual name are no photos if another column names the images."""
    found = matches(inner, options.image_column, ()) or matches(inner, None, _PHOTO_COLUMNS)
    found = found or ([] if clear_images(others, options) else list(inner))
    if len(found) > 1:
        raise DgcnError(
            f"{path}: the photos could be in {' or '.join(map(repr, found[:5]))}. "
            f"Name one with {options.flag('image-column')}."
        )
    return str(found[0]) if found else None


def _used(columns: Columns) -> list[str]:
    keys = (columns.image, *columns.captions, columns.split, columns.alias, *columns.marks)
    return [str(key) for key in dict.fromkeys(keys) if key is not None]


def _named(rows: Iterator[Row], photo: str, named: Key | None, photos: Photos) -> Iterator[Row]:
    """With names in place of the photos. Those of the column `named` go before their own."""
    for origin, cells in rows:
        items = cells[photo] if isinstance(cells[photo], list) else [cells[photo]]
        given, names = photo_names(cells.get(named), origin), []
        for n, item in enumerate(items):
            item = item if isinstance(item, dict) else {"bytes": item}
            own = [given[n]] if len(given) == len(items) else photo_names(item.get("path"), origin)
            name, content = next(iter(own), ""), item["bytes"]
            names.append(photos.add(name, content) if isinstance(content, bytes) else name)
        yield origin, {**cells, photo: names}


def _rows(
    path: Path, metadata: pq.FileMetaData, used: Sequence[str], photo: str | None
) -> Iterator[Row]:
    """Measures each row group, by its metadata and then by its arrays, before making objects."""
    packed, number = path.stat().st_size, 0
    limits = {"text": unpacked_limit(packed), "photos": MAX_GROUP_BYTES + MAX_PHOTO_RATIO * packed}
    kinds = dict.fromkeys(used, "text") | ({photo: "photos"} if photo else {})
    totals = dict.fromkeys(limits, 0)

    def check(sizes: dict[str, int]) -> None:
        if sizes["photos"] > MAX_GROUP_BYTES:
            raise DgcnError(
                f"{path} has a row group with more than {MAX_GROUP_BYTES // MIB:,} MiB of photos. "
                "Write it with smaller row groups."
            )
        for kind, limit in limits.items():
            check_unpacked(path, totals[kind] + sizes[kind], limit)

    with _reading(path):
        for index in range(metadata.num_row_groups):
            group, sizes, repeating = metadata.row_group(index), dict.fromkeys(limits, 0), []
            for chunk in map(group.column, range(group.num_columns)):
                leaf = chunk.path_in_schema
                if kind := next((kinds[n] for n in kinds if f"{leaf}.".startswith(f"{n}.")), None):
                    sizes[kind] += chunk.total_uncompressed_size
                    sizes["text"] += _VALUE_BYTES * chunk.num_values
                    if chunk.has_dictionary_page and "DELTA" not in str(chunk.encodings):
                        repeating.append(leaf)
            check(sizes)
            # Left as dictionaries, a value that is stored once for a million rows stays one value.
            with pq.ParquetFile(
                path, metadata=metadata, read_dictionary=repeating, page_checksum_verification=True
            ) as file:
                table = file.read_row_group(index, list(kinds))
            sizes = dict.fromkeys(limits, 0)
            for name, kind in kinds.items():
                sizes[kind] += sum(map(_plain_bytes, table[name].chunks))
            check(sizes)
            totals = {kind: totals[kind] + sizes[kind] for kind in limits}
            for batch in table.to_batches(_BATCH_ROWS):
                for cells in batch.to_pylist():
                    number += 1
                    yield f"{path} row {number}", cells


def _plain_bytes(array: pa.Array) -> int:
    """The size of the array with each repeated value written out."""
    if pa.types.is_dictionary(array.type):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return _VALUE_BYTES * len(array) + (pc.sum(lengths).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_plain_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _VALUE_BYTES * len(array) + _plain_bytes(array.values)
    return max(array.nbytes, _VALUE_BYTES * len(array))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise DgcnError(
            f"{path} is a damaged Parquet file ({error!s:.200}). Copy it again."
        ) from None
