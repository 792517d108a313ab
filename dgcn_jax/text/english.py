"""A caption's sentences, clauses and noun phrases, found by its small words and with no tagger.

Each function takes the words as they are written, with their punctuation.
"""

import itertools
from collections.abc import Sequence

import regex

from dgcn_jax.text.vocabulary import DANGLING_WORDS

ABBREVIATION = r"\p{Lu}|Mrs?|Ms|Dr|Prof|St|Mt|Ft|No|Jr|Sr|Gen|Rev|Capt|Ave|Co|Inc|vs"
"""A full stop after one of these ends no sentence."""
has_stop = regex.compile(rf"""(?<!\b(?:{ABBREVIATION}))[.!?。！？]["'”)]*$""").search
COMMA = regex.compile(r"""\s*[,;:，、；](?=["”]?$)""")
_CLOSING = {'"': '"', "“": "”", "(": ")"}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CONJUNCTIONS = _words("while with as but which who that where including")
_PLACES = _words(
    "in on at by near next behind beside under against along across through over around during "
    "from inside outside"
)
_COUNTS = _words("a an one two three four five some several many various")
_DETERMINERS = _COUNTS | _words("the another there his her its their")
_UNFINISHED = (DANGLING_WORDS - {"on", "by"}) | _words(
    "says saying reads reading shows showing titled such along has have was be being or that "
    "which who as but her not no"
)
"""Words after which a reader waits for more."""
_VERBS = _words(
    "sit stand lie lay hold show walk ride play work wait rest graze eat look hang fly run wear "
    "feature display include contain depict read say pose perform gather"
)
_SMALL = (_UNFINISHED | _CONJUNCTIONS | _PLACES | _DETERMINERS) | _words(
    "about above below between down up off out onto towards it them nearby together ready full "
    "both all each"
)
_NOT_VERBS = _words(
    "building painting drawing ceiling clothing railing frosting icing ring wing swing living "
    "dining parking sailing cutting washing serving wedding evening red bed sled shed"
)
_BEFORE_LISTS = _words("with including has have features featuring contains includes")
_COLOURS = _words("black white grey gray red orange yellow green blue purple pink brown silver")
_NO_THINGS = _COLOURS | _words("background photo picture image view scene setting text")
"""A phrase that ends in one of these names nothing that could be pointed at."""


def bare(word: str) -> str:
    return regex.sub(r"^\W+|\W+$", "", word)


def is_small(word: str) -> bool:
    """Whether it only joins others, and says nothing itself."""
    return bare(word).lower() in _SMALL


def is_unfinished(word: str) -> bool:
    """At a place where the text broke off."""
    return bare(word).lower() in _UNFINISHED | _PLACES


def is_verb(word: str) -> bool:
    """A participle counts too."""
    plain = word.rstrip(",.")
    is_participle = plain.islower() and plain.endswith(("ing", "ed")) and plain not in _NOT_VERBS
    return is_participle or _is_finite(word)


def is_modifier(word: str) -> bool:
    """Whether it may be an adjective, or a noun that is no plural."""
    return word.islower() and not (is_small(word) or is_verb(word) or has_final_s(bare(word)))


def main_verbs(words: Sequence[str]) -> list[bool]:
    """For each word, whether it may be the verb that its sentence cannot do without."""
    read = is_read(words)
    after_things = {thing.stop for thing in things(words) if words[thing.stop - 1][-1].isalnum()}
    return [
        not (read[n] or words[n - 1] in ("that", "which", "who"))
        and (_is_finite(word) or (n in after_things and has_final_s(word)))
        for n, word in enumerate(words)
    ]


def has_final_s(word: str) -> bool:
    """As a plural or a verb has it."""
    return bool(regex.fullmatch(r"\p{Ll}{2,}[^su'’]s", word)) and word not in _SMALL | {"tennis"}


def _is_finite(word: str) -> bool:
    plain = word.rstrip(",.")
    return plain in ("is", "are", "has", "have") or plain.removesuffix("s") in _VERBS


def lacking_marks(words: Sequence[str]) -> list[str]:
    """After each word, what would close an open quotation or bracket. An inch mark opens none."""

    def after(lacking: str, word: str) -> str:
        if not lacking:
            lacking, word = _CLOSING.get(word[:1], ""), word[1:]
        return "" if lacking in word else lacking

    return list(itertools.accumulate(words, after, initial=""))[1:]


