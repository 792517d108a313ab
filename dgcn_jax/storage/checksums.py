"""JSON objects that vouch for themselves, by a checksum among their keys."""

import json
import zlib
from collections.abc import Collection, Mapping
from typing import Any

from dgcn_jax.storage.digests import digest

CHECKSUM = "checksum"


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
