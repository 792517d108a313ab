"""A model's own search, with what the user changes of it when captioning."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

from dgcn_jax.config.schema import DecodeConfig, build
from dgcn_jax.errors import DgcnError
from dgcn_jax.text.lengths import MOST_WORDS

_ONLY_FOR = {"beam": ("beam", "length_penalty"), "sample": ("temperature", "top_p")}
"""Fields that bring their search."""


@dataclasses.dataclass(frozen=True)
class SearchOptions(DecodeConfig):
    search: str = dataclasses.field(
        default="beam", metadata={"choices": ("beam", "sample", "consensus")}
    )
    temperature: float = 1.0
    top_p: float = 1.0
    min_words: int = 0
    max_words: int = 0
    """0 leaves the model's own limit."""
    prefix: str = ""
    banned: Sequence[str] = ()
    prompt: str = ""
    """What a pretrained decoder is asked, in place of one plain sentence."""

    @classmethod
    def of(cls, decode: DecodeConfig, **changes: Any) -> Self:
        """A change of None is none."""
        given = {name: value for name, value in changes.items() if value is not None}
        for search, fields in _ONLY_FOR.items():
            if given.keys() & fields and given.setdefault("search", search) != search:
                names = " and ".join(f"`{field}`" for field in fields)
                raise DgcnError(f"{names} are for `search={search}`. Leave them out.")
        if "banned" in given:
            banned = given["banned"]
            given["banned"] = (banned,) if isinstance(banned, str) else tuple(banned)
        if "prompt" in given and given["prompt"].strip():
            given = {"plain_sentence": False} | given
        options: Self = build(cls, dataclasses.asdict(decode) | given, "")
        for field, fits, wanted in (
            ("temperature", 0.01 <= options.temperature < math.inf, "at least 0.01"),
            ("top_p", 0 < options.top_p <= 1, "above 0 and at most 1"),
            ("no_repeat", given.get("no_repeat", 0) >= 0, "at least 0"),
            ("min_words", options.min_words >= 0, "at least 0"),
            ("max_words", 0 <= options.max_words <= MOST_WORDS, f"from 0 to {MOST_WORDS}"),
        ):
            if not fits:
                value = getattr(options, field)
                raise DgcnError(f"`{field}` is {value}, and must be {wanted}.")
        return options

    def __str__(self) -> str:
        search = super().__str__()
        if self.search == "sample":
            search = f"sampling at temperature {self.temperature:g}, top-p {self.top_p:g}"
        rules = "min_words", "max_words", "prefix", "banned", "prompt"
        return ", ".join([search, *(name for name in rules if getattr(self, name))])
