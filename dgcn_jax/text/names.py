"""A caption's names and dates, found by their capitals and digits, and whether facts have them.

As in `english.py`, words come as they are written, with their punctuation.
"""

import collections
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

import regex

from dgcn_jax.text import english
from dgcn_jax.values import Facts

YEAR = regex.compile(r"(?<!\d)(?:1[5-9]|20)\d\d(?=\d{4}\b|(?!\d))")
_MONTHS = "January February March April May June July August September October November December"
_MONTH = {x: n for n, month in enumerate(_MONTHS.split(), 1) for x in (month, month[:3])}
_DAY = regex.compile(r"\d\d?(?:st|nd|rd|th)?").fullmatch
_UNITS = (
    "[cmk]?m|[km]?g|m?[lL]|ft|lb|oz|sq|cc|px|dpi|rpm|mAh|k?W|[kM]?Hz|[MG]B|K|pc|piece|met(?:er|re)"
    "|inch|f(?:oo|ee)t|mile|watt|lumen|x"
)
_is_amount = regex.compile(
    rf"\S*?(?:[#\p{{Sc}}]|\d(?!s\b|er)\p{{Latin}}|\d ?×|×\d|\d[ -](?:{_UNITS})s?(?![\w'’]))"
).match
"""Of the text from a number on."""
_leads_year = regex.compile(r"in?|e[nm]|nel|an?|the|circa|ca?|since|during|until").fullmatch
_is_particle = regex.compile(r"v[ao]n|de[lnr]?|d[aiu]|dos|l[ae]|bint?|ibn|upon").fullmatch
_is_indefinite = regex.compile(r"an?|one|two|three|four|five|some|several").fullmatch
_FOREIGN = regex.compile(r"\b(?:der|die|das|ein\w{0,2}|und|mit|auf|im|een|het|un[ae]?)\b", regex.I)
_TRAITS = (
    "black white grey gray red orange yellow green blue purple pink brown silver gold navy beige "
    "cream khaki tan teal turquoise aqua maroon burgundy charcoal taupe mustard lilac mauve "
    "magenta bronze copper natural dark light pale bright royal sky forest "
    "english french german spanish italian portuguese dutch swedish norwegian danish finnish "
    "polish czech russian ukrainian greek latin turkish arabic hebrew persian hindi urdu bengali "
    "tamil chinese mandarin cantonese japanese korean thai vietnamese welsh irish cyrillic braille"
)
_SHADES = "amber coral hazel indigo ivory jade lavender mint olive plum rose ruby sage violet"
"""Colours only after "in", since people have these names too."""

Use = Literal["date", "place", "name", "common", "opener", "trait"]
"""A common noun is as in "a Frisbee". An opener is one word, whose capital begins a sentence.

A trait is a colour or a language.
"""


class Mention(NamedTuple):
    start: int
    stop: int
    use: Use


def parts(text: str) -> set[str]:
    """Its runs of letters, in any case."""
    return {*regex.findall(r"[\p{L}\p{M}]{2,}", unicodedata.normalize("NFC", text.casefold()))}


def capitalised(words: Sequence[str]) -> set[str]:
    """The `parts` that have a capital."""
    return parts(" ".join(regex.findall(r"\p{L}*\p{Lu}[\p{L}\p{M}]*", " ".join(words))))


def is_prose(words: Sequence[str]) -> bool:
    """Whether a capital marks a name, as it does not in German or in A Title Like This."""
    lower = [word for word in words if word.islower()]
    has_both = any(map(english.is_small, words)) and not all(map(english.is_small, lower))
    return has_both and not any(_FOREIGN.fullmatch(x) for x in words if not _is_particle(x))


def begins_sentence(words: Sequence[str], n: int) -> bool:
    return n == 0 or bool(english.has_stop(words[n - 1]) and words[n - 1] not in ("c.", "ca."))


def runs_on(words: Sequence[str], n: int) -> bool:
    """Whether word `n` follows the one before with no mark between, but that of "St. Ives"."""
    if not 0 < n < len(words) or not words[n][:1].isalnum():
        return False
    return words[n - 1][-1:].isalnum() or (
        words[n - 1][-1:] == "." and not begins_sentence(words, n)
    )


