"""A photo's known facts as a part of a prompt, and the names that only facts may bring."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Self

import numpy as np
import regex
from jaxtyping import Bool, Int

from dgcn_jax.text import english, names
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.text.subwords import hashed
from dgcn_jax.types import PAD
from dgcn_jax.values import Facts

MOST_TOKENS, ROOM_STEP = 128, 16
"""Facts past the first are left out. Room comes in steps, so that few shapes are compiled."""
KINDS = "People", "Place", "Date", "Title", "Keywords"
"""Their labels, in the prompt's order."""
LEAST_USE = 0.1
"""A model is given a kind of fact if captions use it for this share of the photos that have it."""
RECURRING = 5
"""Photos. From so many a model may learn to see what a name means, such as a breed or a product."""
NAMED = 0.05
"""With names in this share of its captions, a collection teaches a model to make names up."""
_OPENERS = (
    "A An The This One Two Three Four Five Some Several Many He She It They Someone People Men "
    "Women Boys Girls Children"
)
_ORDINARY = names.parts(f"{_OPENERS} Christmas Easter Halloween Thanksgiving TV")
_has_none = regex.compile(rf"(?:{_OPENERS.replace(' ', '|')})? ?[^\p{{Lu}}\d]*").fullmatch
"""As most captions, which are then not read word by word."""
_SAMPLE = 1000

Photos = Sequence[tuple[Sequence[str], Facts]]
"""Each one's captions and facts."""


def _encoded(
    tokenizer: Tokenizer, facts: Facts, kinds: Collection[str]
) -> Int[np.ndarray, " tokens"]:
    lines = dict(facts.lines())
    text = "".join(f"{kind}: {lines[kind]}; " for kind in KINDS if kind in lines and kind in kinds)
    tokens = tokenizer.encode(text[: 16 * MOST_TOKENS])[:-1]
    if len(tokens) <= MOST_TOKENS:
        return tokens
    return tokens[: np.flatnonzero(tokenizer.starts_word[tokens[: MOST_TOKENS + 1]])[-1]]


