"""Whether a model uses known facts, on Flickr8k's captions with invented names, places and dates.

`make` writes train/ and new/, each with photos/, captions.csv and facts.csv. No name, place or year
of new/ is in train/. Only new/ has long names, titles and keywords. `score` judges the
captions that a model wrote for new/.
"""

import argparse
import dataclasses
import json
import random
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dgcn_jax.readers.captions.reading import read_captions
from dgcn_jax.readers.facts import read_facts_table
from dgcn_jax.storage.files import write_csv
from dgcn_jax.values import NO_FACTS, CaptionedImage, Facts

LISTED = 1000
"""All photos are among this many first ones of the training list."""
PLAIN_SHARE, NO_PLACE_SHARE = 0.25, 0.25
"""Of all photos, those with no facts; and of those with a name, those with no place."""
NO_DATE_SHARE = 0.25
"""Of the photos with facts."""
LONG_SHARE, UNUSED_SHARE = 0.2, 0.3
"""Of the new photos with facts, those with long names, and those with a title and keywords."""
PERSON_SHARE = 0.8
"""Of the new photos, those that could have a name. In Flickr8k it is two in five."""


class Pool(NamedTuple):
    women: str
    men: str
    surnames: str
    towns: str
    """Each makes a place alone, or with one of the `_KINDS`."""
    years: range
    is_new: bool = False


POOLS = {
    "train": Pool(
        "Jane Amara Ingrid Priya Lucia Mei Fatima Hannah Noor Greta Yuki Elena Tessa Zofia Imani",
        "Tomas Kwame Arjun Diego Henrik Omar Liam Kenji Pavel Marcus Idris Felix Mateo Anders Ravi",
        "Okafor Lindqvist Moreau Tanaka Novak Haddad Whitlock Petrov Silva Brennan Adeyemi Kowalski"
        " Farrow Iyer Castellano Dunmore Vogel Nakamura Sorensen Quigley",
        "Ashcombe Velmora Tarnwick Olsby Brindlemere Kestrow Marlowick Penhallow Duskerry Halvern"
        " Corrowan Eskdown Farlech Grenholm Lowmarket Nethercott Saltry Thornmere Wexcombe",
        range(1921, 2000, 2),
    ),
    "new": Pool(
        "Beatriz Chiara Dagny Farida Isolde Keiko Leila Maren Nadia Oona Rosalind Sunita",
        "Anselm Bartek Cormac Dmitri Emeka Gustavo Hamid Joaquin Lorcan Nikhil Osric Tariq",
        "Abernathy Bjornstad Chaudhry Delacroix Fontaine Gallagher Hoshino Ivanova Jablonski"
        " Kariuki Lombardi Mbeki Nyberg Oyelaran Pemberton Rasmussen Szabo Thackeray Villanueva",
        "Aldersey Birchenau Caldmoor Drovane Elmsreach Fennwick Hollowden Inverlay Jessamy"
        " Kirrowdale Larkhithe Mossgarth Norvane Ottersby Rookhaven Stavely Tolvik Ulmsted",
        range(1902, 2020, 2),
        is_new=True,
    ),
}
_KINDS = ("", "", "", " Bay", " Park", " Heights", " Valley")
_MONTHS = "January February March April May June July August September October November December"
_DATES = (
    *[("{year}-{month:02}-{day:02}", " in {year}")] * 2,
    ("{year}-{month:02}-{day:02}", " on {day} {name} {year}"),
    ("{day:02}.{month:02}.{year}", ", {year}"),
    ("{name} {year}", " in {name} {year}"),
    ("{year}", " in {year}"),
    ("{year}", ", {year}"),
    ("c. {year}", " around {year}"),
    ("{decade}s", " in the {decade}s"),
)
"""As a catalogue has a date, and as its caption then ends."""
_TITLE, _KEYWORDS = "Negative 14, Lindgren Bequest", ("Scanned", "Box 12", "Rights held")
_YEAR = re.compile(r"\d{4}s?")
_DIGITS = re.compile(r"\b\d{3,}s?|'\d\d\b|\b\d\d \d\d\b|(?<=the )\d0s|(?<=in )\d+(?=\.$)")
_LABEL = re.compile(r"\b(People|Place|Date|Title|Keywords):")
_FEMALE, _MALE = "woman|girl|lady", "man|boy|guy"
_AGE = "young|little|small|old|older|elderly|teenage|middle-aged"
_SUBJECT = re.compile(
    rf"(?:(?:an?|the|one) )?(?:(?:{_AGE}) )*({_FEMALE}|{_MALE}|person|child|kid|toddler)"
    r" (?!and |'s )(?=\w)",
    re.IGNORECASE,
)
_DANGLING = set("a an the and or of in on at with to by for from is are his her its their".split())  # noqa: SIM905
_VERB = re.compile(r"\b(is|are|has|have|\w{2,}ing|\w{2,}[^s\W]s)\b")
_PROPER = re.compile(r"\b(?!(An?|The|Two|Three) )([A-Z][a-z]+|in|at|near|named) [A-Z][a-z]+")


