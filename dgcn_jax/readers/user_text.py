"""The text of a file that a user names, and the limit on what a compressed file unpacks to."""

import gzip
import io
import zlib
from pathlib import Path

from dgcn_jax.errors import DgcnError

MIB = 2**20
MAX_UNPACKED = 256 * MIB
ALWAYS_UNPACKED = 16 * MIB
MAX_RATIO = 100
"""Captions shrink to a twentieth at best, so a file that grows more than this is not captions."""


def unpacked_limit(packed_bytes: int) -> int:
    return min(MAX_UNPACKED, max(ALWAYS_UNPACKED, MAX_RATIO * packed_bytes))


def check_unpacked(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise DgcnError(
            f"{path} unpacks to more than {limit // MIB:,} MiB, the limit for a compressed file of "
            "its size. Give it as plain CSV or JSON, or in several parts."
        )


def read_user_text(path: Path, encoding: str = "utf-8-sig", option: str = "encoding") -> str:
    """The file's text, with every line ending as a line feed. `option` gave the encoding."""
    advice = (
        f"Save it as UTF-8, or name its encoding, as in `{option}=cp1252` or `{option}=utf-16`. "
        "Save a spreadsheet as .xlsx or CSV, and unpack an archive."
    )
    if path.is_dir():
        raise DgcnError(f"{path} is a folder. Name the file in it.")
    try:
        text = io.TextIOWrapper(io.BytesIO(_content(path)), encoding).read()
    except FileNotFoundError:
        raise DgcnError(f"{path} does not exist.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DgcnError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise DgcnError(f"{path} cannot be read: {error.strerror}.") from None
    except LookupError:
        raise DgcnError(f"`{option}={encoding}` is unknown. Try cp1252 or utf-16.") from None
    except UnicodeError as error:
        name = encoding.removesuffix("-sig")
        raise DgcnError(f"{path} is not {name} text ({error}).", advice) from None
    if "\0" in text:
        raise DgcnError(f"{path} is not text: it holds zero bytes.", advice)
    return text.lstrip("\ufeff")


def _content(path: Path) -> bytes:
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        limit = unpacked_limit(len(content))
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(limit + 1)
        check_unpacked(path, len(content), limit)
    return content
