"""Parquet files, also with the photos inside, as the Hugging Face hub stores them."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.fields import CLEARLY_IMAGE, FILE_NAME, called, named
from dgcn_jax.readers.captions.mentions import names_in
from dgcn_jax.readers.captions.tables import CaptionOptions, Column, Row, Table
from dgcn_jax.readers.folders import Photos
from dgcn_jax.readers.user_text import MIB, check_unpacked, unpacked_limit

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
    rows = _rows(path, file.metadata, [name for (name,) in others], photo)
    if photo is None:
        return Table(str(path), list(rows))
    names = next(iter(called(others, options.image_column) or named(others, [FILE_NAME])), None)
    return Table(str(path), [_with_names(row, photo, names, photos) for row in rows], photo)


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


def _with_names(row: Row, photo: str, names: Column | None, photos: Photos) -> Row:
    """With names in place of the photos. Those of the column `names` go before their own."""
    origin, record = row
    items = record[photo] if isinstance(record[photo], list) else [record[photo]]
    given, record[photo] = names_in(record, names, origin), []
    for n, item in enumerate(items):
        item = item if isinstance(item, dict) else {"bytes": item}
        own = given[n:] if len(given) == len(items) else names_in(item, ("path",), origin)
        name, content = next(iter(own), ""), item["bytes"]
        record[photo].append(photos.add(name, content) if isinstance(content, bytes) else name)
    return row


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
