"""Subwords of UTF-8 bytes, which give a caption back as it was written, white space aside.

Byte-pair encoding proposes them. Only those that the captions use often are kept, since each costs
a logit at every step, and a word is then spelled with the fewest.
"""

import collections
import functools
import zlib
from collections.abc import Sequence
from typing import Self

import numpy as np
import regex
import tokenizers
from tokenizers import models, pre_tokenizers, trainers

from dgcn_jax.text.tokenizer import UNSPACED, tokenize
from dgcn_jax.types import END, UNKNOWN, Tokens

MOST_MERGES, LONGEST_BYTES = 32_768, 48

_RUN = rf"[\p{{L}}\p{{M}}\p{{N}}\x{{200c}}\x{{200d}}&&[^{UNSPACED}]]+"
_UNIT = rf" ?(?:{UNSPACED}\p{{M}}*|{_RUN}(?:[-'’]{_RUN})*|\S)"
"""No subword crosses a word, a mark, or a character of a script without spaces."""
_STARTS_WORD = regex.compile(rf"[\s\x1c-\x1f](?![.,;:!?…])|{UNSPACED}", regex.V1)

# The library writes a visible byte as its Latin-1 character, and the others from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + n): byte for n, byte in enumerate(sorted({*range(0x100)} - {*_VISIBLE}))
}


def _library(model: models.Model) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(model)
    units = pre_tokenizers.Split(tokenizers.Regex(_UNIT), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([units, as_bytes])
    return tokenizer


def _spaced(caption: str) -> str:
    """With one space before every word, so that the first is spelled as any other."""
    return "".join(f" {word}" for word in caption.encode(errors="replace").decode().split())


def hashed(words: Sequence[str]) -> Tokens:
    """Ids above UNKNOWN for any words at all. Two that share one only blur a consensus."""
    return np.fromiter((zlib.crc32(word.encode()) >> 1 | 4 for word in words), np.int32)


class Subwords:
    """A `Tokenizer` that never gives UNKNOWN, since every byte is an entry."""

    kind = "subwords"
    is_pretrained = False

    def __init__(self, entries: Sequence[str]) -> None:
        self.entries = list(entries)
        spelled = (bytes(map(_BYTES.__getitem__, entry)) for entry in entries)
        self._spellings = [*[b""] * (UNKNOWN + 1), *spelled]
        self.starts_word = np.array(
            [bool(_STARTS_WORD.match(one.decode(errors="replace"))) for one in self._spellings]
        )

    @functools.cached_property
    def _tokenizer(self) -> tokenizers.Tokenizer:
        return _library(models.Unigram([(one, -1.0) for one in self.entries], None, False))

    @classmethod
    def learn(cls, captions: Sequence[str], min_count: int) -> Self:
        texts, proposer = list(map(_spaced, captions)), _library(models.BPE())
        trainer = trainers.BpeTrainer(
            vocab_size=len(_BYTES) + MOST_MERGES,
            min_frequency=min_count,
            initial_alphabet=list(_BYTES),
            max_token_length=LONGEST_BYTES,
            show_progress=False,
        )
        proposer.train_from_iterator(texts, trainer)
        counts = collections.Counter(one for text in texts for one in proposer.encode(text).tokens)
        kept = {*_BYTES, *(one for one, count in counts.items() if count >= min_count)}
        return cls(sorted(kept, key=lambda one: (-counts[one], one)))

    def __len__(self) -> int:
        return len(self._spellings)

    def encode(self, caption: str) -> Tokens:
        ids = self._tokenizer.encode(_spaced(caption)).ids
        return np.array([*(UNKNOWN + 1 + index for index in ids), END], np.int32)

    def text(self, tokens: Tokens) -> str:
        """A model may write half a character, which is left out."""
        spelled = b"".join(map(self._spellings.__getitem__, tokens.tolist()))
        return " ".join(spelled.decode(errors="ignore").split())

    def ptb_tokens(self, tokens: Tokens) -> list[str]:
        return tokenize(self.text(tokens))

    def ptb_ids(self, tokens: Tokens) -> Tokens:
        return hashed(self.ptb_tokens(tokens))

    def spellings(self) -> list[bytes]:
        return self._spellings

    def extended(self, entries: Sequence[str]) -> Self:
        return type(self)([*self.entries, *entries])