def fact_room(tokenizer: Tokenizer, facts: Iterable[Facts], kinds: Collection[str] = KINDS) -> int:
    """The tokens that hold any of them."""
    most = max((len(_encoded(tokenizer, one, kinds)) for one in facts if one and kinds), default=0)
    return -(-most // ROOM_STEP) * ROOM_STEP


def fact_tokens(
    tokenizer: Tokenizer,
    facts: Sequence[Facts],
    slots: int,
    room: int,
    kinds: Collection[str] = KINDS,
) -> Int[np.ndarray, "slots room"]:
    table = np.full((slots, room), PAD, np.int32)
    for row, one in zip(table, facts, strict=False):
        tokens = _encoded(tokenizer, one, kinds)
        row[: len(tokens)] = tokens
    return table


@functools.lru_cache(4)
def capitals(tokenizer: Tokenizer) -> Bool[np.ndarray, " ids"]:
    """The tokens that begin a word with a capital, or with a part of a letter that may be one."""
    starts = (one.decode(errors="replace")[:2] for one in tokenizer.spellings())
    return np.array([one == " \ufffd" or (one[:1] == " " and one.isupper()) for one in starts])


def _is_used(kind: str, captions: Sequence[str], facts: Facts) -> bool:
    if kind == "Date":
        return any(names.has_date(Facts(date=facts.date), x) for x in _dates(captions))
    written, value = names.parts(" ".join(captions)), dict(facts.lines())[kind]
    own = {part for part in names.parts(value) if not english.is_small(part)}
    return 2 * len(own & written) > len(own) if kind == "Title" else bool(own & written)


def used_kinds(photos: Photos, least_use: float = LEAST_USE) -> tuple[str, ...]:
    uses = collections.defaultdict(list)
    for captions, facts in photos:
        for kind, _ in facts.lines():
            uses[kind].append(_is_used(kind, captions, facts))
    return tuple(kind for kind in KINDS if kind in uses and np.mean(uses[kind]) >= least_use)


def _mentions(captions: Iterable[str]) -> Iterator[tuple[list[str], names.Use, bool]]:
    """Each one's words and use, and whether it stands as a person does, unlike "Nike shoes"."""
    for words in map(str.split, captions):
        if not _has_none(" ".join(words)):
            for one in names.mentions(words):
                is_thing = names.is_before_noun(words, one) or words[one.start - 1].lower() == "the"
                yield words[one.start : one.stop], one.use, one.use == "name" and not is_thing


def _dates(captions: Iterable[str]) -> list[list[str]]:
    return [words for words, use, _ in _mentions(captions) if use == "date"]


class Usage:
    """What a collection's capitals mean."""

    def __init__(self, photos: Photos) -> None:
        self._photos = photos
        texts = [text.split() for captions, _ in photos for text in captions]
        prose = list(map(names.is_prose, texts[:: len(texts) // _SAMPLE + 1]))
        lower = {english.bare(word) for word in {*itertools.chain(*texts)} if word.islower()}
        self.is_prose = 2 * sum(prose) >= len(prose)
        votes: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for captions, facts in photos:
            known = names.parts(" ".join(names.known_names(facts)))
            uses = {
                (part, "fact" if part in known else use if self.is_prose else "common")
                for words, use, _ in _mentions(captions)
                if use != "date"
                for part in names.capitalised(words)
            }
            for part, use in uses:
                votes[part][use] += 1
        # Where any noun has a capital, none shows that the "Hafen" of a place is a common one.
        given = {one if self.is_prose else Facts(people=one.people) for _, one in photos}
        known = names.parts(" ".join(itertools.chain(*map(names.known_names, given))))
        plain = {x for x, own in votes.items() if self._is_plain(own, x in lower)}
        self.plain = _ORDINARY | plain - (known - lower)
        """The capitalised words that need no fact, as `names.parts`."""
        recurring = {x for x, own in votes.items() if own["name"] >= max(RECURRING, own["common"])}
        self._recurring = recurring - lower - _ORDINARY

    @staticmethod
    def _is_plain(photos: collections.Counter[str], is_also_lower: bool) -> bool:
        """By the photos that have each use of a word. No count lets a place be seen."""
        unseen = photos["fact"] + photos["place"]
        if is_also_lower or photos["name"] >= RECURRING or not unseen + photos["name"]:
            return photos.total() > 2 * unseen
        return photos["common"] >= unseen + photos["name"]

    def _names(self, captions: Iterable[str]) -> Iterator[tuple[list[str], set[str]]]:
        """Each one's words, and the parts that make it a name."""
        for words, use, is_person in _mentions(captions):
            own = names.capitalised(words)
            own = own - self.plain | (own & self._recurring if is_person else set())
            if own and use not in ("date", "trait"):
                yield words, own

    def has_named_subjects(self) -> bool:
        firsts = (text.split()[:1] for captions, _ in self._photos for text in captions)
        return any(names.capitalised(words) - self.plain for words in firsts)

    def share(self, with_dates: bool = False) -> float:
        """Of the captions, those that have a name."""

        def has_any(caption: list[str], facts: Facts) -> bool:
            known = {"People", "Place"} & dict(facts.lines()).keys()
            is_named = any(self._names(caption)) or any(_is_used(x, caption, facts) for x in known)
            return is_named or bool(with_dates and _dates(caption))

        found = [has_any([text], facts) for captions, facts in self._photos for text in captions]
        return sum(found) / max(len(found), 1)

    def unexplained(self) -> dict[str, list[str]]:
        """For each photo whose captions have a date or a name that its facts lack, the first."""
        found: dict[str, list[str]] = {"date": [], "name": []}
        for captions, facts in self._photos:
            dates = [words for words in _dates(captions) if not names.has_date(facts, words)]
            others = [x for x, wanted in self._names(captions) if not names.has_name(facts, wanted)]
            for kind, own in (("date", dates), ("name", others)):
                found[kind] += [english.bare(" ".join(words)) for words in own[:1]]
        return found


@dataclasses.dataclass(frozen=True)
class Grounding:
    """The facts that a fine-tuned model is given, and the capitals that it may write with none."""

    kinds: tuple[str, ...]
    checked: tuple[str, ...]
    """Each `names.Use` in which a finished caption's capitals may be a name. In prose alone."""
    words: Int[np.ndarray, " words"]
    """Hashes of `Usage.plain`, and of any label that the captions have themselves."""
    tokens: Int[np.ndarray, " tokens"] | None = None
    """The `capitals` that begin those words, if the search is to keep other names out."""

    @classmethod
    def learn(cls, tokenizer: Tokenizer, photos: Photos, all_kinds: bool = False) -> Self:
        usage, kinds = Usage(photos), used_kinds(photos, 0 if all_kinds else LEAST_USE)
        written = {word for captions, _ in photos for text in captions for word in text.split()}
        labels = written & {f"{kind}:" for kind in KINDS}
        words = np.unique(hashed([*usage.plain, *labels, *names.parts(" ".join(labels))]))
        checked = ("place", "name", "common", "opener") if usage.is_prose else ()
        if not {"People", "Place"} & {*kinds} and usage.share() < NAMED:
            return cls(kinds, checked[:1], words)
        if usage.is_prose and not usage.has_named_subjects():
            return cls(kinds, checked[:-1], words)
        plain = (x for x in (*written, *_OPENERS.split()) if names.capitalised([x]) <= usage.plain)
        firsts = np.unique([tokenizer.encode(word)[0] for word in plain])
        return cls(kinds, checked, words, firsts[capitals(tokenizer)[firsts]])

    def is_plain(self, word: str) -> bool:
        return hashed([word])[0] in self.words
