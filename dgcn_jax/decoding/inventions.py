"""Takes out of a fine-tuned model's caption the names and dates that the photo's facts lack.

A search that forbade them would write the nearest thing that it may, such as "in 19 87". Left
alone, the model writes the phrase as it was taught, and that can be taken out whole.
"""

import difflib
from collections.abc import Sequence

import regex

from dgcn_jax.decoding.editing import Word, text_of
from dgcn_jax.text import english, names
from dgcn_jax.text.facts import KINDS, Grounding
from dgcn_jax.text.names import Mention, begins_sentence, is_before_noun, runs_on
from dgcn_jax.values import Facts

MISSPELLED = 0.7
"""The least similarity to a known name, as `difflib` has it, at which that name was meant."""
_LEAD = regex.compile(
    r"""(?<!\S)
    (?:(?:(?:is|are|was|were)\ )?(?:taken|photographed|pictured|seen|dated|located|named|called)\ )?
    (?:(?:(?:in\ front|on\ top|out)\ of|(?:next|close)\ to|in|on|at|near|of|from|to|by|with|for|as
      |during|since|until|outside|inside|beside|behind|over|above|along|across|through|towards?
      |im|am|um|en|à|i|em|nel)\ )?
    (?:(?:the|about|around|circa|ca?\.|early|late|mid|year|Jahre?|[-–—/|]
      |(?:spring|summer|autumn|fall|winter)(?:\ of)?|(?:town|city|village|island)\ of)\ )*$""",
    regex.VERBOSE | regex.IGNORECASE,
)
"""The words that lead up to a name or a date, and say nothing without it."""
_MARKS = regex.compile(r"([(\[]*).*?(['’]s)?([)\],;:.!?]*)", regex.DOTALL)


def without_inventions(
    words: Sequence[Word], grounding: Grounding, facts: Facts, given: int, is_free: bool = False
) -> list[Word]:
    """The first `given` words are the user's. If `is_free`, any word might begin a sentence."""
    kept = _without_labels(words, grounding, given)
    checked = {*grounding.checked} - ({"opener"} if is_free else set())

    def is_invented(texts: Sequence[str], mention: Mention) -> bool:
        own = texts[mention.start : mention.stop]
        if mention.use == "date":
            return not names.has_date(facts, own)
        # "A German Shepherd" is a kind of thing, unless the model may write "A young Jane".
        is_kind = mention.use == "common" and not is_before_noun(texts, mention)
        if mention.use not in checked or (is_kind and "opener" not in checked):
            return False
        wanted = {part for part in names.capitalised(own) if not grounding.is_plain(part)}
        return bool(wanted) and not names.has_name(facts, wanted)

    end = len(kept)
    while True:  # From the last to the first, since an edit changes what the one before stands in.
        texts = [word.text for word in kept]
        found = (x._replace(start=max(x.start, given)) for x in reversed(names.mentions(texts)))
        last = next(
            (x for x in found if x.start < min(x.stop, end) and is_invented(texts, x)), None
        )
        if last is None:
            break
        mended = _with_known_year if last.use == "date" else _with_known_name
        kept, end = mended(kept, last, facts, given), last.start
    return kept if kept or not words else [Word("A"), Word("photo.")]


def _without_labels(words: Sequence[Word], grounding: Grounding, given: int) -> list[Word]:
    """A label of the prompt goes with its value, unless the caption has nothing else."""
    labels = {f"{kind}:" for kind in KINDS if not grounding.is_plain(f"{kind}:")}
    kept, end = list(words), len(words)
    for start in reversed(range(given, len(words))):
        if words[start].text.lstrip("(") in labels:
            ends = (n + 1 for n in range(start, end) if regex.search(r"[;.)]$", words[n].text))
            stop = next(ends, end)
            marks = "." if stop == len(kept) else ""
            kept = _cut(kept, start, stop, marks)
            end = start
    return kept or [word for word in words if word.text not in labels]


def _with_known_year(words: list[Word], date: Mention, facts: Facts, given: int) -> list[Word]:
    texts, year = [word.text for word in words], names.exact_year(facts.date)
    start = max(_lead(texts, date.start), given)
    if is_before_noun(texts, date) and texts[date.start - 1].lower() in ("a", "an", "the"):
        return _cut(words, date.start, date.stop)
    if not year or year in " ".join([*texts[: date.start], *texts[date.stop :]]):
        return _cut(words, start, date.stop)
    if texts[date.start - 1].lower() in ("on", "the", "early", "late", "mid"):
        return _replaced(words, start, date.stop, f"in {year}")
    return _replaced(words, date.start, date.stop, year)


