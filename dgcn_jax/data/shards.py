"""The feature shards: a TFDS data set in ArrayRecord files that only ever grows.

Beside each shard lies its index, with each record's key, stamp, checksum, image size, pooled
feature and any embedding. The index is written last, so a shard counts once its index exists, and
a killed `prepare` loses at most the shard that it was filling.
This is the only file that imports TFDS.
"""

from __future__ import annotations

import bisect
import collections
import contextlib
import dataclasses
import functools
import itertools
import json
import logging
import resource
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from jaxtyping import Float
from tqdm import tqdm

from dgcn_jax.data.copies import features_digest
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.arrays import read_arrays
from dgcn_jax.storage.checksums import Arrays, damaged, read_checked, write_checked
from dgcn_jax.storage.files import replacing
from dgcn_jax.storage.os_errors import explained, known_cause
from dgcn_jax.values import Regions

if TYPE_CHECKING:  # It is slow to import, and captioning a photo does without it.
    import tensorflow_datasets as tfds

log = logging.getLogger(__name__)

SHARD_IMAGES = 512
_NAME, _SPLIT = "regions", "images"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"
_RANDOM_ACCESS = {
    "options": "readahead_buffer_size:0,max_parallelism:0",
    "file_reader_buffer_size": 2**15,
}


@dataclasses.dataclass(frozen=True)
class Stored:
    """What the index knows of one record."""

    key: str
    stamp: str
    regions: int
    has_boxes: bool
    size: tuple[float, float] | None
    extent: tuple[float, float] | None
    """How far right and down the boxes reach."""
    row: int
    checksum: int
    """CRC-32 of the record as it lies in its shard."""
    digest: str
    """Of its pooled features."""


def pooled(features: Float[np.ndarray, "regions width"]) -> Float[np.ndarray, " width"]:
    """Eq. 2: an image's node, from its features as they are stored."""
    return features.astype(np.float16).mean(axis=0, dtype=np.float32).astype(np.float16)


def _schema(width: int) -> tfds.features.FeaturesDict:
    import tensorflow_datasets as tfds

    def rows(columns: int, dtype: type) -> tfds.features.Tensor:
        encoding = tfds.features.Encoding.BYTES
        return tfds.features.Tensor(shape=(None, columns), dtype=dtype, encoding=encoding)

    return tfds.features.FeaturesDict(
        {
            "key": tfds.features.Text(),
            "features": rows(width, np.float16),
            "boxes": rows(4, np.float32),
            "labels": tfds.features.Text(doc="Class names, one a line; empty without a detector."),
        }
    )


def _serialized(schema: tfds.features.FeaturesDict, key: str, regions: Regions) -> bytes:
    boxes = np.zeros((len(regions.features), 4)) if regions.boxes is None else regions.boxes
    record = {"key": key, "features": regions.features, "boxes": np.asarray(boxes, "f4")}
    return bytes(schema.serialize_example(record | {"labels": "\n".join(regions.labels)}))


def _deserialized(record: bytes, width: int) -> Regions:
    """TFDS's own decoding takes longer."""
    from tensorflow_datasets.proto import tf_example_pb2

    fields = tf_example_pb2.Example.FromString(record).features.feature
    features, boxes, labels = (
        fields[x].bytes_list.value[0] for x in ("features", "boxes", "labels")
    )
    return Regions(
        features=np.frombuffer(features, np.float16).reshape(-1, width),
        boxes=np.frombuffer(boxes, np.float32).reshape(-1, 4),
        labels=tuple(labels.decode().splitlines()),
    )


@contextlib.contextmanager
def _intact(folder: Path) -> Iterator[None]:
    """Safetensors, protobuf and ArrayRecord each have their own errors for a half-copied file."""
    try:
        yield
    except Exception as error:
        if known_cause(error):
            raise DgcnError(f"A file in {folder} cannot be read: {explained(error)}") from None
        raise damaged(f"A file in {folder}", error) from error


def _shard_path(folder: Path, shard: int) -> Path:
    return folder / f"{_NAME}-{_SPLIT}.array_record-{shard:05d}"


def _index_path(folder: Path, shard: int) -> Path:
    return folder / f"index-{shard:05d}.safetensors"


