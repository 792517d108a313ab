"""The checkpoint's byte-pair encoding, renumbered to begin with PAD, START, END and UNKNOWN."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import tokenizers

from dgcn_jax.errors import DgcnError
from dgcn_jax.text.subwords import Subwords
from dgcn_jax.types import END, START, UNKNOWN, Tokens

MOST_PROMPT_TOKENS = 1000
_START, _END = "<|im_start|>", "<end_of_utterance>"
_PAD, _UNKNOWN = "<|im_end|>", "<|endoftext|>"
"""Any two that an answer never holds would do."""
_AROUND_IMAGE, _WHOLE_IMAGE = "<fake_token_around_image>", "<global-img>"


class Prompt(NamedTuple):
    """The ids on either side of the visual tokens."""

    before: Tokens
    after: Tokens


class SmolTokenizer(Subwords):
    """Its entries are the tokens that are not special, so all text is encoded as plain text.

    The two that mark an image have the ids from `len(self)` on: they are read, and never written.
    """

    kind = "smolvlm"
    is_pretrained = True

    def __init__(self, tokenizer_json: bytes) -> None:
        settings = json.loads(tokenizer_json)
        special = {token["content"]: token["id"] for token in settings["added_tokens"]}
        ids = settings["model"]["vocab"] | special
        super().__init__(sorted(ids.keys() - special, key=ids.__getitem__))
        self._marks_whole_image = _WHOLE_IMAGE in special
        """Some checkpoints spell that mark as plain text."""
        marks = _AROUND_IMAGE, _WHOLE_IMAGE if self._marks_whole_image else _AROUND_IMAGE
        order = _PAD, _START, _END, _UNKNOWN, *self.entries, *marks
        self.checkpoint_ids = np.array([ids[token] for token in order])
        """For each id, its row in the checkpoint's embedding and head."""
        settings["model"]["vocab"] = {entry: n for n, entry in enumerate(self.entries)}
        settings |= dict.fromkeys(["post_processor", "truncation", "padding"])
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings | {"added_tokens": []}))

    def _ids(self, text: str) -> list[int]:
        plain = text.encode(errors="replace").decode()
        return [UNKNOWN + 1 + index for index in self._tokenizer.encode(plain).ids]

    def prompt(self, text: str) -> Prompt:
        """The chat template, for one photo and one request."""
        around, request = len(self), self._ids(text)
        whole = [around + 1] if self._marks_whole_image else self._ids(_WHOLE_IMAGE)
        if len(request) > MOST_PROMPT_TOKENS:
            raise DgcnError(f"`prompt` takes more than {MOST_PROMPT_TOKENS:,} tokens. Shorten it.")
        return Prompt(
            np.array([START, *self._ids("User:"), around, *whole], np.int32),
            np.array([around, *request, END, *self._ids("\nAssistant:")], np.int32),
        )

    def extended(self, entries: Sequence[str]) -> Self:
        """It spells any text already, and its model has no rows for more."""
        return self