def _counts(words: Sequence[str], n: int) -> bool:
    """Whether a plural follows word `n`, as in "2000 puzzle pieces"."""
    for m in itertools.takewhile(lambda m: runs_on(words, m), itertools.count(n + 1)):
        word = english.bare(words[m])
        if english.has_final_s(word) or word in ("people", "men", "women", "children"):
            return not english.is_verb(word)
        if not english.is_modifier(word):
            break
    return False


def _dates(words: Sequence[str]) -> list[bool]:
    plain = [*map(english.bare, words), "", ""]

    def is_year(n: int) -> bool:
        """Or a number in a year's place, as in "in '87", "the 80s" and "in 19 87"."""
        before = plain[n - 1].lower()
        if YEAR.search(words[n]):
            is_count = _counts(words, n) and not (_leads_year(before) or plain[n - 1] in _MONTH)
            is_label = before in ("number", "no") or words[n - 1] in ("x", "×")
            return not (is_count or is_label or _is_amount(" ".join(words[n:])))
        if regex.match(r"['’]\d\d", words[n]) or (
            before == "the" and regex.match(r"\d0s", plain[n])
        ):
            return True
        is_last = not runs_on(words, n + 1) or plain[n + 1].isdigit()
        is_number = plain[n].isdigit() and len(plain[n]) > 1
        return is_number and before in ("in", "circa", "c", "ca") and is_last

    def is_month(n: int) -> bool:
        beside = plain[n - 1][:1].isdigit() or plain[n + 1][:1].isdigit()
        return plain[n] in _MONTH and (
            beside or (plain[n - 1] == "in" and not runs_on(words, n + 1))
        )

    found = [is_year(n) or is_month(n) for n in range(len(words))]
    for n in range(len(words)):
        is_by_month = any(is_month(m) for m in (n - 1, n + 1) if 0 <= m < len(words))
        is_split = runs_on(words, n) and found[n - 1] and not runs_on(words, n + 1)
        found[n] |= bool(_DAY(plain[n])) and (is_by_month or is_split)
    return found


def mentions(words: Sequence[str]) -> list[Mention]:
    """In order. What is quoted was read in the picture, and is none."""
    lacking = ["", *english.lacking_marks(words)]
    dates = _dates(words)

    def kind(n: int) -> str:
        if lacking[n] in ('"', "”") or words[n].startswith(('"', "“")):
            return ""
        if dates[n]:
            return "date"
        is_small = begins_sentence(words, n) and english.is_small(words[n])
        return "name" if regex.search(r"\p{Lu}", words[n]) and not is_small else ""

    kinds, found, start = [*map(kind, range(len(words))), ""], [], 0
    while start < len(words):
        stop = start + 1
        while kinds[start] == "date" == kinds[stop] and not english.has_stop(words[stop - 1]):
            stop += 1
        while kinds[start] == "name" and runs_on(words, stop):
            joined = stop + len(list(itertools.takewhile(_is_particle, words[stop:])))
            if kinds[joined] != "name":
                break
            stop = joined + 1
        is_read = start and words[start - 1] in ("says", "saying", "reads")
        if kinds[start] == "date":
            found.append(Mention(start, stop, "date"))
        elif kinds[start] and not is_read and capitalised(words[start:stop]):
            found.append(Mention(start, stop, _use(words, kinds, start, stop)))
        start = stop
    return found