def _open_shard(path: Path, **options: Any) -> ArrayRecordReader:
    reader = ArrayRecordReader(str(path), **options)
    if not reader.ok():
        reader.close()  # Which raises the cause.
    return reader


def _read_index(folder: Path, shard: int) -> tuple[str, Arrays] | None:
    """Its records and arrays, or None if it or its shard is missing or damaged."""
    path = _shard_path(folder, shard)
    try:
        arrays, metadata = read_checked(_index_path(folder, shard))
        with contextlib.closing(_open_shard(path)) as reader:
            found = np.array([zlib.crc32(record) for record in reader.read_all()], np.uint32)
    except (DgcnError, RuntimeError, ValueError) as error:
        if known_cause(error):  # A file that we may not read is not damaged.
            raise DgcnError(f"{path} cannot be read: {explained(error)}") from None
        return None
    arrays = upgrade.shard_index(arrays, found)
    is_same = np.array_equal(found, arrays["checksums"])
    return (
        (metadata["records"], arrays) if is_same and len(found) == len(arrays["pooled"]) else None
    )


class ShardWriter:
    """Appends records to the shards in `folder`, after those that are already there.

    It reads those through first, and leaves out any that are damaged.
    """

    def __init__(
        self,
        folder: Path,
        shard_images: int = SHARD_IMAGES,
        *,
        before_repair: Callable[[], None] = lambda: None,
    ) -> None:
        """`before_repair` is called before any record gets another row."""
        # While TFDS imports its parts, any other thread's imports fail. So it does that now.
        _serialized(_schema(1), "", Regions(np.zeros((1, 1), np.float16)))
        self.folder = folder
        self.stored: dict[str, Stored] = {}
        """The newest record of each key, among the finished shards."""
        self.width: int | None = None
        self.after_shard: Callable[[], None] = lambda: None
        self.shard_images = shard_images
        self._lengths: list[int] = []
        self._pending: list[tuple[str, str, Regions]] = []
        indexed = [int(path.stem[-5:]) for path in folder.glob(f"index-{'[0-9]' * 5}.safetensors")]
        numbers = range(max(indexed, default=-1) + 1)
        for number in tqdm(numbers, "Checking shards", unit="shard", delay=2, leave=False):
            index, place = _read_index(folder, number), len(self._lengths)
            if not index:
                log.warning(f"Redoing the damaged shard {number} of {folder}.")
                before_repair()
                for path in (_index_path, _shard_path):
                    path(folder, number).unlink(missing_ok=True)
                continue
            for path in (_shard_path, _index_path) if place < number else ():  # TFDS takes no gaps.
                path(folder, number).replace(path(folder, place))
            self._count(*index)

    def sizes(self) -> list[int]:
        return [_shard_path(self.folder, n).stat().st_size for n in range(len(self._lengths))]

    def add(self, key: str, stamp: str, regions: Regions) -> None:
        self.width = regions.features.shape[1]
        stored = dataclasses.replace(regions, features=regions.features.astype(np.float16))
        self._pending.append((key, stamp, stored))
        if len(self._pending) == self.shard_images:
            self._write_shard()

    def finish(self) -> None:
        """Writes the last shard, and the metadata through which TFDS opens the folder."""
        import tensorflow_datasets as tfds

        if self._pending:
            self._write_shard()
        if self.width is None:
            return
        with tempfile.TemporaryDirectory() as scratch:
            identity = tfds.core.DatasetIdentity(
                name=_NAME, version=tfds.core.Version("1.0.0"), data_dir=scratch, module_name=""
            )
            info = tfds.core.DatasetInfo(builder=identity, features=_schema(self.width))
            info.set_file_format("array_record")
            template = tfds.core.ShardedFileTemplate(
                data_dir=scratch,
                template=_TEMPLATE,
                dataset_name=_NAME,
                split=_SPLIT,
                filetype_suffix="array_record",
            )
            size = sum(self.sizes())
            split = tfds.core.SplitInfo(_SPLIT, self._lengths, size, filename_template=template)
            info.set_splits(tfds.core.SplitDict([split]))
            info.write_to_directory(scratch)
            for file in Path(scratch).iterdir():
                with replacing(self.folder / file.name) as target:
                    target.write_bytes(file.read_bytes())

    def vectors(self, kind: str, rows: Sequence[int]) -> Float[np.ndarray, "rows width"]:
        """The "pooled" features or the "embedding" of `rows`, read one shard at a time."""
        wanted, start = np.asarray(rows, np.int64), 0
        result = np.empty((len(wanted), self.width or 0), np.float16)
        for shard, length in enumerate(self._lengths):
            here = (wanted >= start) & (wanted < start + length)
            if here.any():
                index = read_arrays(_index_path(self.folder, shard))
                result[here] = index[kind][wanted[here] - start]
            start += length
        return result

    def _count(self, records: str, arrays: Arrays) -> None:
        means, checksums = arrays["pooled"], arrays["checksums"].tolist()
        self.width, start = means.shape[1], sum(self._lengths)
        for n, (key, stamp, count, size, extent) in enumerate(json.loads(records)):
            size, extent = size and tuple(size), extent and tuple(extent)
            digest = features_digest(means[n])
            self.stored[key] = Stored(
                key, stamp, count, bool(extent), size, extent, start + n, checksums[n], digest
            )
        self._lengths.append(len(means))

    def _write_shard(self) -> None:
        shard, schema = len(self._lengths), _schema(self.width or 0)
        path, entries, checksums = _shard_path(self.folder, shard), [], []
        try:
            with replacing(path) as scratch:
                # Larger groups make random reads many times slower, and float16 barely compresses.
                writer = ArrayRecordWriter(str(scratch), "group_size:1,uncompressed")
                for key, stamp, regions in self._pending:
                    count, boxes = len(regions.features), regions.boxes
                    writer.write(serialized := _serialized(schema, key, regions))
                    checksums.append(zlib.crc32(serialized))
                    extent = None if boxes is None else boxes[:, 2:].max(axis=0).tolist()
                    entries.append((key, stamp, count, regions.size, extent))
                writer.close()
        except RuntimeError as error:
            raise unwritable(path, error) from None
        images = [regions for _, _, regions in self._pending]
        arrays = {"pooled": np.stack([pooled(image.features) for image in images])}
        if images[0].embedding is not None:
            arrays["embedding"] = np.array([image.embedding for image in images], np.float16)
        arrays["checksums"], records = np.array(checksums, np.uint32), json.dumps(entries)
        write_checked(_index_path(self.folder, shard), arrays, {"records": records})
        self._pending = []
        self._count(records, arrays)
        self.after_shard()


