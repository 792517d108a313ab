"""Takes words out of a caption: its loops, an end that was cut, and what may be false."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import regex

from dgcn_jax.decoding.generator import Candidate
from dgcn_jax.text import english
from dgcn_jax.text.protocol import Tokenizer, word_spans

MEANT_TWICE = 0.6
"""A word may stand twice running if the model is this sure of the second, as in "tuk tuk"."""
FEWEST_WORDS = 5
"""A sentence keeps so many, even if one may be false."""
_ROOT = 10
_LAST_MARKS = regex.compile(r"\s*[,.;:!?]*$")


class Word(NamedTuple):
    text: str
    """With its punctuation."""
    log_probability: float = 0.0
    """Of its tokens that have a letter or a digit."""
    space: str = " "
    """Before it, which some scripts lack."""
    is_doubtful: bool = False


def words_of(tokenizer: Tokenizer, candidate: Candidate) -> list[Word]:
    words, spellings = [], tokenizer.spellings()
    for span in word_spans(tokenizer, candidate.tokens):
        tokens, each = candidate.tokens[span], candidate.log_probabilities[span]
        is_word = [bool(english.bare(spellings[x].decode(errors="replace"))) for x in tokens]
        space = " " * spellings[tokens[0]][:1].isspace()
        words.append(Word(tokenizer.text(tokens), float(each[is_word].sum()), space))
    return words


def text_of(words: Sequence[Word]) -> str:
    return "".join(word.space + word.text for word in words).strip()


def misread(words: Sequence[Word]) -> tuple[str, ...]:
    """Of the doubtful words, those that are mostly false. Any other is mostly true."""
    pairs = zip(words, english.is_read(_texts(words)), strict=True)
    return tuple(english.bare(word.text) for word, is_read in pairs if is_read and word.is_doubtful)


def confidence(words: Sequence[Word]) -> float:
    """A root of the probability of all its words, since each is one more chance to be wrong."""
    total = sum(word.log_probability for word in words)
    return math.exp(total / _ROOT) * (0.5 if misread(words) else 1)


def _texts(words: Sequence[Word]) -> list[str]:
    return [word.text for word in words]


def _ended(words: Sequence[Word]) -> list[Word]:
    """With its last marks. A caption in lower case has no full stop."""
    last = english.COMMA.sub("", words[-1].text) or words[-1].text
    if lacking := english.lacking_marks(_texts(words))[-1]:
        last = f"{last.rstrip('.')}…{lacking}"
    if words[0].text[:1].isupper() and not english.has_stop(last):
        last = f"{last.rstrip('.')}."
    return [*words[:-1], words[-1]._replace(text=last)]


def without_loops(words: Sequence[Word], least: int) -> list[Word]:
    """Of a word or phrase that follows itself, one stays. So do the first `least` words."""
    kept: list[Word] = []
    is_looping = False
    for word, is_read in zip(words, english.is_read(_texts(words)), strict=True):
        texts = [*_texts(kept), word.text.rstrip(' ,.;:!?"”')]
        kept.append(word)
        sizes = range(1, min(len(kept) // 2, len(kept) - least) + 1)
        size = next((n for n in sizes if texts[-2 * n :] == texts[-n:] * 2), 0)
        is_thrice = texts[-3 * size :] == texts[-size:] * 3 and len(kept) - 2 * size >= least
        is_meant = not (is_looping or is_thrice) and _may_stand_twice(word, size, is_read)
        if is_looping := bool(size) and not (is_meant or regex.search(r"\d", word.text)):
            del kept[-(2 + is_thrice) * size : -size]
    return kept


def _may_stand_twice(last: Word, size: int, is_read: bool) -> bool:
    """Whether `size` words repeat as in a name, on a sign, or in "side by side by a wall"."""
    is_sure = last.log_probability > math.log(MEANT_TWICE)
    if size == 1:
        return is_sure or last.text[:1].isupper()
    return (is_read and is_sure) or (size == 2 and last.text in ("by", "in", "on", "to"))


def whole_part(words: Sequence[Word], least: int) -> list[Word]:
    """Of a caption that was cut, perhaps within its last word. It keeps `least` words."""
    texts = _texts(words)
    if texts and regex.search(r"\d\.$", texts[-1]):  # It may be a decimal point.
        texts[-1] = texts[-1][:-1]
    commas = [n for n in english.outside_quotes(texts) if english.COMMA.search(texts[n - 1])]
    any_word = [n for n in range(1, len(texts)) if not english.is_unfinished(texts[n - 1])]
    for ends in (english.sentence_ends(texts), english.clause_ends(texts), commas, any_word):
        if ends and ends[-1] >= least:
            return _ended(words[: ends[-1]])
    return list(words)


def without_doubtful(words: Sequence[Word], least: int, sentences: int) -> list[Word]:
    """Leaves out the list's item, the last clause or else the sentence that has a doubtful word.

    The first sentence stays. So do at least as many `sentences`, and `least` words.
    """
    ends = sorted({*english.sentence_ends(_texts(words)), len(words)})
    found = [words[start:end] for start, end in itertools.pairwise([0, *ends])]
    parts = [_shortened(_without_items(_without_misread_aside(one))) for one in found]
    for n in reversed(range(1, len(parts))):
        if len(parts) > sentences and any(word.is_doubtful for word in parts[n]):
            del parts[n]
    kept = list(itertools.chain(*parts))
    return kept if len(kept) >= least else list(words)


def _without_misread_aside(sentence: Sequence[Word]) -> Sequence[Word]:
    """Such as "with the number 12 on it", between the subject and its verb."""
    texts = _texts(sentence)
    verb = next((n for n, is_main in enumerate(english.main_verbs(texts)) if is_main), 0)
    for start in reversed(english.clause_ends(texts[:verb])):
        if texts[start] == "with" and misread(sentence[start:verb]):
            last = sentence[start - 1]._replace(text=texts[start - 1].rstrip(","))
            return [*sentence[: start - 1], last, *sentence[verb:]]
    return sentence


def _without_items(sentence: Sequence[Word]) -> list[Word]:
    words = list(sentence)
    for items in reversed(english.lists(_texts(sentence))):
        every = [words[item.start : item.stop] for item in items]
        kept = [item for item in every if not any(word.is_doubtful for word in item)]
        last, rest = every[-1][-1], words[items[-1].stop :]
        if every[-1] not in kept and last.text[-1].isalnum():  # The rest may be said of it alone.
            if any(english.main_verbs(_texts(words))[items[-1].stop :]):
                continue
            last, rest = words[-1], []
        if 0 < len(kept) < len(items):
            marks = last.text.removeprefix(_LAST_MARKS.sub("", last.text))
            words = [*words[: items[0].start], *_listed(kept, marks), *rest]
    return words


def _listed(items: Sequence[Sequence[Word]], last_marks: str) -> list[Word]:
    words: list[Word] = []
    for n, (*first, last) in enumerate(items, 1):
        marks = last_marks if n == len(items) else "," * (len(items) > 2)
        words += [Word("and")] * (1 < n == len(items))
        words += [*first, last._replace(text=_LAST_MARKS.sub("", last.text) + marks)]
    return words


def _shortened(sentence: list[Word]) -> list[Word]:
    """It may end before a clause that adds to a whole statement, or within a quotation."""
    texts = _texts(sentence)
    closed, finite = {0, *english.outside_quotes(texts)}, english.main_verbs(texts)
    verbs = [is_main or english.is_verb(x) for is_main, x in zip(finite, texts, strict=True)]
    ends = [n for n in english.clause_ends(texts) if not verbs[n - 1]]
    for place in (n for n, word in enumerate(sentence) if word.is_doubtful):
        end = max((n for n in ends if n <= place), default=0)
        if not {place, place - 1} & closed and not english.is_unfinished(texts[place - 1]):
            end = place
        start = max((n for n in range(end) if texts[n] in ("while", "but")), default=0)
        if end >= FEWEST_WORDS and (any(finite[start:end]) or not any(finite[end:])):
            return _ended(sentence[:end])
    return sentence
