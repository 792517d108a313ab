"""Parquet files, also with the photos inside, as the Hugging Face hub stores them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import Photos
from dgcn_jax.readers.captions.column_names import CLEARLY_IMAGE, FILE_NAME, called, named
from dgcn_jax.readers.captions.mentions import names_in
from dgcn_jax.readers.captions.tables import CaptionOptions, Column, Row, Table
from dgcn_jax.readers.user_text import MIB, check_unpacked, unpacked_limit

MAX_GROUP_BYTES = 1024 * MIB
"""Of photos in one row group, which is read whole."""
MAX_PHOTO_RATIO = 10
_PHOTO_COLUMNS = (FILE_NAME, r"jpe?g|png|webp")
_VALUE_BYTES = 8
_BATCH_ROWS = 64


def parquet_table(path: Path, options: CaptionOptions, photos: Photos) -> Table:
    with _reading(path), pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
    inner: list[Column] = [(field.name,) for field in schema if _holds_photos(field.type)]
    others = [(f.name,) for f in schema if (f.name,) not in inner and not _is_array(f.type)]
    # Bytes under an unusual name are no photos if another column names the images.
    found = called(inner, options.image_column) or named(inner, _PHOTO_COLUMNS)
    found = found or ([] if named(others, CLEARLY_IMAGE) else inner)
    if len(found) > 1 and options.needs_images:
        raise DgcnError(
            f"{path}: the photos could be in {' or '.join(repr(name) for (name,) in found[:5])}. "
            f"Name one with `{options.keyword('image_column')}`."
        )
    photo = found[0][0] if found and options.needs_images else None
    packed = path.stat().st_size
    records = _records(path, metadata, [name for (name,) in others], unpacked_limit(packed))
    rows = [(f"{path} row {n}", record) for n, record in enumerate(records, 1)]
    if photo is None:
        return Table(str(path), rows)
    names = next(iter(called(others, options.image_column) or named(others, [FILE_NAME])), None)
    cells = _records(path, metadata, [photo], MAX_GROUP_BYTES + MAX_PHOTO_RATIO * packed)
    for row, cell in zip(rows, cells, strict=True):
        row[1][photo] = _added(cell[photo], row, names, photos)
    return Table(str(path), rows, photo)


def _holds_photos(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    if hasattr(kind, "value_type"):
        return _holds_photos(kind.value_type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_array(kind: pa.DataType) -> bool:
    """Embeddings and token ids are left unread."""
    if not hasattr(kind, "value_field"):
        return False
    item = kind.value_type
    return pa.types.is_integer(item) or pa.types.is_floating(item) or _is_array(item)


def _added(cell: Any, row: Row, names: Column | None, photos: Photos) -> list[str]:
    """The names of a cell's photos. Those of the column `names` go before their own."""
    origin, record = row
    items = cell if isinstance(cell, list) else [cell]
    given, added = names_in(record, names, origin), []
    for n, item in enumerate(items):
        item = item if isinstance(item, dict) else {"bytes": item}
        own = given[n:] if len(given) == len(items) else names_in(item, ("path",), origin)
        name, content = next(iter(own), ""), item["bytes"]
        added.append(photos.add(name, content) if isinstance(content, bytes) else name)
    return added


def _records(
    path: Path, metadata: pq.FileMetaData, columns: list[str], limit: int
) -> Iterator[dict[str, Any]]:
    """Measures each row group, by its metadata and then by its arrays, before making objects."""
    total, prefixes = 0, tuple(f"{name}." for name in columns)

    def check(size: int) -> None:
        check_unpacked(path, total + size, limit)
        if size > MAX_GROUP_BYTES:
            raise DgcnError(
                f"{path} has a row group of more than {MAX_GROUP_BYTES // MIB:,} MiB. "
                "Write it with smaller row groups."
            )

    with _reading(path):
        for index in range(metadata.num_row_groups):
            chunks = map(metadata.row_group(index).column, range(metadata.num_columns))
            used = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes)]
            check(sum(c.total_uncompressed_size + _VALUE_BYTES * c.num_values for c in used))
            # Left as dictionaries, a value that is stored once for a million rows stays one value.
            repeating = [
                chunk.path_in_schema
                for chunk in used
                if chunk.has_dictionary_page and "DELTA" not in str(chunk.encodings)
            ]
            with pq.ParquetFile(
                path, metadata=metadata, read_dictionary=repeating, page_checksum_verification=True
            ) as file:
                table = file.read_row_group(index, columns)
            check(size := sum(_plain_bytes(part) for column in table for part in column.chunks))
            total += size
            for batch in table.to_batches(_BATCH_ROWS):
                yield from batch.to_pylist()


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
