"""Captions to tokens and back, as the Stanford tokenizer in `pycocoevalcap` splits them.

NLTK's Treebank tokenizer splits off clitics, contractions, quotes, brackets and punctuation. Two
patterns make up the difference from Stanford's: `_WHOLE` hides from NLTK what must not be split,
and `_LEXEME` splits what NLTK leaves joined. Most words need none of the three.
"""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Iterator

import regex

_ABBREVIATIONS = (
    "mr mrs ms messrs dr drs prof profs sen sens rep reps gov govs gen col lt maj sgt cpl pvt capt "
    "adm rev hon pres lieut det supt mme mlle jr sr bros esq ph.d "
    "st ste mt ft ave blvd rd sq bldg dept univ assn natl intl inc co cos corp ltd plc "
    "etc vs cf al seq est ext tel alex wm jos "
    "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri "
    "ala ariz calif colo conn ct dak fla ga ind kan kans ky md mich minn mo mont neb nev okla "
    "penn tenn va vt wis wisc wyo"
)
# These are ordinary words unless they have a capital.
_CAPITALISED_ABBREVIATIONS = "Ark Az Del Ill La Mass Miss Ore Pa Tex Wash"
_DOTTED = frozenset(f"{word}." for word in _ABBREVIATIONS.split())
_DOTTED_CAPITALISED = frozenset(f"{word}." for word in _CAPITALISED_ABBREVIATIONS.split())
_DOTTED_BEFORE_NUMBER = frozenset(["no.", "nos.", "fig.", "figs.", "art.", "ca.", "pp."])
_CONTRACTIONS = frozenset(["cannot", "gimme", "gonna", "gotta", "lemme", "wanna"])
_SENTENCE_START = regex.compile(
    "A|About|After|An|As|At|But|He|Her|Here|However|If|In|It|Last|Many|More|Now|Once|One|Other|"
    "Our|She|Since|So|Some|Such|That|The|Their|Then|There|These|They|This|We|What|When|While|You"
)

_BRACKETS = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{", "-rcb-": "}"}
_CLITICS = frozenset(["'s", "'m", "'d", "'ll", "'re", "'ve", "'n", "n't"])
_FINAL_CLITIC = regex.compile(r"(?i)\L<clitics>$", clitics=_CLITICS)
_SPELLINGS = str.maketrans(
    {"’": "'", "‘": "`", "£": "#", "€": "$", "¢": " cents ", "\u00ad": "", "\u2010": "-"}
    | {"\u2011": "-", "¼": " 1/4 ", "½": " 1/2 ", "¾": " 3/4 "}
)

UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ーｰﾞﾟ"
    r"&&[\p{L}\p{N}]]"
)
_LETTER = rf"[\p{{L}}--{UNSPACED}]"
# Joiners are part of the spelling of Indic and Persian words.
_RUN = rf"(?:[[\p{{L}}\p{{N}}]--{UNSPACED}][\p{{M}}\u200c\u200d]*)+"
_WORD = rf"(?={_LETTER}){_RUN}"
_COMPOUND = rf"{_RUN}(?:(?:[-_]|(?<={_LETTER})'(?={_LETTER})){_RUN})*"

_CHARACTER = regex.compile(rf"{UNSPACED}\p{{M}}*", regex.V1)
_WHOLE = regex.compile(
    r"""(
        https?://[^"<>|()]*[^"<>|().!?{},-]
      | </?[A-Za-z][A-Za-z0-9]*>
      | (?i:-[lr][rsc]b-|'n')
      | [?!]{2,} | \*{2,}
      | [#@][A-Za-z]+
      | (?<!\w|\w[.'-])(?:
            [A-Za-z0-9][\w.-]*@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*
          | [A-Z]+(?:[&+][A-Z]+)+
          | (?:[A-Za-z]\.)+(?![A-Za-z]|-\w)
          | (?:(?i:\L<dotted>)|\L<capitalised>)(?![A-Za-z]|-\w)
          | (?i:'(?:em|till?|cause|\d\d|[2-9]0s)|ol'|dunkin')(?!\w)
          | (?i:y'(?=[a-z])|'t(?=(?:is|was)\b))
          | [A-Za-z]+(?:[?!][A-Za-z]+)+
        )
    )""",
    regex.VERBOSE | regex.V0,
    dotted=_DOTTED,
    capitalised=_DOTTED_CAPITALISED,
)
# As in Stanford's lexer, the longest alternative wins. What none matches is dropped punctuation.
_LEXEME = regex.compile(
    "|".join(
        [
            _CHARACTER.pattern,
            rf"{_COMPOUND}(?:/{_COMPOUND}){{0,2}}",
            rf"{_WORD}(?:\.{_WORD})+",
            r"[A-Za-z0-9][A-Za-z0-9.,]*(?:-[A-Za-z0-9]+)+",
            r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
            r"_+",
            r"[[\p{S}#%&*/@\\]--[`\ufffd\U00010000-\U0010ffff]]",
        ]
    ),
    regex.POSIX | regex.V1,
)
_JOINED = regex.compile(r"([a-z]++(?:-[a-z]++)*+)?('s)?")
"""Common enough in captions to be spared NLTK, which takes over a second to import."""


