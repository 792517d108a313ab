"""JSON that a user wrote, loaded within limits and with errors that say where."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.user_text import read_user_text

MAX_JSON_DEPTH = 64


def read_user_json(path: Path) -> Any:
    return parse_json(read_user_text(path), path)


def parse_json(text: str, path: Path, line: int | None = None) -> Any:
    """Parses all of `path`, or one `line` of it."""
    origin = f"{path} line {line}" if line else str(path)
    too_deep = DgcnError(f"{origin} nests lists and objects more than {MAX_JSON_DEPTH} deep.")
    try:
        # Not strict, since people type line breaks and tabs into captions.
        value = json.loads(text, object_pairs_hook=_object, strict=False)
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        place = f"line {line or error.lineno}, column {error.colno}"
        cause = error.msg.removesuffix(" at")
        near = " ".join(text[max(error.pos - 20, 0) : error.pos + 20].split())
        raise DgcnError(f"{path} is not valid JSON: {cause} at {place}, in {near!r}.") from None
    except ValueError as error:
        raise DgcnError(f"{origin} cannot be read as JSON: {error}.") from None
    level: list[Any] = [[value]]
    for _ in range(MAX_JSON_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return value
    raise too_deep


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"an object has the key {key!r:.80} twice, so one value would be lost")
    if "raw" in members:
        # Karpathy's token lists repeat the raw captions and would take most of the memory.
        members.pop("tokens", None)
    elif isinstance(members.get("tokens"), list):
        members["tokens"] = " ".join(map(str, members["tokens"]))
    return members
