"""The TSV files of bottom-up attention (Anderson et al., 2018), a row at a time."""

import binascii
import codecs
import functools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.features.region_checks import MAX_IMAGE_BYTES, check_bytes, checked_regions
from dgcn_jax.values import FeatureEntry, Regions

FIELDS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
_ROW_START = re.compile(rb"^[^\t\n]{1,1024}\t[\d.]{1,12}\t[\d.]{1,12}\t\d+\t", re.MULTILINE)
_BUFFER = 4 * 2**20


def is_tsv(path: Path) -> bool:
    """Whether one of the first rows starts as it should. The very first may be damaged."""
    with path.open("rb") as file:
        return bool(_ROW_START.search(file.read(_BUFFER)))


def read_tsv(path: Path) -> Iterator[FeatureEntry]:
    with path.open("rb", buffering=_BUFFER) as file:
        lines = iter(functools.partial(file.readline, MAX_IMAGE_BYTES + 1), b"")
        for number, line in enumerate(lines, 1):
            origin = f"{path} line {number}"
            check_bytes(len(line), origin)
            row = line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
            if not row or row.isspace() or row.startswith(b"image_id\t"):
                continue
            key = row[:1024].partition(b"\t")[0].decode(errors="replace").strip()
            stamp = f"{zlib.crc32(row):08x}"
            yield FeatureEntry(key, origin, stamp, functools.partial(_decode, row, origin))


def _decode(row: bytes, origin: str) -> Regions:
    fields = row.split(b"\t", len(FIELDS))
    if len(fields) < len(FIELDS):
        raise DgcnError(f"{origin} is cut short: it has {len(fields)} of {len(FIELDS)} fields.")
    if b"".join(fields[len(FIELDS) :]).strip():
        raise DgcnError(f"{origin} has more fields than {', '.join(FIELDS)}.")
    try:
        width, height, count = int(float(fields[1])), int(float(fields[2])), int(fields[3])
    except (ValueError, OverflowError):
        raise DgcnError(f"{origin}: image_w, image_h and num_boxes must be numbers.") from None
    if count < 1:
        raise DgcnError(f"{origin} has no regions.")
    boxes = _matrix(fields[4], count, "boxes", origin)
    features = _matrix(fields[5], count, "features", origin)
    size = (width, height) if min(width, height) > 0 else None
    return checked_regions(features, boxes, size, origin)


def _matrix(field: bytes, rows: int, name: str, origin: str) -> np.ndarray:
    field = field.strip()
    # The published script, run under Python 3, writes b'...' around the base64.
    if field.startswith(b"b'") and field.endswith(b"'"):
        field = field[2:-1]
    try:
        raw = binascii.a2b_base64(field, strict_mode=True)
    except binascii.Error:
        raise DgcnError(f"{origin} is cut short or damaged: its {name} are not base64.") from None
    if not raw or len(raw) % (4 * rows):
        raise DgcnError(
            f"{origin} is cut short or damaged: {len(raw):,} bytes of {name} do not make {rows} "
            "rows of float32."
        )
    return np.frombuffer(raw, "<f4").reshape(rows, -1)