def tokenize(caption: str) -> list[str]:
    """Lower-case tokens without punctuation. Unspaced scripts give one token a character."""
    chunks = unicodedata.normalize("NFC", caption).split()
    tokens: list[str] = []
    for position, chunk in enumerate(chunks, start=1):
        if chunk[-1] == "." and len(chunk) <= 5:
            tokens += _split_dotted(chunk, chunks[position] if position < len(chunks) else "")
        else:
            tokens += _split(chunk)
    return tokens


def detokenize(tokens: Iterable[str]) -> str:
    """A readable caption that `tokenize` splits into the same tokens."""
    parts: list[str] = []
    previous = ""
    for token in tokens:
        if previous and not _joins(previous, token):
            parts.append(" ")
        parts.append(_spell(token))
        previous = token
    if len(previous) == 2 and previous[1] == ".":
        parts.append(" .")  # Or the initial's full stop would be read as the sentence's.
    return "".join(parts)


def _split_dotted(chunk: str, following: str) -> tuple[str, ...]:
    """The two cases in which the next word decides what a full stop is: "no. 5" and "plan B."."""
    if chunk.lower() in _DOTTED_BEFORE_NUMBER and following[:1].isdigit():
        return (chunk.lower(),)
    if len(chunk) == 2 and (not following or _SENTENCE_START.fullmatch(following)):
        return _split(chunk[0])
    return _split(chunk)


@functools.lru_cache(maxsize=1 << 17)
def _split(chunk: str) -> tuple[str, ...]:
    """The tokens of a piece of text without white space."""
    if chunk in (".", ",", ";", ":", "!", "?", '"'):
        return ()
    if (joined := _JOINED.fullmatch(chunk)) and not any(word in chunk for word in _CONTRACTIONS):
        return tuple(filter(None, joined.groups()))
    word = chunk.rstrip(".,").lower()
    if word.isascii() and word.isalnum() and word not in _CONTRACTIONS:
        abbreviated = len(word) == 1 or f"{word}." in _DOTTED or chunk[0].isupper()
        if "." not in chunk or not abbreviated:
            return (word,)
    tokens: list[str] = []
    pieces = _WHOLE.split(chunk.translate(_SPELLINGS).replace("&amp;", "&"))
    for position, piece in enumerate(pieces):
        if position % 2:
            tokens += piece.split()
        elif piece:
            tokens += _lexemes(piece)
    return tuple(token.lower() for token in tokens)


def _lexemes(text: str) -> Iterator[str]:
    for token in _treebank()(text, convert_parentheses=True):
        if token.lower() in _BRACKETS:
            yield token
        elif clitic := _FINAL_CLITIC.search(token):
            # NLTK splits off only the last part of "shouldn't've" and "men's'".
            yield from _LEXEME.findall(token[: clitic.start()])
            yield clitic[0]
        else:
            yield from _LEXEME.findall(token)


@functools.cache
def _treebank() -> Callable[..., list[str]]:
    from nltk.tokenize import NLTKWordTokenizer  # Slow to import, and plain words do without it.

    return NLTKWordTokenizer().tokenize


def _joins(previous: str, token: str) -> bool:
    if previous in _BRACKETS and previous[1] == "l":
        return token not in _CLITICS
    if token in _BRACKETS:
        return token[1] == "r" and previous not in _DOTTED_BEFORE_NUMBER
    if token in _CLITICS:
        return previous[-1].isalnum() and previous not in _CLITICS
    if previous in ("y'", "'t") or previous + token == "cannot":
        return True
    return bool(_CHARACTER.match(previous) and _CHARACTER.match(token))


def _spell(token: str) -> str:
    """Undoes the bracket names, and the lower case where a token holds together by its capitals."""
    if regex.fullmatch(r"[a-z]+(?:[&+][a-z]+)+", token):
        return token.upper()
    if token.capitalize() in _DOTTED_CAPITALISED:
        return token.capitalize()
    return _BRACKETS.get(token, token)
