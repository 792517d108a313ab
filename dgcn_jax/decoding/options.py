"""A model's own search, with what the user changes of it when captioning."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

from dgcn_jax.config.schema import DecodeConfig, build
from dgcn_jax.errors import DgcnError
from dgcn_jax.text.lengths import MOST_WORDS

LONG_REQUEST = "Briefly describe what is visible in the image, in two or three sentences."
LONG_SENTENCES = 2, 4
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
    style: str = dataclasses.field(default="sentence", metadata={"choices": ("sentence", "long")})
    long_beam: int = 1
    """The long style is greedy unless the user gives a beam, since beams take far longer."""

    @classmethod
    def of(cls, decode: DecodeConfig, **changes: Any) -> Self:
        """A change of None is none."""
        given = {name: value for name, value in changes.items() if value is not None}
        for search, fields in _ONLY_FOR.items():
            if given.keys() & fields and given.setdefault("search", search) != search:
                names = " and ".join(f"`{field}`" for field in fields)
                raise DgcnError(f"{names} are for `search={search}`. Leave them out.")
        if "beam" in given:
            given["long_beam"] = given["beam"]
        if "banned" in given:
            banned = given["banned"]
            given["banned"] = (banned,) if isinstance(banned, str) else tuple(banned)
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

    @property
    def width(self) -> int:
        """Of a beam search."""
        return self.long_beam if self.style == "long" else self.beam

    @property
    def request(self) -> str:
        """Empty for the model's own caption."""
        return self.prompt.strip() or (LONG_REQUEST if self.style == "long" else "")

    @property
    def sentences(self) -> tuple[int, int] | None:
        """The fewest and the most in a caption of plain prose."""
        if self.style == "long":
            return LONG_SENTENCES
        return (1, 1) if self.plain_sentence and not self.request else None

    def __str__(self) -> str:
        search = f"beam {self.width}" if self.search == "beam" else super().__str__()
        if self.search == "sample":
            search = f"sampling at temperature {self.temperature:g}, top-p {self.top_p:g}"
        rules = "min_words", "max_words", "prefix", "banned", "prompt"
        long = ["long style"] * (self.style == "long")
        return ", ".join([search, *long, *(name for name in rules if getattr(self, name))])