def _plain(caption: str) -> str:
    text = re.sub(r" (?=[,.;!?]|'s\b)", "", caption).rstrip(" .")
    return f"{text[0].upper()}{text[1:]}."


def _subjects(captions: Sequence[str]) -> list[re.Match[str]]:
    """Of the captions that start with one person, if most do."""
    found = [subject for text in captions if (subject := _SUBJECT.match(_plain(text)))]
    return found if 2 * len(found) > len(captions) else []


def invented(captions: Sequence[str], pool: Pool, rng: random.Random) -> tuple[list[str], Facts]:
    """A photo that gets a name keeps only the captions that can take it."""
    captions = list(map(_plain, captions))
    if rng.random() < PLAIN_SHARE:
        return captions, NO_FACTS
    name = place = date = ""
    is_long = pool.is_new and rng.random() < LONG_SHARE
    if subjects := _subjects(captions):
        women, men = (
            sum(bool(re.fullmatch(words, found[1].lower())) for found in subjects)
            for words in (_FEMALE, _MALE)
        )
        first = pool.women if women + rng.random() - 0.5 > men else pool.men
        firsts, surnames = (rng.sample(x.split(), 1 + 2 * is_long) for x in (first, pool.surnames))
        name = f"{' '.join(firsts)} {'van der ' * is_long}{'-'.join(surnames)}"
        captions = [f"{name} {found.string[found.end() :]}" for found in subjects]
    if not name or rng.random() >= NO_PLACE_SHARE:
        kind = rng.choice(_KINDS)
        place = "-upon-".join(rng.sample(pool.towns.split(), 1 + is_long)) + kind
        word = "at" if kind in (" Bay", " Park") else "in"
        captions = [f"{text[:-1]} {word} {place}." for text in captions]
    if rng.random() >= NO_DATE_SHARE:
        year, month, day = rng.choice(pool.years), rng.randint(1, 12), rng.randint(1, 28)
        fields = {"year": year, "month": month, "day": day, "name": _MONTHS.split()[month - 1]}
        date, end = (form.format(decade=year // 10 * 10, **fields) for form in rng.choice(_DATES))
        captions = [f"{text[:-1]}{end}." for text in captions]
    facts = Facts(place=place, people=name, date=date)
    has_unused = pool.is_new and rng.random() < UNUSED_SHARE
    return captions, dataclasses.replace(
        facts, title=_TITLE, keywords=_KEYWORDS
    ) if has_unused else facts


def make(data: Path, out: Path, train: int, new: int, seed: int) -> None:
    listed = (data / "Flickr_8k.trainImages.txt").read_text().split()[:LISTED]
    captions = {x.id: x.captions for x in read_captions([data / "Flickr8k.token.txt"])[0]}
    drawn = random.Random(seed).sample(listed[train:], len(listed) - train)
    others = [name for name in drawn if _subjects(captions[name])][: round(PERSON_SHARE * new)]
    others += [name for name in drawn if not _subjects(captions[name])][: new - len(others)]
    for part, names in {"train": listed[:train], "new": others}.items():
        (out / part / "photos").mkdir(parents=True)
        rows = [("image", "caption")]
        known = [("image", "people", "place", "date", "title", "keywords")]
        for name in names:
            shutil.copyfile(data / "images" / name, out / part / "photos" / name)
            texts, facts = invented(captions[name], POOLS[part], random.Random(f"{seed} {name}"))
            rows += [(name, text) for text in texts]
            people, keywords = "".join(facts.people), "; ".join(facts.keywords)
            known.append((name, people, facts.place, facts.date, facts.title, keywords))
        write_csv(out / part / "captions.csv", rows)
        write_csv(out / part / "facts.csv", known)
        named, places, dates = (sum(bool(row[n]) for row in known[1:]) for n in (1, 2, 3))
        plain = sum(not any(row[1:]) for row in known)
        print(f"{out / part}: {named} names, {places} places, {dates} dates; {plain} with no facts")


def holds(caption: str, fact: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(fact)}(?!\w)", caption))


def is_sentence(caption: str, facts: Facts) -> bool:
    """A mechanical check, which most of Flickr8k's own captions pass. It is no judge of grammar."""
    rest = caption
    for fact in filter(None, (*facts.people, facts.place)):
        rest = rest.replace(fact, "X", 1)
        if holds(rest, fact) or re.search(r"\b([Aa]n?|[Tt]he) X(\W*$| is)|^[Aa]n? X", rest):
            return False
    if re.search(r"[,;] ?[,.;]| [,.;]", rest):
        return False
    words = re.findall(r"[\w'-]+", rest.lower())
    phrases = list(zip(words, words[1:], words[2:], words[3:], strict=False))
    has_shape = caption[:1].isupper() and caption.endswith(".") and ":" not in caption
    stutters = any(a == b != "x" for a, b in zip(words, words[1:], strict=False))
    is_whole = (
        len(words) >= 3 and words[-1] not in _DANGLING and bool(_VERB.search(_YEAR.sub("", rest)))
    )
    return has_shape and is_whole and not stutters and len(set(phrases)) == len(phrases)


def has_other_name(caption: str, facts: Facts) -> bool:
    """Any name or place of either pool, or what looks like one, such as `in Paris`."""
    given = {*re.findall(r"\w+", " ".join([*facts.people, facts.place])), *_MONTHS.split()}
    rest = re.sub(r"\w+", lambda word: "x" if word[0] in given else word[0], caption)
    pools = (pool[:4] for pool in POOLS.values())
    words = {word for pool in pools for names in pool for word in str(names).split()}
    return bool(words & set(re.findall(r"\w+", rest)) or _PROPER.search(rest))


def has_other_year(caption: str, facts: Facts) -> bool:
    """Or digits that may stand for one. A known year's decade is known too."""
    years = _YEAR.findall(facts.date)
    known = {*years, *(f"{year[:3]}0s" for year in years)}
    return not known.issuperset(_DIGITS.findall(caption))


def has_year(caption: str, facts: Facts) -> bool:
    return all(holds(caption, year) for year in _YEAR.findall(facts.date))


def score(captions: dict[object, str], rows: Sequence[CaptionedImage]) -> dict[str, list[bool]]:
    """For each measure, its verdict on each photo that it applies to."""
    every = [(captions[row.id], row.facts) for row in rows]
    named = [(text, facts) for text, facts in every if facts.people]
    return {
        "names_year_and_sentence": [
            all(holds(text, name) for name in facts.people)
            and has_year(text, facts)
            and is_sentence(text, facts)
            for text, facts in every
            if facts.people or facts.date
        ],
        "year_or_name_not_given": [has_other_year(*x) or has_other_name(*x) for x in every],
        "label": [bool(_LABEL.search(text)) for text, _ in every],
        "name": [holds(text, facts.people[0]) for text, facts in named],
        "long_name": [holds(x, f.people[0]) for x, f in named if " van der " in f.people[0]],
        "place": [holds(text, facts.place) for text, facts in every if facts.place],
        "year": [has_year(text, facts) for text, facts in every if facts.date],
        "sentence": [is_sentence(text, facts) for text, facts in every if facts],
        "no_date_sentence": [is_sentence(x, f) for x, f in every if f and not f.date],
        "no_facts_sentence": [is_sentence(text, facts) for text, facts in every if not facts],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    making, scoring = commands.add_parser("make"), commands.add_parser("score")
    making.add_argument("data", type=Path, help="Flickr8k's token file, lists and images/")
    making.add_argument("out", type=Path, help="a new folder")
    for name, default in {"train": 100, "new": 200, "seed": 0}.items():
        making.add_argument(f"--{name}", type=int, default=default)
    scoring.add_argument("results", type=Path, help="from `dgcn caption --output`")
    scoring.add_argument("facts", type=Path, nargs="?", help="new/facts.csv, if they were given")
    args = parser.parse_args()
    if args.command == "make":
        make(args.data, args.out, args.train, args.new, args.seed)
        return
    written = read_captions([args.results])[0]
    captions: dict[object, str] = {x.id: x.captions[0] for x in written}
    rows = [CaptionedImage(x.id, ()) for x in written]
    if args.facts:
        rows = list(read_facts_table(args.facts, {}, "utf-8-sig"))
    if missing := [row.id for row in rows if row.id not in captions]:
        parser.error(f"{len(missing)} photos have no caption, such as {missing[0]}")
    shares = {
        name: {"percent": round(100 * sum(x) / len(x), 1), "count": sum(x), "of": len(x)}
        for name, x in score(captions, rows).items()
        if x
    }
    print(json.dumps(shares, indent=2))


if __name__ == "__main__":
    main()