def outside_quotes(words: Sequence[str]) -> list[int]:
    """Each count of words that leaves nothing open."""
    return [count for count, lacking in enumerate(lacking_marks(words), 1) if not lacking]


def is_read(words: Sequence[str]) -> list[bool]:
    """For each word, whether it is quoted or has a digit, and so was read in the picture."""
    closed = {0, *outside_quotes(words)}
    return [n not in closed or bool(regex.search(r'\d|^["“]', x)) for n, x in enumerate(words)]


def sentence_ends(words: Sequence[str]) -> list[int]:
    """As counts of words."""
    return [count for count in outside_quotes(words) if has_stop(words[count - 1])]


def clause_ends(words: Sequence[str]) -> list[int]:
    """Each count of words that makes a caption without the rest."""
    plain = [*(bare(word).lower() for word in words), "", ""]

    def is_end(count: int) -> bool:
        last, first, second = plain[count - 1 : count + 2]
        has_comma = bool(COMMA.search(words[count - 1]))
        if last in _UNFINISHED | {"well", "just"} or (
            last.endswith("ed") and first in _CONJUNCTIONS | _PLACES
        ):
            return False
        if first == "and":  # But not that of "black and white".
            is_quotation = count + 1 < len(words) and words[count + 1].startswith('"')
            return has_comma or is_quotation or second in _DETERMINERS or second.endswith("ing")
        if first.endswith("ed") and second in ("with", "by"):
            return True
        is_phrase = has_comma and (first in _DETERMINERS or first.endswith(("ing", "ly")))
        return is_phrase or first in _CONJUNCTIONS or first in _PLACES

    return [count for count in outside_quotes(words) if count > 1 and is_end(count)]


def things(words: Sequence[str]) -> list[range]:
    """The noun phrases that bring in something new, such as "a red rug" and a list's items.

    What follows a denial is left alone.
    """
    plain = ["" if x else bare(word).lower() for word, x in zip(words, is_read(words), strict=True)]
    plain += ["", ""]
    if denials := [n for n, word in enumerate(plain) if word in ("no", "not", "without")]:
        words = words[: denials[0]]
        plain[denials[0] :] = "", ""

    def begins(n: int) -> bool:
        is_listed = n > 0 and (plain[n - 1] in ("and", "with", "including") or "," in words[n - 1])
        is_topic = plain[n - 1] in ("for", "about", "to") and plain[n - 2] != "next"
        return not is_topic and (plain[n] in _COUNTS or (is_listed and goes_on(n)))

    def goes_on(n: int) -> bool:
        word, following = plain[n : n + 2]
        if word == "and":
            return {plain[n - 1], following} <= _COLOURS
        if word == "of":
            return following not in _SMALL - _COUNTS | {"a", "an", ""}
        if plain[n - 1] in _COUNTS:
            return word not in _SMALL and word != ""
        is_adjective = word.endswith("ed") and following not in _SMALL | {""}
        return word not in _SMALL | {""} and (is_adjective or not is_verb(word))

    found, start = [], 0
    while start < len(words):
        end = start + 1
        if begins(start):
            while words[end - 1][-1:].isalnum() and goes_on(end):
                is_single = plain[start] in ("a", "an") and "of" not in plain[start:end]
                if is_single and end > start + 1 and has_final_s(plain[end]):
                    break  # At a verb.
                end += 1
            if plain[end - 1] not in _NO_THINGS | _SMALL:
                found.append(range(start, end))
        start = end
    return found


def lists(words: Sequence[str]) -> list[list[range]]:
    """The items of each list of things that is no subject, as in "with a sink and a stove"."""
    runs: list[list[range]] = []
    for thing in things(words):
        end = runs[-1][-1].stop if runs else 0
        between = list(words[end : thing.start])
        is_open = runs and words[runs[-1][-1].start - 1] != "and"
        if is_open and (between == ["and"] or (not between and words[end - 1].endswith(","))):
            runs[-1].append(thing)
        else:
            runs.append([thing])

    def is_object(start: int, stop: int) -> bool:
        goes_on = words[stop - 1][-1].isalnum() and any(map(is_verb, words[stop : stop + 1]))
        return start > 0 and words[start - 1] in _BEFORE_LISTS and not goes_on

    return [run for run in runs if run[1:] and is_object(run[0].start, run[-1].stop)]