def _with_known_name(words: list[Word], name: Mention, facts: Facts, given: int) -> list[Word]:
    """A name that was misspelled is mended. Any other goes, and the sentence closes over it."""
    texts, (start, stop, _) = [word.text for word in words], name
    own, rest = english.bare(" ".join(texts[start:stop])), text_of([*words[:start], *words[stop:]])
    unused = [one for one in names.known_names(facts) if not names.parts(one) <= names.parts(rest)]
    sharing = [one for one in unused if names.parts(one.split()[0]) & names.parts(own)]
    is_misspelled = not names.parts(own) <= names.parts(" ".join(unused))
    alike = difflib.get_close_matches(own, unused, 1, MISSPELLED) if is_misspelled else []
    if meant := alike or sharing:
        return _replaced(words, start, stop, meant[0])

    lead, is_first = max(_lead(texts, start), given), begins_sentence(texts, start)
    before, following = texts[start - 1].lower() if start else "", texts[stop : stop + 2]
    if is_before_noun(texts, name) and (name.use == "common" or before == "the"):
        return _cut(words, start, stop)
    if name.use == "common":
        article = max((n for n in range(start) if not english.is_modifier(texts[n])), default=0)
        pronoun = "someone" if begins_sentence(texts, article) else "something"
        return _replaced(words, max(article, given), stop, pronoun)
    if runs_on(texts, start) and lead == start and english.is_modifier(before):
        return _cut(words, start, stop)  # As in "her daughter Ada".
    if regex.search(r"['’]s$", texts[stop - 1]) or (not is_first and is_before_noun(texts, name)):
        return _cut(_replaced(words, start, start + 1, "the", False), start + 1, stop)
    if is_first and following == ["and", "someone"]:
        return _replaced(words, start, stop + 2, "two people")
    if following[:1] == ["and"] and following[-1].istitle() and not is_first:
        return _cut(words, start, stop + 1)
    if before == "and" and start > given and not runs_on(texts, stop):
        return _cut(words, start - 1, stop)
    is_subject = is_first and runs_on(texts, stop) and texts[stop].islower()
    is_subject &= name.use != "place" or start == 0
    if is_subject or (lead == start and runs_on(texts, start)):
        return _replaced(words, start, stop, "someone")
    if before == "the" and lead == start - 1:
        return _replaced(words, lead, stop, "something")
    return _cut(words, lead, stop)


def _lead(texts: Sequence[str], start: int) -> int:
    before = "".join(f"{text.lstrip('(')} " for text in texts[:start])
    found = _LEAD.search(before)
    return start - len(found[0].split()) if found else start


def _marks(word: Word) -> tuple[str, str, str]:
    """Its opening brackets, its possessive and its last marks."""
    found = _MARKS.fullmatch(word.text)
    assert found
    return found[1], found[2] or "", found[3]


def _replaced(
    words: list[Word], start: int, stop: int, text: str, keeps_marks: bool = True
) -> list[Word]:
    if words[start].text[:1].isupper() and begins_sentence([word.text for word in words], start):
        text = text[0].upper() + text[1:]
    after = "".join(_marks(words[stop - 1])[1:]) if keeps_marks else ""
    first, *rest = f"{_marks(words[start])[0]}{text}{after}".split()
    return [*words[:start], words[start]._replace(text=first), *map(Word, rest), *words[stop:]]


def _goes_on(word: str) -> bool:
    """Whether it belongs to the subject before an aside."""
    return english.is_verb(word) or english.has_final_s(english.bare(word))


def _cut(words: list[Word], start: int, stop: int, marks: str | None = None) -> list[Word]:
    """The brackets, the last `marks` and the capital of what goes pass to its neighbours."""
    if start == stop:
        return words
    texts, before, after = [word.text for word in words], words[:start], words[stop:]
    opening = _marks(words[start])[0]
    marks = _marks(words[stop - 1])[2] if marks is None else marks
    if opening and marks.startswith((")", "]")):
        opening, marks = "", marks[1:]
    if before and not begins_sentence(texts, start):
        last = before[-1].text
        is_aside = marks == "," and last.endswith(",") and after and _goes_on(after[0].text)
        if marks and not opening:
            last = last.rstrip(",;:" + "." * ("." in marks)) + ("" if is_aside else marks)
        elif after and last.lower() in ("a", "an"):
            last = last[0] + "n" * (after[0].text[0].lower() in "aeiou")
        before[-1] = before[-1]._replace(text=last)
    elif after and not texts[start][0].islower():
        after[0] = after[0]._replace(text=after[0].text[0].upper() + after[0].text[1:])
    if after:
        after[0] = after[0]._replace(text=opening + after[0].text)
    return [*before, *after]