def _use(words: Sequence[str], kinds: Sequence[str], start: int, stop: int) -> Use:
    before = words[start - 1].lower() if start else ""
    if parts(" ".join(words[start:stop])) <= {
        *_TRAITS.split(),
        *_SHADES.split() * (before == "in"),
    }:
        return "trait"
    is_alone = stop == len(words) or begins_sentence(words, stop) or kinds[stop]
    following = stop + (list(words[stop : stop + 1]) == ["in"])
    is_dated = kinds[following] == "date"
    if begins_sentence(words, start) and stop == start + 1 and not is_alone:
        return "place" if start and is_dated else "opener"
    first = start
    while runs_on(words, first) and english.is_modifier(words[first - 1]):
        first -= 1
    is_owned = runs_on(words, start) and before in ("his", "her", "their")
    if is_owned or (runs_on(words, first) and _is_indefinite(words[first - 1].lower())):
        return "common"
    is_apart = is_alone and not runs_on(words, start)
    is_plural = runs_on(words, stop) and english.has_final_s(english.bare(words[stop]))
    is_where = before in ("in", "at", "near") and not is_plural
    return "place" if is_where or is_dated or is_apart else "name"


def is_before_noun(words: Sequence[str], mention: Mention) -> bool:
    """As in "at Bergen harbour" and "runs in Nike shoes", but not "men in Bergen row a boat"."""
    before = words[: mention.start]
    if not runs_on(words, mention.stop) or before[-1:] in (["and"], ["named"], ["called"]):
        return False
    word, *rest = words[mention.stop : mention.stop + 2]
    if english.has_final_s(english.bare(word)):
        return any(english.is_verb(one) for one in before)
    return english.is_modifier(word) and rest not in (["a"], ["an"], ["the"])


def known_names(facts: Facts) -> list[str]:
    """Each person as a sentence has them, and each part of the place."""
    people = (regex.sub(r"^([^,]+), (?![JS]r\b)([^,]+)$", r"\2 \1", name) for name in facts.people)
    return [*people, *filter(None, map(str.strip, facts.place.split(",")))]


def has_name(facts: Facts, wanted: set[str]) -> bool:
    """Whether one fact has all these `parts`, so that two people's names make no third."""
    every = *facts.people, facts.place, facts.title, *facts.keywords, facts.date
    return any(wanted <= parts(one) for one in every)


def exact_year(date: str) -> str:
    """Empty for a date that names no one year, such as "about 1950"."""
    years = YEAR.findall(date)
    is_exact = not regex.search(r"[^\W\d]|[?~]", date) or len(regex.findall(r"\d+", date)) > 1
    return years[0] if len(years) == 1 and is_exact else ""


def has_date(facts: Facts, words: Sequence[str]) -> bool:
    """Whether the facts have its year or decade, and any month and day."""
    text = regex.sub(r"\b(\d{4})(\d\d)(\d\d)\b", r"\1-\2-\3", " ".join(x for _, x in facts.lines()))
    years = {int(year) for year in YEAR.findall(text)}
    numbers = [int(x) for x in regex.findall(r"(?<!\d)\d{1,4}(?!\d|['’]?s)", text)]
    named = [n for name, n in _MONTH.items() if name.lower() in parts(text)]
    iso = [int(x) for x in regex.findall(r"\d{4}[-:/](\d\d?)\b", text)]
    months = {*named, *iso} or {*numbers}
    # The number that stands for the caption's month is not its day too.
    left = collections.Counter([*numbers, *{*named}])
    left -= collections.Counter(_MONTH.get(english.bare(word), 0) for word in words)

    def is_known(word: str) -> bool:
        if word in _MONTH:
            return _MONTH[word] in months
        if decade := regex.search(r"(\d{1,3})0['’]?s", word):
            return any(str(year // 10).endswith(decade[1]) for year in years)
        short = {year % 100 for year in years} if len(words) == 1 else set()
        return {int(x) for x in regex.findall(r"\d{1,9}", word)} <= {*left, *short}

    return all(is_known(english.bare(word)) for word in words)


def omitted(caption: str, facts: Facts) -> tuple[str, ...]:
    """The known people, and the place, that the caption lacks. One part of a place will do."""
    written = parts(caption)

    def is_there(name: str) -> bool:
        return name in caption or bool(parts(name) and parts(name) <= written)

    people = (name for name in facts.people if not is_there(name))
    has_place = not facts.place or any(map(is_there, known_names(Facts(place=facts.place))))
    return (*people, *[facts.place] * (not has_place))
