"""Captions written as a chat about a photo, as LLaVA and later assistants are trained on."""

import re
from typing import Any, TypeGuard

_ASSISTANTS = ("gpt", "assistant", "model", "bot")
_TAGGED_PHOTO = re.compile(r"<img>([^<]+)</img>")


def is_chat(turns: Any) -> TypeGuard[list[dict[str, Any]]]:
    if not (isinstance(turns, list) and turns and all(isinstance(t, dict) for t in turns)):
        return False
    return any(_speaker(t) in ("human", "user", *_ASSISTANTS) or "assistant" in t for t in turns)


def first_answer(turns: list[dict[str, Any]]) -> str:
    """Empty if the assistant says nothing."""
    for turn in turns:
        if _speaker(turn) in _ASSISTANTS or "assistant" in turn:
            texts = [part.get("text") for part in _parts(turn)]
            return " ".join(text for text in texts if isinstance(text, str))
    return ""


def photos_in(turns: list[dict[str, Any]]) -> list[Any]:
    """The photos that the first turn with any shows."""
    for turn in turns:
        photos = []
        for part in _parts(turn):
            photos += _TAGGED_PHOTO.findall(str(part.get("text")))
            photos += [part[key] for key in ("image", "image_url", "path", "url") if part.get(key)]
        if photos:
            return photos
    return []


def _speaker(turn: dict[str, Any]) -> str:
    return str(turn.get("from") or turn.get("role")).casefold()


def _parts(turn: dict[str, Any]) -> list[dict[str, Any]]:
    said = next((turn[key] for key in ("value", "content", "text", "assistant") if key in turn), "")
    parts = said if isinstance(said, list) else [said]
    return [part if isinstance(part, dict) else {"text": part} for part in parts]
