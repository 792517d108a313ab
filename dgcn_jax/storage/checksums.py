"""JSON, arrays and bytes that vouch for themselves. Arrays without a checksum open too."""

import json
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.arrays import write_arrays
from dgcn_jax.storage.digests import digest

CHECKSUM = "checksum"
Arrays = dict[str, np.ndarray]


def json_digest(value: Any) -> str:
    return digest(json.dumps(value).encode())[:16]


def _content(header: Mapping[str, Any], editable: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in header.items() if key != CHECKSUM and key not in editable}


def with_checksum(header: Mapping[str, Any], editable: Collection[str] = ()) -> dict[str, Any]:
    """With the checksum of all but the `editable` keys, in whatever order an editor leaves them."""
    text = json.dumps(_content(header, editable), sort_keys=True)
    return {**header, CHECKSUM: digest(text.encode())}


def checksum_holds(header: Mapping[str, Any], editable: Collection[str] = ()) -> bool:
    return header.get(CHECKSUM) == with_checksum(header, editable)[CHECKSUM]


def sealed(content: bytes) -> bytes:
    """With its CRC-32 at the end."""
    return content + b"%08x" % zlib.crc32(content)


def unsealed(stored: bytes) -> bytes | None:
    """The content, unless it is damaged."""
    content = stored[:-8]
    return content if content and sealed(content) == stored else None


def damaged(what: object, cause: object = "its checksum differs") -> DgcnError:
    return DgcnError(
        f"{what} is missing or damaged ({str(cause).rstrip('.'):.300}). Copy the data set again, "
        "or run the same `dgcn prepare` again, which redoes only what is damaged."
    )


def table_name(kind: str, table: Any) -> str:
    return f"{kind}-{json_digest(table)}.json"


def read_table(path: Path, check: bool = True) -> Any:
    """A JSON file that `table_name` named."""
    try:
        table = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise damaged(path, error) from None
    if check and path.name != table_name(path.name.partition("-")[0], table):
        raise damaged(path)
    return table


def write_checked(path: Path, arrays: Arrays, metadata: dict[str, str] | None = None) -> None:
    """Writes a safetensors file with one more array, the checksum of all else in it."""
    write_arrays(path, {**arrays, CHECKSUM: _checksum(arrays, metadata)}, metadata)


def read_checked(path: Path) -> tuple[Arrays, dict[str, str]]:
    """The arrays, with CHECKSUM among them if the file has it, and the metadata."""
    try:
        path.open("rb").close()  # Safetensors calls any file that it cannot open missing.
        with safetensors.safe_open(path, "np") as file:
            names, metadata = file.keys(), file.metadata()
            arrays = {name: file.get_tensor(name) for name in names}
    except (FileNotFoundError, safetensors.SafetensorError, TypeError) as error:
        raise damaged(path, error) from None
    content = {name: array for name, array in arrays.items() if name != CHECKSUM}
    if CHECKSUM in arrays and not np.array_equal(arrays[CHECKSUM], _checksum(content, metadata)):
        raise damaged(path)
    return arrays, metadata or {}


def _checksum(arrays: Mapping[str, np.ndarray], metadata: dict[str, str] | None) -> np.ndarray:
    total = zlib.crc32(json.dumps(metadata or {}, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), total)
        total = zlib.crc32(np.ravel(array).view(np.uint8).data, total)
    return np.array([total], np.uint32)