def unwritable(path: Path, error: Exception) -> DgcnError:
    return DgcnError(
        f"{path} cannot be written: {explained(error)} It goes on from the last whole shard."
    )


class ShardReader:
    """Random access to the records, by row. Each is checked as it is read.

    TFDS's own source never closes a shard, and COCO has as many as macOS lets a process open.
    """

    def __init__(
        self, folder: Path, width: int, sizes: Sequence[int], checksums: Mapping[int, int]
    ) -> None:
        """The shards' `sizes` and the rows' `checksums` are empty where none were stored."""
        import tensorflow_datasets as tfds

        for shard, size in enumerate(sizes):
            path = _shard_path(folder, shard)
            if (found := path.stat().st_size if path.exists() else 0) != size:
                raise damaged(path, f"it has {found:,} bytes, not {size:,}")
        with _intact(folder):
            lengths = tfds.builder_from_directory(folder).info.splits[_SPLIT].shard_lengths
        self._starts = [0, *itertools.accumulate(lengths)]

        # A shard that drops out closes once no thread reads it.
        @functools.lru_cache(max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 16))
        def opened(shard: int) -> ArrayRecordReader:
            return _open_shard(_shard_path(folder, shard), **_RANDOM_ACCESS)

        self._opened = opened
        self._folder, self._width, self._checksums = folder, width, checksums

    def read(self, rows: Sequence[int]) -> list[Regions]:
        """By one read of each shard."""
        by_shard, found = collections.defaultdict(list), {}
        for row in rows:
            by_shard[bisect.bisect(self._starts, row) - 1].append(row)
        with _intact(self._folder):
            for shard, own in by_shard.items():
                records = self._opened(shard).read([row - self._starts[shard] for row in own])
                for row, record in zip(own, records, strict=True):
                    if self._checksums and zlib.crc32(record) != self._checksums[row]:
                        raise ValueError(f"the checksum of record {row} differs")
                    found[row] = _deserialized(record, self._width)
        return [found[row] for row in rows]
