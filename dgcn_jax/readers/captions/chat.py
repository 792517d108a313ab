"""Captions written as a chat about a photo, as LLaVA and later assistants are trained on."""

import re
from typing import Any, TypeGuard

_ASSISTANTS = ("gpt", "assistant", "model", "bot")
_TAGGED_PHOTO = re.compile(r"<img>([^<]+)</img>")


def is_chat(turns: Any) -> TypeGuard[list[dict[str, Any]]]:
    if not (isinstance(turns, list) and turns and all(isinstance(t, dict) for t in turns)):
        return False
    return any(_speaker(t) in ("human", "user", *_ASSISTANTS) or "assistant" in t for t in turns)


def flatten(record: dict[str, Any]) -> None:
    """Puts the assistant's first answer in place of a chat, and its first photos beside it."""
    for key in [key for key, value in record.items() if is_chat(value)]:
        turns = record[key]
        answers = (t for t in turns if _speaker(t) in _ASSISTANTS or "assistant" in t)
        texts = [part.get("text") for part in _parts(next(answers, {}))]
        record[key] = " ".join(text for text in texts if isinstance(text, str))
        if photos := next(filter(None, map(_photos, turns)), None):
            record[f"{key} image"] = photos


def _photos(turn: dict[str, Any]) -> list[Any]:
    parts = _parts(turn)
    tagged = [name for part in parts for name in _TAGGED_PHOTO.findall(str(part.get("text")))]
    return tagged + [p[k] for p in parts for k in ("image", "image_url", "path", "url") if p.get(k)]


def _speaker(turn: dict[str, Any]) -> str:
    return str(turn.get("from") or turn.get("role")).casefold()


def _parts(turn: dict[str, Any]) -> list[dict[str, Any]]:
    said = next((turn[key] for key in ("value", "content", "text", "assistant") if key in turn), "")
    parts = said if isinstance(said, list) else [said]
    return [part if isinstance(part, dict) else {"text": part} for part in parts]
